"""Recordings as levelled samples on disk, from which a codec's training takes excerpts."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from stepaudio.audio import Audio, is_silent, level
from stepaudio.data.lines import Skipped
from stepaudio.data.preparation.pauses import cut_at_pauses
from stepaudio.data.sources import Entry, Source
from stepaudio.errors import AudioError, DataError
from stepaudio.files import write_once

PIECE_SECONDS = 30
_SAMPLE, _FEATURE, _BORDER = np.dtype("<i2"), np.dtype("<f2"), np.dtype("<i8")

log = logging.getLogger(__name__)


def levelled_clips(
    source: Iterable[Entry | Skipped], sample_rate: int
) -> Iterator[tuple[Entry, Tensor, bool]]:
    """Each entry's sound in pieces of up to 30 s, and whether the piece is all of it."""
    problems = []
    for entry in source:
        if isinstance(entry, Skipped):
            problems.append(str(entry))
            continue
        try:
            pieces = list(cut_at_pauses(entry.stream(sample_rate), sample_rate, PIECE_SECONDS))
        except AudioError as error:
            problems.append(str(error))
            continue
        for piece in pieces:
            if not is_silent(piece):
                yield entry, level(piece, sample_rate), len(pieces) == 1
    if problems:
        log.warning("%d records are left out. The first: %s", len(problems), problems[0])


class Waveforms:
    """A source's clips end to end, each filled up to whole steps of `step` samples.

    They are decoded once into `cache`, which processes may share. `borders` counts in steps.
    """

    def __init__(self, source: Source, sample_rate: int, step: int, cache: Path) -> None:
        self._name, self._step = source.path.name, step
        self.digest = _digest(source, (sample_rate, step))
        self._folder = cache / self.digest
        write_once(self._folder, lambda draft: self._decode(source, sample_rate, draft))
        self.borders = np.fromfile(self._folder / "borders.bin", _BORDER)
        self._samples = np.memmap(self._folder / "samples.bin", _SAMPLE, "r").reshape(-1, step)
        self._features: np.ndarray | None = None

    def keep_features(self, name: str, extract: Callable[[Tensor], Tensor]) -> None:
        """Cache `extract`, which maps a clip [samples] to [steps, width], under `name`."""

        def write(draft: Path) -> None:
            spans = list(zip(self.borders, self.borders[1:], strict=False))
            with draft.open("wb") as file:
                for start, stop in tqdm(spans, f"Features of {self._name}", unit="clip", delay=2):
                    features = extract(self.samples(start, stop)).cpu().numpy()
                    file.write(features.astype(_FEATURE).data)

        write_once(path := self._folder / f"{name}.bin", write)
        self._features = np.memmap(path, _FEATURE, "r").reshape(self.borders[-1], -1)

    def samples(self, start: int, stop: int) -> Tensor:
        return torch.from_numpy(self._samples[start:stop].flatten() / np.float32(32768))

    def features(self, start: int, stop: int) -> Tensor | None:
        return None if self._features is None else torch.tensor(self._features[start:stop]).float()

    def _decode(self, source: Source, sample_rate: int, folder: Path) -> None:
        folder.mkdir()
        borders = [0]
        clips = tqdm(
            levelled_clips(source, sample_rate), f"Reading {self._name}", unit=" clips", delay=2
        )
        with (folder / "samples.bin").open("wb") as file:
            for _, clip, _ in clips:
                whole = torch.nn.functional.pad(clip, (0, -len(clip) % self._step))
                file.write(Audio(whole, sample_rate).pcm())
                borders.append(borders[-1] + len(whole) // self._step)
        if len(borders) == 1:
            raise DataError(
                f"{source.path} holds no usable audio. Check it with `stepaudio prepare`."
            )
        np.array(borders, _BORDER).tofile(folder / "borders.bin")


def _digest(source: Source, settings: object) -> str:
    """Of the records and their files' sizes and times, so an edited source is read again."""
    digest = hashlib.sha256(repr(settings).encode())
    for entry in tqdm(source, f"Checking {source.path.name}", unit=" records", delay=2):
        if isinstance(entry, Entry):
            record = entry.record
            status = entry.path.stat() if entry.content is None else None
            facts = (status.st_size, status.st_mtime_ns) if status else None
            digest.update(repr((record.audio, record.start, record.duration, facts)).encode())
            digest.update(entry.content or b"")
    return digest.hexdigest()[:24]
