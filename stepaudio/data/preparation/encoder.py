"""From entries to clips: read, cut, level, transcribe and encode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from stepaudio.audio import Audio, is_silent, level, read_audio
from stepaudio.codecs import Codec
from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import Record
from stepaudio.data.preparation.pauses import cut_at_pauses
from stepaudio.data.shard import Clip, hash_key
from stepaudio.data.sources.entry import Entry, skip
from stepaudio.devices import has_fast_bfloat16
from stepaudio.errors import AudioError

if TYPE_CHECKING:
    from stepaudio.judges.whisper import Whisper

MAX_CLIP_SECONDS = 600
# This much audio is encoded at once, which bounds the memory.
_WINDOW_SECONDS = 60

Outcome = list[Clip] | Skipped
"""An entry's clips, or why it has none."""


@dataclass(frozen=True)
class Treatment:
    """How recordings with no words and no caption are cut and heard, and how all are copied."""

    max_seconds: float
    recogniser: str | None
    copies: int = 0


@dataclass
class _Piece:
    """A record with its levelled clip and then, if it has one, its reference."""

    entry_number: int
    record: Record
    waveforms: list[Tensor]


def is_bare(record: Record) -> bool:
    return not (_has_words(record) or record.caption)


def _has_words(record: Record) -> bool:
    return any((record.text, record.prompt, record.translation, record.question))


class Encoder:
    def __init__(self, codec: Codec, treatment: Treatment) -> None:
        self.codec = codec
        self.treatment = treatment
        self.dtype = torch.bfloat16 if has_fast_bfloat16(codec.device) else torch.float32

    def __call__(self, entries: Sequence[Entry]) -> list[Outcome]:
        clips: list[list[Clip]] = [[] for _ in entries]
        failures: dict[int, Skipped] = {}
        for window in self._windows(entries, failures):
            self._transcribe(window)
            for number in range(self.treatment.copies + 1):
                delay = number / (self.treatment.copies + 1) / self.codec.frame_rate
                # A conversation has each of its turns once.
                pieces = [piece for piece in window if not (delay and piece.record.conversation)]
                for piece, clip in zip(pieces, self._encode(pieces, delay), strict=True):
                    clips[piece.entry_number].append(clip)
        return [failures.get(number, found) for number, found in enumerate(clips)]

    def _windows(
        self, entries: Sequence[Entry], failures: dict[int, Skipped]
    ) -> Iterator[list[_Piece]]:
        window: list[_Piece] = []
        samples = 0
        for number, entry in enumerate(entries):
            try:
                for piece in self._pieces(number, entry):
                    window.append(piece)
                    samples += sum(map(len, piece.waveforms))
                    if samples >= _WINDOW_SECONDS * self.codec.sample_rate:
                        yield window
                        window, samples = [], 0
            except AudioError as error:
                failures[number] = skip(entry, error)
        if window:
            yield window

    def _pieces(self, number: int, entry: Entry) -> Iterator[_Piece]:
        rate, record, references = self.codec.sample_rate, entry.record, []
        if name := record.reference:
            whole = read_audio(entry.folder / name, rate, duration=MAX_CLIP_SECONDS)
            references.append(_levelled(whole, rate, name))
            record = replace(record, reference=_portable(name))
        record = replace(record, audio=_portable(record.audio))
        for part, waveform in self._parts(entry, record):
            yield _Piece(number, part, [_levelled(waveform, rate, record.audio), *references])

    def _parts(self, entry: Entry, record: Record) -> Iterator[tuple[Record, Tensor]]:
        rate = self.codec.sample_rate
        longest = self.treatment.max_seconds if is_bare(record) else MAX_CLIP_SECONDS
        parts = cut_at_pauses(entry.stream(rate), rate, longest)
        first, second = next(parts), next(parts, None)
        if second is None:
            yield record, first
            return
        if _has_words(record):
            raise AudioError(
                f"{record.audio} is longer than {MAX_CLIP_SECONDS} s, and its text cannot be cut. "
                "Give records a `start` and `duration`, or use --set text= --transcribe."
            )
        start, heard = record.start or 0.0, False
        for waveform in chain([first, second], parts):
            seconds = len(waveform) / rate
            if not is_silent(waveform):
                heard = True
                yield replace(record, start=round(start, 4), duration=round(seconds, 4)), waveform
            start += seconds
        if not heard:
            raise AudioError(f"{record.audio} is silent throughout. Use a clip with sound in it.")

    def _transcribe(self, window: list[_Piece]) -> None:
        if not (name := self.treatment.recogniser):
            return
        origin = f"model-labelled ({_portable(name)})"
        bare = [piece for piece in window if is_bare(piece.record)]
        for language, group in groupby(bare, lambda piece: piece.record.language):
            pieces = list(group)
            clips = [Audio(piece.waveforms[0], self.codec.sample_rate) for piece in pieces]
            for piece, text in zip(pieces, self._whisper.transcribe(clips, language), strict=True):
                if text:
                    piece.record = replace(piece.record, text=text, text_origin=origin)

    @cached_property
    def _whisper(self) -> "Whisper":
        # transformers takes seconds to import.
        from stepaudio.judges.whisper import Whisper

        return Whisper(str(self.treatment.recogniser), self.codec.device)

    @torch.inference_mode()
    def _encode(self, window: list[_Piece], delay: float) -> Iterator[Clip]:
        """Delayed by a part of a frame, the same sound gets other codes."""
        lead = (round(delay * self.codec.sample_rate), 0)
        waveforms = [self.codec.whole_frames(F.pad(w, lead)) for p in window for w in p.waveforms]
        encoded = self.codec.encode_many(waveforms, self.dtype) if window else []
        codes = (own.cpu().numpy() for own in encoded)
        for piece in window:
            # Copies share their key, so that validation holds all of them out, or none.
            key = hash_key(piece.waveforms[0].numpy().tobytes())
            record = replace(piece.record, copy_delay=round(delay, 6)) if delay else piece.record
            yield Clip(record, next(codes), next(codes) if record.reference else None, key)


def _levelled(waveform: Tensor, sample_rate: int, name: str) -> Tensor:
    try:
        return level(waveform, sample_rate)
    except AudioError as error:
        raise AudioError(f"{_portable(name)}: {error}") from error


def _portable(name: str) -> str:
    """Stores get shared, so they keep only the file name of an absolute path."""
    return Path(name).name if Path(name).is_absolute() else name
