"""A few clips from all over a source, for measuring on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from tqdm.auto import tqdm

from stepaudio.audio import Audio
from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import Record
from stepaudio.data.sources import Columns, Entry, open_source
from stepaudio.data.waveforms import levelled_clips
from stepaudio.errors import DataError

READ_RATE = 48_000
SHORTEST_SECONDS = 0.1

ItemT = TypeVar("ItemT")


@dataclass(frozen=True)
class Recording:
    record: Record
    audio: Audio
    is_whole: bool
    folder: Path
    """What the record's paths are relative to."""
    lost_words: bool
    """Whether it is a piece of a recording whose text or prompt covers the whole."""


def sample_recordings(
    source: str | Path, limit: int, columns: Columns | None = None
) -> list[Recording]:
    """Up to `limit` levelled clips. A long recording gives several pieces."""
    opened = open_source(source, columns)
    wanted = set(spread(range(opened.count()), limit))
    entries: Iterable[Entry | Skipped] = (
        entry for number, entry in enumerate(opened) if number in wanted
    )
    chosen = []
    entries = tqdm(entries, f"Reading {opened.path.name}", len(wanted), delay=2)
    for entry, group in groupby(levelled_clips(entries, READ_RATE), lambda found: found[0]):
        pieces = [(w, whole) for _, w, whole in group if len(w) >= SHORTEST_SECONDS * READ_RATE]
        for waveform, is_whole in spread(pieces, limit // len(wanted)):
            record = entry.record if is_whole else _of_a_piece(entry.record)
            lost = not is_whole and bool(entry.record.text or entry.record.prompt)
            audio = Audio(waveform, READ_RATE)
            chosen.append(Recording(record, audio, is_whole, entry.folder, lost))
    if not chosen:
        raise DataError(f"{source} holds no usable audio. Check it with `stepaudio prepare`.")
    return chosen


def spread(items: Sequence[ItemT], most: int) -> list[ItemT]:
    count = min(len(items), most)
    return [items[n * len(items) // count] for n in range(count)]


def _of_a_piece(record: Record) -> Record:
    # A piece of speech has only some of the words, and is still speech.
    caption = None if record.text else record.caption
    return replace(record, text=None, translation=None, prompt=None, answer=None, caption=caption)
