"""Parquet tables, whose audio is embedded or named."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow
from pyarrow.parquet import ParquetFile

from stepaudio.data.lines import to_row
from stepaudio.data.sources.entry import Row
from stepaudio.errors import DataError

_ROWS_AT_ONCE = 16


def read_parquet(path: Path, name_classes: bool = True) -> Iterator[Row]:
    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as table:
            classes = _class_names(table.schema_arrow) if name_classes else {}
            batches = table.iter_batches(_ROWS_AT_ONCE)
            for line, row in enumerate((row for b in batches for row in b.to_pylist()), start=1):
                row |= {column: names.get(row[column]) for column, names in classes.items()}
                yield Row(path, line, to_row(row.items()))
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}). Copy it again.") from error


def _class_names(schema: pyarrow.Schema) -> dict[str, dict[int, str]]:
    """Hugging Face stores a label as a number, and the classes' names in the schema."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in described.get("info", {}).get("features", {}).items()
        if "names" in feature and column in schema.names
    }
