"""Tables of text: CSV, TSV, Common Voice and LJSpeech."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from stepaudio.data.lines import Skipped, column_name, numbered_lines, to_row
from stepaudio.data.sources.columns import TIMES, Columns
from stepaudio.data.sources.entry import Row
from stepaudio.errors import DataError

SUFFIXES = (".csv", ".tsv", ".psv", ".txt")
_SEPARATORS = "|\t;,"
# Programs that write these seldom quote, so a stray quote belongs to the transcript.
_UNQUOTED = "|\t"
_HEADER_WITHIN = 50
_MOST_LINES_IN_A_CELL = 500
_FILE_NAME = re.compile(r"\w\.(?:wav|flac|mp3|ogg|opus|m4a|webm)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Shape:
    separator: str
    names: list[str]
    first_line: int


def read_table(path: Path, columns: Columns) -> Iterator[Row | Skipped]:
    if not (shape := find_shape(path, columns)):
        raise DataError(
            f"{path} has no header that names the audio column. Call it `audio`, or give "
            "--column audio=NAME. Without a header, give numbers: --column audio=1 --column text=2."
        )
    times = {column for name in TIMES for column in columns.names[name]}
    yield from _rows(path, shape, times)


def read_headed(path: Path, names: Collection[str]) -> Iterator[Row | Skipped]:
    """Any table, from the line that has the most of the column `names`."""
    shapes = _headed_shapes(list(islice(numbered_lines(path), _HEADER_WITHIN)))
    found = [shape for shape in shapes if set(shape.names).intersection(names)]
    if not found:
        raise DataError(f"{path} has no header. Name its columns, from: {', '.join(names)}.")
    return _rows(
        path, max(found, key=lambda shape: len(set(shape.names).intersection(names))), set()
    )


def _rows(path: Path, shape: Shape, times: set[str]) -> Iterator[Row | Skipped]:
    lines = (line for line in numbered_lines(path) if line[0] >= shape.first_line)
    for number, text in _join_wrapped(lines, shape):
        try:
            if values := _values(text, shape):
                if shape.separator == ";":
                    # Spreadsheets use semicolons where the comma is the decimal mark.
                    values |= {name: values[name].replace(",", ".") for name in times & set(values)}
                yield Row(path, number, values)
        except DataError as error:
            yield Skipped(number, str(error), str(path))


def find_shape(path: Path, columns: Columns) -> Shape | None:
    """How a table is laid out, unless it names no audio."""
    head = list(islice(numbered_lines(path), _HEADER_WITHIN))
    if not columns.names["audio"][0].isdecimal():
        shapes = _headed_shapes(head)
        if headed := [shape for shape in shapes if set(shape.names) & set(columns.names["audio"])]:
            # A title may mention audio too, but names fewer columns.
            return max(headed, key=lambda shape: len(columns.known.intersection(shape.names)))
    return _headerless_shape(path, head, columns)


def _headed_shapes(head: list[tuple[int, str]]) -> list[Shape]:
    return [
        Shape(separator, list(map(column_name, _cells(line, separator))), number + 1)
        for (number, line), separator in product(head, _SEPARATORS)
    ]


def _headerless_shape(path: Path, head: list[tuple[int, str]], columns: Columns) -> Shape | None:
    for separator in _SEPARATORS:
        filled = {n: cells for n, line in head if any(cells := _cells(line, separator))}
        rows = {n: cells for n, cells in filled.items() if any(cells[1:])}
        if not rows or 2 * len(rows) < len(filled):
            continue
        if columns.names["audio"][0].isdecimal():
            names = [str(n + 1) for n in range(max(map(len, rows.values())))]
        else:
            names = _ljspeech_names(path, list(rows.values()), separator)
        return Shape(separator, names, min(rows)) if names else None
    return None


def _ljspeech_names(path: Path, rows: list[list[str]], separator: str) -> list[str]:
    texts = [[set(re.findall(r"\w+", cell.lower())) for cell in row[1:] if cell] for row in rows]
    # The third column spells out the second. Other corpora have a speaker in one of them.
    spelt_out = 2 * sum(len(t) == 2 and bool(t[0] & t[1]) for t in texts) >= len(texts)
    if spelt_out and (separator == "|" or (path.parent / "wavs").is_dir()):
        return ["audio", "transcript", "text"]
    if separator != "|":
        return []
    if max(map(len, texts)) == 1:
        return ["audio", "text"]
    raise DataError(
        f"{path} has no header, and is not LJSpeech's id|text|normalised text. Say what its "
        "columns are, as in --column audio=1 --column speaker=2 --column text=3."
    )


def _join_wrapped(lines: Iterable[tuple[int, str]], shape: Shape) -> Iterator[tuple[int, str]]:
    """Join the lines of a quoted cell. A quote that is never closed swallows no other line."""
    held: dict[int, str] = {}
    for number, line in lines:
        if _is_row(line, shape) or len(held) >= _MOST_LINES_IN_A_CELL:
            yield from held.items()
            held = {}
        held[number] = line
        if _quoted_cells(text := "".join(held.values()), shape.separator) is not None:
            yield min(held), text
            held = {}
    yield from held.items()


def _is_row(line: str, shape: Shape) -> bool:
    full = shape.separator in _UNQUOTED and line.count(shape.separator) + 1 >= len(shape.names)
    return full or bool(_FILE_NAME.search(line))


def _values(text: str, shape: Shape) -> dict[str, str]:
    if shape.separator not in _UNQUOTED and _quoted_cells(text, shape.separator) is None:
        raise DataError('A quote is unpaired. Put the cell in quotes, and write "" for one inside.')
    cells = _cells(text, shape.separator)
    if list(map(column_name, cells)) == shape.names:
        return {}
    if any(cells[len(shape.names) :]):
        raise DataError(
            f"There are {len(cells)} cells for {len(shape.names)} columns. Put quotes around a "
            f"text that holds {shape.separator!r}."
        )
    return to_row((name, cell) for name, cell in zip(shape.names, cells, strict=False) if name)


def _cells(text: str, separator: str) -> list[str]:
    return [cell.strip() for cell in _quoted_cells(text, separator) or text.split(separator)]


def _quoted_cells(text: str, separator: str) -> list[str] | None:
    padding = re.compile(rf'(?<=") +(?={re.escape(separator)}|$)')
    try:
        lines = [padding.sub("", text)]
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
