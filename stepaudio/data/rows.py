"""Tables that are not of recordings, such as questions and votes."""

import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

from stepaudio.data.lines import Skipped, json_rows, to_row
from stepaudio.data.sources import tables
from stepaudio.data.sources.entry import Row
from stepaudio.errors import DataError, StepAudioError

ItemT = TypeVar("ItemT")


def read_items(
    path: Path, columns: Collection[str], convert: Callable[[dict[str, Any]], ItemT]
) -> list[ItemT]:
    """Convert every row of a JSON Lines, JSON, Parquet or CSV file, whose header has `columns`.

    A bad row is an error, since leaving it out would change a score.
    """
    if not path.is_file():
        raise DataError(f"There is no file at {path}. Check the path.")
    items = []
    for row in _rows(path, columns):
        if isinstance(row, Skipped):
            raise DataError(f"{path}, line {row.line}: {row.reason}")
        try:
            items.append(convert(row.values))
        except StepAudioError as error:
            raise DataError(f"{path}, line {row.line}: {error}") from error
    if not items:
        raise DataError(f"{path} has no rows. Give a file with some.")
    return items


def _rows(path: Path, columns: Collection[str]) -> Iterator[Row | Skipped]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        from stepaudio.data.sources.parquet import read_parquet

        yield from read_parquet(path, name_classes=False)
    elif suffix in tables.SUFFIXES:
        yield from tables.read_headed(path, columns)
    elif suffix == ".json":
        try:
            rows = json.loads(path.read_bytes(), object_pairs_hook=to_row)
            listed = [Row(path, number, {**row}) for number, row in enumerate(rows, 1)]
        except (ValueError, TypeError, RecursionError) as error:
            raise DataError(
                f"{path} is not a JSON list of objects. If it has one a line, call it .jsonl."
            ) from error
        yield from listed
    else:
        yield from (i if isinstance(i, Skipped) else Row(path, *i) for i in json_rows(path))
