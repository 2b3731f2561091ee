"""The clips that scenes are made of: decoded once, trimmed, levelled and kept on disk."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
from tqdm import tqdm

from stepaudio.data.compose.editing import RATE, levelled, trimmed
from stepaudio.data.corpus import is_name
from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import Record
from stepaudio.data.sources import Source
from stepaudio.errors import AudioError, DataError

MOST_CLIPS_PER_SOURCE = 20_000
LONGEST_SECONDS = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clip:
    """A record, and where its samples lie in the scratch file."""

    record: Record
    scratch: IO[bytes]
    offset: int
    size: int

    @property
    def seconds(self) -> float:
        return self.size / RATE

    @property
    def name(self) -> str | None:
        """What a prompt can call its speaker."""
        speaker = self.record.speaker
        return speaker if speaker and is_name(speaker) else None

    def read(self) -> np.ndarray:
        self.scratch.seek(self.offset)
        return np.fromfile(self.scratch, np.float32, self.size)


class Library:
    """The `sounds` of the sources, and their speech as one list of clips for each of `speakers`.

    `scratch` is an empty file that stays open for as long as the clips are in use.
    """

    def __init__(self, sources: Sequence[Source], scratch: IO[bytes], seed: int = 0) -> None:
        self.sounds: list[Clip] = []
        speakers: dict[str | int, list[Clip]] = defaultdict(list)
        random = np.random.default_rng(seed)
        for number, source in enumerate(sources):
            for record, samples in _read(source, random):
                if record.speaker and not is_name(record.speaker):
                    # Speaker `19` of one corpus is not speaker `19` of another.
                    record = replace(record, speaker=f"{number}-{record.speaker}")
                clip = Clip(record, scratch, scratch.tell(), len(samples))
                scratch.write(samples.data)
                if record.text:
                    # Nothing says that two clips without a speaker share a voice.
                    speakers[record.speaker or clip.offset].append(clip)
                else:
                    self.sounds.append(clip)
        self.speakers = list(speakers.values())


def _read(source: Source, random: np.random.Generator) -> Iterator[tuple[Record, np.ndarray]]:
    """The usable clips of a source, or a fair sample of them if it is large."""
    total = source.count()
    chosen = set(random.choice(total, min(total, MOST_CLIPS_PER_SOURCE), replace=False).tolist())
    entries = (entry for n, entry in enumerate(source) if n in chosen)
    problems = []
    for entry in tqdm(entries, f"Reading {source.path.name}", len(chosen)):
        if isinstance(entry, Skipped):
            problems.append(f"Line {entry.line}: {entry.reason}")
            continue
        try:
            _require_one_label(entry.record)
            yield entry.record, _cleaned(entry.record, entry.read(RATE).numpy())
        except (AudioError, DataError) as error:
            problems.append(f"{entry.record.audio}: {error}")
    if not total:
        raise DataError(f"{source.path} has no records. Give a source with speech or sounds.")
    if 2 * len(problems) > len(chosen):
        raise DataError(
            f"Most records of {source.path} cannot go into a scene ({len(problems):,} of "
            f"{len(chosen):,}). The first: {problems[0]}"
        )
    for problem in problems:
        log.warning("Skipped in %s: %s", source.path, problem)


def _require_one_label(record: Record) -> None:
    # Speech that has a scene of its own would bring sounds that the prompt does not name.
    if bool(record.text) == bool(record.caption):
        raise DataError("Give it either `text`, for speech, or `caption`, for a sound.")


def _cleaned(record: Record, samples: np.ndarray) -> np.ndarray:
    samples = trimmed(levelled(samples))
    if record.text and len(samples) > LONGEST_SECONDS * RATE:
        raise DataError(f"It is over {LONGEST_SECONDS} s of speech. Cut it into sentences.")
    return samples[: LONGEST_SECONDS * RATE]
