"""Sentences in two voices, for the starter model."""

from collections.abc import Iterator

import numpy as np
import onnxruntime
import torch
from piper import PiperVoice, SynthesisConfig

from corpus.voices import JOHN, LINDA
from stepaudio.audio import Audio
from stepaudio.data.manifest import Record
from stepaudio.normalizers import English

PARTS = 8
PART_HOURS = 3.15
TURNS = [LINDA, LINDA, JOHN]
# Half of Piper's usual noise: a small model should spend itself on words, not on chance.
STEADY = SynthesisConfig(noise_scale=0.333, noise_w_scale=0.333)
PAUSE_SECONDS = 0.25


def read_aloud(piper: PiperVoice, text: str) -> Audio:
    rate = piper.config.sample_rate
    pause = np.zeros(round(PAUSE_SECONDS * rate), np.float32)
    sentences = piper.synthesize(English()(text), STEADY)
    pieces = [piece for sentence in sentences for piece in (pause, sentence.audio_float_array)]
    return Audio(torch.from_numpy(np.concatenate(pieces[1:])), rate)


def readings(texts: list[str], seed: int) -> Iterator[tuple[Record, Audio]]:
    onnxruntime.set_seed(seed)
    pipers = {voice: voice.load() for voice in set(TURNS)}
    for turn, text in enumerate(texts):
        voice = TURNS[turn % len(TURNS)]
        yield voice.record(f"{voice.name}-{seed}-{turn}.wav", text), read_aloud(pipers[voice], text)


def part(texts: list[str], number: int) -> Iterator[tuple[Record, Audio]]:
    seconds = 0.0
    for record, audio in readings(texts[number::PARTS], number):
        yield record, audio
        seconds += audio.seconds
        if seconds >= 3600 * PART_HOURS:
            return
    raise SystemExit(f"The texts last {seconds / 3600:.2f} hours a part, not {PART_HOURS}.")
