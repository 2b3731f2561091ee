"""The folder that `prepare` writes: who may write it, and what it holds already."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepaudio.codecs import Codec
from stepaudio.codecs.base import FORMAT_VERSION, INFO_FILE
from stepaudio.data.store import JOURNAL_FILE, TokenStore
from stepaudio.errors import CodecMismatchError, StorageError
from stepaudio.files import read_json, require_vacant, sole_writer


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Keep other writers from `out`, which must be vacant or a store, finished or not."""
    target = out.resolve()
    busy = f"Another `prepare` is writing {out}. Wait for it, or choose another --out."
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _lock(target.with_name(f".{target.name}.lock"), busy):
            if not any((out / name).is_file() for name in ("info.json", JOURNAL_FILE)):
                require_vacant(out, "Choose another --out, or delete it first.")
            yield
    except (OSError, sqlite3.Error) as error:
        raise StorageError(
            f"{out} cannot be written ({error}). Check free space and permissions, then run the "
            "same command to resume."
        ) from error


@contextmanager
def _lock(path: Path, busy: str) -> Iterator[None]:
    with sole_writer(path, busy):
        try:
            yield
        finally:
            # Windows refuses while the file is open, and removes it on release.
            with suppress(PermissionError):
                path.unlink(missing_ok=True)


def stored_entries(store: TokenStore) -> Counter[int]:
    """The keys of the entries that a finished store was made from."""
    keys = store.entry_keys
    if not keys.any():
        raise StorageError(
            f"{store.path} already exists, and lists no sources, so nothing can be added. "
            "Choose another --out: `fit` takes several stores."
        )
    return Counter(keys[keys != 0].tolist())


def begin(out: Path, codec: Codec) -> None:
    """Mark the store as unfinished, and tie it to `codec`."""
    saved = out / "codec" / INFO_FILE
    if saved.is_file():
        found = read_json(saved, "codec", FORMAT_VERSION).get("fingerprint")
        if found != codec.fingerprint:
            raise CodecMismatchError(
                f"{out} already exists, with another codec ({found}, not {codec.fingerprint}). "
                f"Give --codec {out} to add to it, or choose another --out."
            )
    out.mkdir(exist_ok=True)
    (out / JOURNAL_FILE).touch()
    if not saved.is_file():
        codec.save(saved.parent)
