"""The record: one recording, as a line of a manifest describes it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from stepaudio.errors import DataError
from stepaudio.prompt import Prompt, tidy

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
