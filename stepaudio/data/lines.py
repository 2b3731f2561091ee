"""Reading files line by line, into rows whose keys are spelt alike."""

import gzip
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepaudio.errors import DataError
from stepaudio.files import expecting_utf8
from stepaudio.prompt import tidy

_EXAMPLE = '{"audio": "clip.wav", "text": "hello"}'


@dataclass(frozen=True)
class Skipped:
    """A line of a source that cannot be used."""

    line: int
    reason: str
    file: str = ""

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with expecting_utf8(path), opener(path, "rt", encoding="utf-8-sig") as lines:
            yield from enumerate(lines, start=1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(
            f"{path} cannot be read ({error}). Check that it is there, whole and readable."
        ) from error


def json_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]] | Skipped]:
    for number, line in numbered_lines(path):
        try:
            if line.strip():
                yield number, parse_row(line)
        except DataError as error:
            yield Skipped(number, str(error))


def parse_row(text: str) -> dict[str, Any]:
    try:
        # A plain dict would keep the last of a repeated key in silence.
        row = json.loads(text, object_pairs_hook=to_row)
    except DataError:
        raise
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise DataError(f"This is not a JSON object. Write one a line, such as {_EXAMPLE}.")
    return row


def to_row(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The values that are not blank, by `column_name`."""
    row: dict[str, Any] = {}
    for spelling, value in pairs:
        key = column_name(spelling)
        if not is_blank(value) and row.setdefault(key, value) != value:
            raise DataError(f"`{key}` is given twice. Keep one.")
    return row


def column_name(spelling: str) -> str:
    """`Speaker ID`, `speaker-id` and `speakerId` are all `speaker_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", " ", spelling)
    return "_".join(tidy(words).lower().split())


def is_blank(value: object) -> bool:
    # Data frames write a missing value as NaN.
    if isinstance(value, float):
        return math.isnan(value)
    return value in (None, []) or (isinstance(value, str) and not value.strip())
