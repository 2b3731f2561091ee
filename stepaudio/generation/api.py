"""`StepAudio`: a trained model, as applications use it."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, Unpack, overload

import torch

from stepaudio.audio import Audio
from stepaudio.codecs import Codec
from stepaudio.devices import choose_device, has_fast_bfloat16
from stepaudio.errors import ConfigError, PromptError
from stepaudio.generation.clips import Clip, Clips
from stepaudio.generation.jobs import Job, Request
from stepaudio.generation.loop import DecodeLoop
from stepaudio.generation.precision import choose_precision, for_decoding, into_decoder
from stepaudio.generation.requests import Options, Requests, Settings, fresh_seed, require_known
from stepaudio.generation.steps import AudioSteps, TextSteps
from stepaudio.generation.streaming import sound_chunks
from stepaudio.generation.voice import Voice
from stepaudio.layers.sampling import GREEDY, Sampling
from stepaudio.layouts import Exchange
from stepaudio.layouts.questions import CAPTION, translation_question
from stepaudio.model import Model, load_model
from stepaudio.prompt import Prompt

ANSWER_TOKENS = 256
TOKENS_PER_SECOND = 50

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    text: str
    audio: Audio
    exchange: Exchange


class StepAudio:
    """Generates, streams, listens and writes. Calls from several threads share a batch."""

    def __init__(
        self,
        model: Model,
        codec: Codec,
        device: str | torch.device | None = None,
        precision: str = "auto",
        max_batch: int = 32,
        consume: bool = False,
    ) -> None:
        """With `consume`, `model` itself becomes the decoder, which saves memory and spoils it."""
        self.device = choose_device(device)
        self.precision = choose_precision(precision, self.device)
        self.profile = model.profile
        self.layout = model.layout
        self.weights_sample: list[float] = model.output_rows.c0.bias[0, :8].tolist()
        """A few trained numbers, which tell this model from another of the same recipe."""
        self.codec = codec.to(self.device)
        decoder = (into_decoder if consume else for_decoding)(model, self.precision, self.device)
        codec.set_decoder_dtype(decoder.dtype if has_fast_bfloat16(self.device) else torch.float32)
        self.loop = DecodeLoop(AudioSteps(decoder), max_batch)
        self.text_loop = DecodeLoop(TextSteps(decoder), max_batch)
        self._has_text_head = decoder.backbone.has_text_head
        self._clips = Clips(codec)
        self._requests = Requests(self.layout, self.profile, self._clips)

    @classmethod
    def from_pretrained(
        cls,
        source: str | Path,
        *,
        device: str | torch.device | None = None,
        precision: str = "auto",
        max_batch: int = 32,
        trust_code: bool = False,
    ) -> Self:
        """Load the bundled `starter`, a model folder, or a hub repository.

        `precision` is `auto`, `float32`, `bfloat16` or `int8`. `trust_code` allows the import of
        classes that the folder names, and that are neither installed plugins nor imported.
        """
        narrow = choose_precision(precision, choose_device(device)) != "float32"
        model, codec = load_model(source, trust_code=trust_code, narrow=narrow)
        if (done := model.profile.steps) < (planned := model.profile.planned_steps):
            log.warning("%s was trained for only %d of its %d steps.", source, done, planned)
        return cls(model, codec, device, precision, max_batch, consume=True)

    @overload
    def generate(
        self, prompt: str | Prompt, *, seed: int | None = None, **options: Unpack[Options]
    ) -> Audio: ...

    @overload
    def generate(
        self,
        prompt: list[str] | list[Prompt],
        *,
        seed: int | Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> list[Audio]: ...

    def generate(
        self,
        prompt: str | Prompt | Sequence[str | Prompt],
        *,
        seed: int | Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> Audio | list[Audio]:
        """Make the audio of a prompt, or of each in a list.

        In a list, prompt number `i` takes `seed + i`, or its own from a list of seeds.
        """
        prompts = [prompt] if isinstance(prompt, str | Prompt) else prompt
        jobs = self.loop.run(self.sound_requests(prompts, seed=seed, **options))
        takes = [self.sound_of(job) for job in jobs]
        return takes[0] if isinstance(prompt, str | Prompt) else takes

    def stream(
        self, prompt: str | Prompt, *, seed: int | None = None, **options: Unpack[Options]
    ) -> Iterator[Audio]:
        """Yield the audio of `generate` as it is made. Closing the iterator cancels the rest."""
        # Outside the generator, so that a bad request fails at the call.
        request = self.sound_request(prompt, seed=seed, **options)
        if not self.codec.can_stream:
            log.warning("This model's codec cannot stream, so the audio comes in one chunk.")
        return self._chunks(request)

    def voice(self, source: Clip | Voice, text: str | None = None) -> Voice:
        """Take a voice from a clip, with its `text` if you have it, or load a saved one."""
        return self._clips.voice(source, text)

    @overload
    def transcribe(self, clip: Clip) -> str: ...

    @overload
    def transcribe(self, clip: list[str] | list[Path] | list[Audio]) -> list[str]: ...

    def transcribe(self, clip: Clip | Sequence[Clip]) -> str | list[str]:
        """Write down the words of a clip, or of each in a list."""
        if isinstance(clip, Clip):
            return self._listen("recognition", [clip], None)[0]
        return self._listen("recognition", clip, None)

    def translate(self, clip: Clip, language: str | None = None) -> str:
        """Translate speech into `language`, spelt as the corpus's `translation_language`."""
        return self._listen("translation", [clip], translation_question(language))[0]

    def caption(self, clip: Clip) -> str:
        return self._listen("captioning", [clip], CAPTION)[0]

    def ask(self, clip: Clip, question: str) -> str:
        if not question.strip():
            raise PromptError("The question is empty. Ask something about the clip.")
        return self._listen("questions", [clip], question)[0]

    def reply(
        self,
        clip: Clip,
        history: Sequence[Reply] = (),
        *,
        seed: int | None = None,
        **settings: Unpack[Settings],
    ) -> Reply:
        """Hear a turn of a conversation, and answer it in text and then in speech."""
        require_known(settings, Settings)
        self.profile.require("conversation")
        seed = fresh_seed() if seed is None else seed
        past, now = [reply.exchange for reply in history], Exchange(self._clips.encode(clip))
        asked = self._requests.for_example(self.layout.converse([*past, now]), seed, 0, settings)
        text = self._write([replace(asked, min_steps=1, max_steps=ANSWER_TOKENS)])[0].strip()
        now = replace(now, text=text)
        script = self.layout.converse([*past, now])
        (job,) = self.loop.run([self._requests.for_example(script, seed, len(text), settings)])
        return Reply(text, self.sound_of(job), replace(now, said=job.codes))

    def complete(
        self,
        text: str,
        *,
        max_tokens: int = 64,
        temperature: float = 0.7,
        top_k: int = 50,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """Continue `text` as the LLM does, and return the new part."""
        if not (ids := self.layout.tokenizer.encode(text)):
            raise PromptError("The text is empty. Give some text to continue.")
        if max_tokens < 1:
            raise ConfigError(f"max_tokens is {max_tokens}. Give 1 or more.")
        sampling = Sampling(temperature, top_k, top_p)
        seed = fresh_seed() if seed is None else seed
        return self._write([Request(self.layout.document(ids), sampling, seed, max_tokens)])[0]

    def sound_request(
        self, prompt: str | Prompt, *, seed: int | None = None, **options: Unpack[Options]
    ) -> Request:
        """What `generate` gives to `loop`, for callers who step it themselves."""
        return self.sound_requests([prompt], seed=seed, **options)[0]

    def sound_requests(
        self,
        prompts: Sequence[str | Prompt],
        *,
        seed: int | Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> list[Request]:
        """`sound_request` for a list, whose clips are encoded once for all."""
        return self._requests.for_prompts(prompts, seed, options)

    def text_request(
        self, clip: Clip, skill: str = "recognition", question: str | None = None
    ) -> Request:
        """What `transcribe` and its like give to `text_loop`."""
        self._require_text_head()
        self.profile.require(skill)
        codes = self._clips.encode(clip)
        limit = ANSWER_TOKENS + math.ceil(TOKENS_PER_SECOND * len(codes) / self.codec.frame_rate)
        return Request(self.layout.listen(codes, question), GREEDY, 0, limit)

    def sound_of(self, job: Job) -> Audio:
        # The same chunks as a stream's, so that the two agree to the last bit.
        return Audio.join(list(sound_chunks(self.loop, job, self.codec)))

    def text_of(self, job: Job) -> str:
        return self.layout.tokenizer.decode([token for (token,) in list(job.outputs)])

    def _chunks(self, request: Request) -> Iterator[Audio]:
        job = self.loop.submit(request)
        try:
            yield from sound_chunks(self.loop, job, self.codec)
        finally:
            job.cancel()

    def _listen(self, skill: str, clips: Sequence[Clip], question: str | None) -> list[str]:
        requests = [self.text_request(clip, skill, question) for clip in clips]
        return [text.strip() for text in self._write(requests)]

    def _write(self, requests: list[Request]) -> list[str]:
        self._require_text_head()
        return [self.text_of(job) for job in self.text_loop.run(requests)]

    def _require_text_head(self) -> None:
        if not self._has_text_head:
            raise PromptError("This model has no text head, so it cannot write. Use another.")
