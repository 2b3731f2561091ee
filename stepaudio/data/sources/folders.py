"""Folders: those with a listing, LibriSpeech's, and those of loose clips."""

import logging
from collections.abc import Iterator
from pathlib import Path

from stepaudio.audio import SUFFIXES as AUDIO_SUFFIXES
from stepaudio.data.lines import Skipped, numbered_lines
from stepaudio.data.sources import sidecars, tables
from stepaudio.data.sources.columns import Columns
from stepaudio.data.sources.entry import Row
from stepaudio.errors import DataError

logger = logging.getLogger(__name__)

_USUAL_LISTINGS = ("metadata", "manifest", "validated")
_LISTING_SUFFIXES = (".jsonl", ".jsonl.gz", ".csv", ".tsv")
_NOT_CLASSES = {"audio", "clips", "data", "dev", "test", "train", "valid", "validation", "wavs"}


def contents(folder: Path) -> list[Path]:
    """What a folder holds, in a fixed order, without hidden files and token stores."""
    visible = (path for path in folder.iterdir() if not sidecars.is_hidden(path.name))
    return sorted(path for path in visible if not (path / "codec" / "codec.json").is_file())


def find_listing(files: list[Path], columns: Columns) -> Path | None:
    """The one file that lists a folder's clips, if there is any."""
    found = [
        path
        for path in files
        if path.name.lower().partition(".")[0] in _USUAL_LISTINGS
        and path.name.lower().endswith((*_LISTING_SUFFIXES, ".json", ".parquet"))
    ] or [path for path in files if _lists_clips(path, columns)]
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        raise DataError(f"{found[0].parent} has several listings: {names}. Name the one to use.")
    return found[0] if found else None


def _lists_clips(path: Path, columns: Columns) -> bool:
    name = path.name.lower()
    if name.endswith((".csv", ".tsv")) and not tables.find_shape(path, columns):
        logger.warning("%s names no audio column, so it is ignored. See --column.", path)
        return False
    return name.endswith(_LISTING_SUFFIXES) or (name.endswith(".json") and "manifest" in name)


def class_folders(folders: list[Path]) -> list[Path]:
    """Those whose names are labels, as in Hugging Face's `audiofolder`."""
    named = [
        folder
        for folder in folders
        if folder.name.lower() not in _NOT_CLASSES and not any(map(str.isdigit, folder.name))
    ]
    return named if len(named) > 1 else []


def read_clips(clips: list[Path], files: list[Path], label: str | None) -> Iterator[Row | Skipped]:
    """One row for each of `clips`, with whatever the `files` beside them say."""
    by_name = {path.name.lower(): path for path in files}
    transcripts = _librispeech_transcripts(files)
    for clip in clips:
        values = {"audio": clip.name, "folder": clip.absolute().parent.name}
        values |= transcripts.pop(clip.stem, {}) | ({"label": label} if label else {})
        beside = (by_name.get(clip.stem.lower() + suffix) for suffix in sidecars.SUFFIXES)
        texts = {s: p.read_bytes() for s, p in zip(sidecars.SUFFIXES, beside, strict=True) if p}
        yield sidecars.described_row(Row(clip, 1, values), texts.get)
    for name in transcripts:
        yield Skipped(
            1, "A transcript names this clip, but it is missing.", str(files[0].parent / name)
        )


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def _librispeech_transcripts(files: list[Path]) -> dict[str, dict[str, str]]:
    lists = (path for path in files if path.name.lower().endswith(".trans.txt"))
    lines = (line.split() for path in lists for _, line in numbered_lines(path) if line.strip())
    return {
        name: {"text": " ".join(words), "speaker": name.partition("-")[0]} for name, *words in lines
    }
