"""From a source's own columns to the manifest's fields."""

from collections.abc import Mapping, Sequence
from typing import Any

from stepaudio.data.lines import column_name, is_blank
from stepaudio.data.manifest import FIELDS, convert
from stepaudio.data.sources.filters import Filter
from stepaudio.errors import ConfigError, DataError

# `end` and `tags` are no fields of a record: they become `duration` and `caption`.
USUAL_NAMES = dict.fromkeys(FIELDS, "") | {
    "audio": "audio_filepath audio_path audio_file file_name filename file_path filepath file "
    "path wav wav_path wav_filename",
    "text": "sentence transcript transcription normalized_text normalised_text lyrics",
    "speaker": "speaker_id speaker_name client_id spk spk_id",
    "language": "lang locale",
    "start": "offset start_time",
    "end": "end_time",
    "tags": "tag label labels category class",
}
TIMES = ("start", "duration", "end")


class Columns:
    """The user's choices about a source's columns.

    Args:
        mapping: The column to take a field from, where its name is not a usual one.
        constants: A field's value for all records. An empty one removes the field.
        filters: Conditions such as `up_votes>=2`, all of which a row must meet.
    """

    def __init__(
        self,
        mapping: Mapping[str, str] | None = None,
        constants: Mapping[str, str] | None = None,
        filters: Sequence[str] = (),
    ) -> None:
        self.mapping = {_field(name): column_name(to) for name, to in (mapping or {}).items()}
        self.constants = {_field(name): value for name, value in (constants or {}).items()}
        self.filters = [Filter.parse(condition) for condition in filters]
        taken = set(self.mapping.values())
        self.names = {
            name: [column for column in (name, *usual.split()) if column not in taken]
            for name, usual in USUAL_NAMES.items()
        } | {name: [column] for name, column in self.mapping.items()}
        self.known = {column for columns in self.names.values() for column in columns}

    def fields(self, values: dict[str, Any]) -> dict[str, Any]:
        """A row's values by field."""
        found = {name: self._pick(name, values) for name in self.names.keys() - self.constants}
        if isinstance(found.get("audio"), dict | bytes):
            # Beside an embedded clip, times tell where it was cut from.
            found |= dict.fromkeys(set(TIMES) - self.mapping.keys())
        found = {name: v for name, v in (found | self.constants).items() if not is_blank(v)}
        if "end" in found and "duration" not in found:
            found["duration"] = _span(found.get("start", 0), found["end"])
        if "tags" in found and not found.keys() & {"text", "caption", "prompt"}:
            found["caption"] = _caption(found["tags"])
        return found

    def _pick(self, name: str, values: dict[str, Any]) -> Any:
        given = [column for column in self.names[name] if column in values]
        if name not in given and any(values[column] != values[given[0]] for column in given):
            raise DataError(
                f"`{name}` could be the column {' or '.join(given)}. Choose one, as in "
                f"--column {name}={given[0]}."
            )
        return values[given[0]] if given else None


def _field(name: str) -> str:
    if column_name(name) not in USUAL_NAMES:
        raise ConfigError(f"Records have no field {name!r}. Use one of: {', '.join(USUAL_NAMES)}.")
    return column_name(name)


def _span(start: object, end: object) -> float:
    seconds: float = round(convert("end", end) - convert("start", start), 6)
    if seconds <= 0:
        raise DataError(f"`end` is {end}, which is not after the start. Give both in seconds.")
    return seconds


def _caption(tags: object) -> str:
    words = [str(tag).replace("_", " ") for tag in (tags if isinstance(tags, list) else [tags])]
    if not any(map(str.isalpha, "".join(words))):
        raise DataError(
            f"The label {tags} names no sound. Give the classes' names with --column tags=COLUMN, "
            "or ignore labels with --set tags=."
        )
    return ", ".join(words)
