"""Manifests: JSON Lines files that describe one recording a line."""

import gzip
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from stepaudio.errors import DataError, PromptError
from stepaudio.files import expecting_utf8
from stepaudio.prompt import Prompt, tidy

_EXAMPLE = '{"audio": "clip.wav", "text": "hello"}'
_CONTROL_OR_SURROGATE = re.compile(r"[\x00-\x08\x0e-\x1b\ud800-\udfff]")


@dataclass(frozen=True)
class Record:
    """One clip and what is known about it. Paths are relative to the manifest."""

    audio: str
    start: float | None = None
    duration: float | None = None
    text: str | None = None
    language: str | None = None
    speaker: str | None = None
    voice: str | None = None
    style: str | None = None
    caption: str | None = None
    translation: str | None = None
    translation_language: str | None = None
    question: str | None = None
    answer: str | None = None
    prompt: str | None = None
    reference: str | None = None
    conversation: str | None = None
    turn: int | None = None
    text_origin: str | None = None
    copy_delay: float | None = None

    def to_json(self) -> str:
        present = {name: value for name, value in vars(self).items() if value is not None}
        return json.dumps(present, ensure_ascii=False)


FIELDS = tuple(field.name for field in fields(Record))


@dataclass(frozen=True)
class Skipped:
    """A line of a source that cannot be used."""

    line: int
    reason: str
    file: str = ""

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


class Manifest:
    """Iterates over a file's records with their line numbers, in constant memory."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise DataError(
                f"There is no manifest file at {self.path}. Give a JSON Lines file with lines "
                f"such as {_EXAMPLE}."
            )

    def __iter__(self) -> Iterator[tuple[int, Record] | Skipped]:
        for item in json_rows(self.path):
            if isinstance(item, Skipped):
                yield item
                continue
            try:
                yield item[0], to_record(item[1])
            except (DataError, PromptError) as error:
                yield Skipped(item[0], str(error))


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


def to_record(row: dict[str, Any]) -> Record:
    if "audio" not in row:
        raise DataError("There is no `audio`. Name the clip's file, or give --column audio=NAME.")
    return Record(**{name: convert(name, row[name]) for name in FIELDS if name in row})


def convert(name: str, value: object) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise DataError(f"`{name}` is not a string or a number. Give it one plain value.")
    # A data frame's column of ids with gaps turns 19 into 19.0.
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if stray := _CONTROL_OR_SURROGATE.search(text):
        raise DataError(f"`{name}` holds {stray[0]!r}, which is not text. Remove it.")
    match name:
        case "audio" | "reference":
            return text.strip().replace("\\", "/")
        case "start" | "duration" | "end" | "copy_delay":
            return _number(name, text, float, "seconds, such as 1.5")
        case "turn":
            return _number(name, text, int, "a whole number, such as 2")
        case "prompt":
            Prompt.parse(text)
            return text
        case _:
            return tidy(text)


def _number(name: str, text: str, kind: type[int] | type[float], expected: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := kind(text)) < 2**31:
            return number
    raise DataError(f"`{name}` is {text!r}. Give {expected}, and not below 0.")
