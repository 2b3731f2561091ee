"""The small files that describe the clip of the same name, in a folder or an archive."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stepaudio.data.lines import Skipped, parse_row, to_row
from stepaudio.data.sources.entry import Row
from stepaudio.errors import DataError

# A later one overrides an earlier one.
SUFFIXES = (".json", ".lab", ".txt", ".normalized.txt")


def described_row(row: Row, sidecar: Callable[[str], bytes | None]) -> Row | Skipped:
    """Add to a clip's row what `sidecar` returns for each suffix."""
    values: dict[str, Any] = {}
    for suffix in SUFFIXES:
        try:
            if content := sidecar(suffix):
                text = content.decode("utf-8-sig")
                values |= parse_row(text) if suffix == ".json" else to_row([("text", text)])
        except UnicodeDecodeError:
            return Skipped(row.line, f"Its {suffix} is not UTF-8. Save it as UTF-8.", str(row.file))
        except DataError as error:
            return Skipped(row.line, f"Its {suffix} is bad: {error}", str(row.file))
    return Row(row.file, row.line, values | row.values)


def is_hidden(name: str) -> bool:
    """Also true of the `._clip.wav` files that macOS adds to archives."""
    return Path(name).name.startswith(".")
