"""Reading documents from plain text, JSON Lines and Parquet, in bounded memory."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from stepaudio.errors import DataError
from stepaudio.files import expecting_utf8

MOST_CHARACTERS = 2**16
_ROWS_AT_ONCE = 256


def read_documents(path: Path) -> Iterator[str]:
    """Each line of plain text, or each `text` of a table. A very long one comes as several."""
    reader = {".jsonl": _json_lines, ".parquet": _parquet}.get(path.suffix.lower(), _plain_lines)
    with expecting_utf8(path):
        yield from (document for document in reader(path) if document.strip())


def _plain_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        rest = ""
        for piece in iter(partial(file.readline, MOST_CHARACTERS), ""):
            parts = list(_cut([rest + piece]))
            rest = "" if piece.endswith("\n") else parts.pop()
            yield from map(str.strip, parts)
        yield rest.strip()


def _json_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as lines:
        yield from _cut(
            _text_field(line, f"{path}:{n}") for n, line in enumerate(lines, 1) if line.strip()
        )


def _text_field(line: str, place: str) -> str:
    try:
        text: str = json.loads(line)["text"]
        # Fails for other types, and for the lone surrogates that JSON can spell.
        text.encode()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f'{place} is not of the form {{"text": "..."}}. Mend it.') from error
    return text


def _parquet(path: Path) -> Iterator[str]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as table:
            if "text" not in (columns := table.schema_arrow.names):
                raise DataError(f"{path} has no `text` column. Rename one of {columns} to that.")
            for batch in table.iter_batches(_ROWS_AT_ONCE, columns=["text"]):
                yield from _cut(batch["text"].cast("large_string").drop_null().to_pylist())
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not Parquet with text ({error}). Export it again.") from error


def _cut(texts: Iterable[str]) -> Iterator[str]:
    """Parts of at most `MOST_CHARACTERS`, which end after a space where there is one."""
    for text in texts:
        start = 0
        while len(text) - start > MOST_CHARACTERS:
            limit = start + MOST_CHARACTERS
            stop = text.rfind(" ", start, limit) + 1 or limit
            yield text[start:stop]
            start = stop
        yield text[start:]
