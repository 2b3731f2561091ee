"""WebDataset tar shards, read without unpacking."""

import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from stepaudio.audio import SUFFIXES as AUDIO_SUFFIXES
from stepaudio.data.lines import Skipped
from stepaudio.data.sources import sidecars
from stepaudio.data.sources.entry import Row
from stepaudio.errors import DataError

SUFFIXES = (".tar", ".tar.gz", ".tgz")


def read_archive(path: Path) -> Iterator[Row | Skipped]:
    """A row's line is its clip's place in the archive."""
    try:
        # Texts come first, so that it does not matter where they lie.
        texts = {name.lower(): content for name, content in _members(path, sidecars.SUFFIXES)}
        for line, (name, content) in enumerate(_members(path, AUDIO_SUFFIXES), start=1):
            row = Row(path, line, {"audio": {"path": name, "bytes": content}})
            stem = str(PurePosixPath(name.lower()).with_suffix(""))
            yield sidecars.described_row(
                row, {s: texts.get(stem + s) for s in sidecars.SUFFIXES}.get
            )
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is not a whole tar archive. Copy it again.") from error


def _members(path: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(path) as archive:
        for member in archive:
            name = str(PurePosixPath(member.name))
            wanted = name.lower().endswith(suffixes) and not sidecars.is_hidden(name)
            if wanted and member.isfile() and (file := archive.extractfile(member)):
                yield name, file.read()
