"""JSON Lines manifests: ours, NeMo's, Hugging Face's and Lhotse's."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from stepaudio.data.lines import Skipped, json_rows, to_row
from stepaudio.data.sources.entry import Row
from stepaudio.errors import DataError

SUFFIXES = (".jsonl", ".jsonl.gz", ".ndjson", ".json", ".json.gz")


def read_json_lines(path: Path) -> Iterator[Row | Skipped]:
    lhotse = _Lhotse(path)
    for item in json_rows(path):
        if isinstance(item, Skipped):
            yield Skipped(item.line, item.reason, str(path))
            continue
        line, values = item
        try:
            yield from (Row(path, line, row) for row in lhotse.flatten(values))
        except (KeyError, TypeError, ValueError) as error:
            reason = f"This Lhotse item is not one part of one audio file ({error!r})."
            yield Skipped(line, f"{reason} Save it with Lhotse's `save_audios`.", str(path))


class _Lhotse:
    """Cuts, recordings, and supervisions beside their recordings."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def flatten(self, item: dict[str, Any]) -> list[dict[str, Any]]:
        """One row for each supervision. What is not Lhotse's is a row already."""
        if str(item.get("type")).endswith("Cut"):
            whole = [{"start": 0, "duration": item["duration"]}]
            parts = item.get("supervisions") or whole
            return [_flat(part, item["recording"], item["start"]) for part in parts]
        if item.keys() >= {"sources", "sampling_rate"}:
            return [_flat({"start": 0}, item)]
        if item.keys() >= {"recording_id", "start"} and "supervisions" in self.path.name:
            return [_flat(item, self._recordings[item["recording_id"]])]
        return [item]

    @cached_property
    def _recordings(self) -> dict[str, dict[str, Any]]:
        path = self.path.with_name(self.path.name.replace("supervisions", "recordings"))
        rows = (item[1] for item in json_rows(path) if not isinstance(item, Skipped))
        return {row["id"]: row for row in rows}


def _flat(part: dict[str, Any], recording: dict[str, Any], offset: float = 0) -> dict[str, Any]:
    (source,) = recording["sources"]
    if source["type"] != "file" or recording.get("transforms"):
        raise DataError("its sound has to be computed or fetched")
    place = {"audio": source["source"], "start": round(offset + part["start"], 6)}
    return to_row((part.get("custom", {}) | part | place).items())
