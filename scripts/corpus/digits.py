"""Spoken digits in three voices, each take checked by a recogniser."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import onnxruntime
import torch
from piper import PiperVoice, SynthesisConfig
from tqdm import tqdm
from transformers import AutoModelForCTC, AutoProcessor

from corpus.voices import Voice
from stepaudio.audio import Audio, level
from stepaudio.codecs import Codec
from stepaudio.data.manifest import Record

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TAKES = 16
MAX_ATTEMPTS = 600
SHORTEST, LONGEST = 0.36, 0.72
# Words that are clear only when exclaimed, with the recogniser's spelling of them in that accent.
HARD_WORDS = {("cori", "zero"): "zaro"}


class Listener:
    """Transcribes a take as the model will learn it: levelled, and through the codec."""

    MODEL, RATE = "facebook/wav2vec2-base-960h", 16_000

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.processor = AutoProcessor.from_pretrained(self.MODEL)
        self.model = AutoModelForCTC.from_pretrained(self.MODEL)

    @torch.inference_mode()
    def hear(self, take: Audio) -> str:
        rate = self.codec.sample_rate
        codes = self.codec.encode(level(take.resampled(rate).waveform, rate)[None])
        heard = Audio(self.codec.decode(codes)[0], rate).resampled(self.RATE)
        # The recogniser misses sounds at the very edges of its input.
        padded = np.pad(heard.waveform.numpy(), self.RATE // 8)
        inputs = self.processor(padded, sampling_rate=self.RATE, return_tensors="pt")
        return self.processor.decode(self.model(**inputs).logits[0].argmax(-1)).lower()


def trim(samples: np.ndarray, rate: int) -> np.ndarray:
    """Cut what is 36 dB under the loudest 10 ms from both ends."""
    hop = rate // 100
    loudness = samples[: len(samples) // hop * hop].reshape(-1, hop).std(axis=1)
    active = np.flatnonzero(loudness > loudness.max() / 64)
    return samples[max(active[0] - 2, 0) * hop : (active[-1] + 2) * hop]


def clear_takes(
    piper: PiperVoice, speaker: str, word: str, listener: Listener, rng: np.random.Generator
) -> Iterator[Audio]:
    spellings = {word, HARD_WORDS.get((speaker, word), word)}
    endings = ["!"] if (speaker, word) in HARD_WORDS else [",", ""]
    # Piper garbles lone words at its usual noise and speed, and most before a full stop.
    for _ in range(MAX_ATTEMPTS):
        config = SynthesisConfig(
            length_scale=rng.uniform(1.05, 1.4),
            noise_scale=rng.uniform(0.15, 0.45),
            noise_w_scale=rng.uniform(0.2, 0.5),
        )
        (chunk,) = piper.synthesize(word + rng.choice(endings), config)
        samples = trim(chunk.audio_float_array, chunk.sample_rate)
        take = Audio(torch.from_numpy(samples), chunk.sample_rate)
        if SHORTEST <= take.seconds <= LONGEST and listener.hear(take) in spellings:
            yield take
    raise SystemExit(f"{MAX_ATTEMPTS} attempts gave fewer than {TAKES} clear takes of {word!r}.")


def speech(voice: Voice, listener: Listener) -> Iterator[tuple[Record, Audio]]:
    rng = np.random.default_rng(0)
    onnxruntime.set_seed(0)
    piper = voice.load()
    for word in tqdm(DIGITS, voice.name):
        takes = clear_takes(piper, voice.name, word, listener, rng)
        for number, take in enumerate(islice(takes, TAKES)):
            yield voice.record(f"{voice.name}-{word}-{number}.wav", word), take
