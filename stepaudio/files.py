"""Atomic writes and versioned JSON, shared by every stored format."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stepaudio.errors import DataError, StepAudioError, StorageError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which takes the place of `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    draft = scratch / path.name
    try:
        yield draft
        # A rename cannot replace a folder that has contents.
        if draft.is_dir() and path.is_dir():
            path.rename(scratch / f"{path.name}.old")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch)


def write_once(path: Path, write: Callable[[Path], None]) -> None:
    """Fill a cache's entry, unless it is there. Other processes wait for the first."""
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with atomic(path) as draft:
                write(draft)


def remove_drafts(path: Path) -> None:
    """Delete what killed writes of `path` left behind. Only its one writer may call this."""
    for scratch in path.parent.glob(f".{path.name}.*"):
        shutil.rmtree(scratch)


@contextmanager
def sole_writer(lock: Path, otherwise: str) -> Iterator[None]:
    """Hold `lock`, or refuse at once with the message `otherwise`."""
    try:
        held = FileLock(lock, blocking=False).acquire()
    except Timeout as error:
        raise StorageError(otherwise) from error
    with held:
        yield


@contextmanager
def expecting_utf8(path: Path | str, error: type[StepAudioError] = DataError) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as cause:
        raise error(f"{path} is not UTF-8 text. Save it as UTF-8.") from cause


def require_vacant(path: Path, fix: str) -> None:
    """Refuse a destination that already holds something of the user's."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise StorageError(f"{path} already exists. {fix}")
    # An empty folder may be a mounted volume, whose parent is read-only.
    if not path.is_dir():
        require_creatable(path)


def require_creatable(path: Path, error: type[StepAudioError] = StorageError) -> None:
    """Refuse a destination whose folder cannot be made or written to, before any slow work."""
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not parent.is_dir():
        raise error(f"{path} cannot be written: {parent} is not a folder. Check the path.")
    if not os.access(parent, os.W_OK):
        raise error(f"{path} cannot be written: {parent} is read-only. Choose another place.")


def write_json(path: Path, content: dict[str, Any], version: int) -> None:
    text = json.dumps({"format_version": version} | content, indent=2, ensure_ascii=False)
    with atomic(path) as draft:
        draft.write_text(text + "\n", "utf-8")


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read the file that describes a stored `kind` of folder, up to format `version`."""
    if not path.parent.exists():
        raise StorageError(f"There is no {kind} at {path.parent}. Check the path.")
    if not path.is_file():
        raise StorageError(f"{path.parent} is not a {kind}: it has no {path.name}. Check the path.")
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = int(content["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise StorageError(
            f"{path} is damaged or is not a {kind}'s ({error!r}). Restore it from a copy."
        ) from error
    require_version(found, version, path)
    return content


def require_version(found: int, supported: int, path: Path) -> None:
    if found > supported:
        raise StorageError(
            f"{path} has format version {found}, but this release reads up to {supported}. "
            "Upgrade stepaudio."
        )
