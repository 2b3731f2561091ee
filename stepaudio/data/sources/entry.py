"""What every format is reduced to: a row of values, and then an entry with its record."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stepaudio.audio import stream_audio
from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import Record
from stepaudio.errors import DataError

# Where Common Voice, LJSpeech and their imitators keep the clips that their tables name.
_PLACES = ("{}", "clips/{}", "wavs/{}", "wavs/{}.wav", "audio/{}")


@dataclass(frozen=True)
class Row:
    """One line of a source, under the source's own column names."""

    file: Path
    line: int
    values: dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """A record and the way to its sound, which is `content` if the source embeds it."""

    record: Record
    file: Path
    line: int
    content: bytes | None = field(default=None, repr=False)

    @property
    def folder(self) -> Path:
        """What the record's paths are relative to."""
        return self.file.parent

    @property
    def path(self) -> Path:
        return self.folder / self.record.audio

    def read(self, sample_rate: int) -> Tensor:
        """The record's part of the sound, as mono [samples]."""
        return torch.cat(list(self.stream(sample_rate)))

    def stream(self, sample_rate: int) -> Iterator[Tensor]:
        record = self.record
        return stream_audio(self.path, sample_rate, record.start, record.duration, self.content)


def skip(origin: Row | Entry, reason: object) -> Skipped:
    return Skipped(origin.line, str(reason), str(origin.file))


def locate(folder: Path, name: str) -> str:
    """The path, from `folder`, of the clip that a source calls `name`."""
    for place in _PLACES:
        # Unlike `Path.is_file`, this does not raise for a name that is too long.
        if os.path.isfile(folder / place.format(name)):  # noqa: PTH113
            return place.format(name)
    raise DataError(f"There is no audio file at {name}. Paths are relative to the manifest.")
