"""Work that is done but not yet in a shard, kept so that it survives a kill."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from stepaudio.data.manifest import Record
from stepaudio.data.preparation.encoder import Treatment, is_bare
from stepaudio.data.shard import Clip, hash_key
from stepaudio.data.sources import Entry


class Journal:
    """Clips by the key of their entry. An edited entry has a new key, so none is ever stale."""

    def __init__(self, path: Path, num_codebooks: int) -> None:
        self._num_codebooks = num_codebooks
        self._database = sqlite3.connect(path)
        self._database.execute(
            "CREATE TABLE IF NOT EXISTS clips "
            "(entry, part, record, codes, reference, key, PRIMARY KEY (entry, part))"
        )

    def __contains__(self, entry_key: int) -> bool:
        query = "SELECT 1 FROM clips WHERE entry = ?"
        return self._database.execute(query, [str(entry_key)]).fetchone() is not None

    def add(self, clips: Mapping[int, list[Clip]]) -> None:
        """Keep all of them or none."""
        # SQLite's integers are signed, so keys go in as text.
        rows = (
            (str(key), n, c.record.to_json(), _pack(c.codes), _pack(c.reference_codes), str(c.key))
            for key, parts in clips.items()
            for n, c in enumerate(parts)
        )
        with self._database:
            self._database.executemany("REPLACE INTO clips VALUES (?, ?, ?, ?, ?, ?)", rows)

    def clips(self, entry_key: int) -> Iterator[Clip]:
        query = (
            "SELECT part, record, codes, reference, key FROM clips WHERE entry = ? ORDER BY part"
        )
        for part, record, codes, reference, key in self._database.execute(query, [str(entry_key)]):
            yield Clip(
                Record(**json.loads(record)),
                self._unpack(codes),
                self._unpack(reference) if reference else None,
                int(key),
                0 if part else entry_key,
            )

    def close(self) -> None:
        self._database.close()

    def _unpack(self, content: bytes) -> np.ndarray:
        return np.frombuffer(content, "<u4").reshape(-1, self._num_codebooks)


def _pack(codes: np.ndarray | None) -> bytes | None:
    return None if codes is None else codes.astype("<u4").tobytes()


def key_of(entry: Entry, treatment: Treatment) -> int:
    """A hash of all that decides an entry's clips, the bytes of its audio included."""
    record = entry.record
    parts = [record.to_json().encode(), entry.content or _digest(entry.path)]
    if record.reference:
        parts.append(_digest(entry.folder / record.reference))
    if is_bare(record):
        parts.append(f"{treatment.max_seconds:g} {treatment.recogniser}".encode())
    if treatment.copies:
        parts.append(f"{treatment.copies} copies".encode())
    return hash_key(b"\0".join(parts))


def _digest(path: Path) -> bytes:
    try:
        status = path.stat()
        return _digest_of_version(path.absolute(), status.st_size, status.st_mtime_ns)
    except OSError:
        # Reading the audio will report it.
        return b""


@lru_cache(maxsize=1024)
def _digest_of_version(path: Path, size: int, modified: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
