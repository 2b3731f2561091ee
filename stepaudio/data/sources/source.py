"""Tells a source's format, and turns its rows into entries."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from stepaudio.audio import seconds_of
from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import to_record
from stepaudio.data.sources import archives, folders, json_lines, tables
from stepaudio.data.sources.columns import Columns
from stepaudio.data.sources.entry import Entry, Row, locate, skip
from stepaudio.errors import AudioError, DataError, PromptError


class Source:
    """Iterates over a corpus in a fixed order, any number of times.

    With `folder_labels`, clips that are sorted into folders get their folder's name as a label.
    """

    def __init__(self, path: Path, columns: Columns, folder_labels: bool) -> None:
        self.path = path
        self.columns = columns
        self.folder_labels = folder_labels and "folder" not in columns.mapping.values()
        self.seen_columns: set[str] = set()
        self.filtered = 0
        """How many rows the filters left out of the last pass."""

    def __iter__(self) -> Iterator[Entry | Skipped]:
        self.filtered = 0
        try:
            for row in self._rows(self.path):
                if item := (row if isinstance(row, Skipped) else self._entry(row)):
                    yield item
                else:
                    self.filtered += 1
        except OSError as error:
            raise DataError(f"{self.path} cannot be read ({error}). Check permissions.") from error

    def count(self) -> int:
        """How many entries there are, bad ones included. It takes a pass over them."""
        return sum(1 for _ in tqdm(self, f"Listing {self.path.name}", unit=" records", delay=2))

    def _rows(self, path: Path) -> Iterator[Row | Skipped]:
        name = path.name.lower()
        if path.is_dir():
            return self._folder_rows(path)
        if folders.is_audio(path):
            beside = [file for file in folders.contents(path.parent) if path.stem in file.name]
            return folders.read_clips([path], beside, None)
        if name.endswith(".parquet"):
            # Only those who have Parquet files wait for pyarrow to import.
            from stepaudio.data.sources.parquet import read_parquet

            return read_parquet(path)
        if name.endswith(archives.SUFFIXES):
            return archives.read_archive(path)
        if name.endswith(tables.SUFFIXES):
            return tables.read_table(path, self.columns)
        if name.endswith(json_lines.SUFFIXES):
            return json_lines.read_json_lines(path)
        raise DataError(
            f"{path} is of no known format. Give a folder, an audio file, or a .jsonl, .csv, .tsv, "
            ".parquet or .tar file."
        )

    def _folder_rows(self, folder: Path, label: str | None = None) -> Iterator[Row | Skipped]:
        paths = folders.contents(folder)
        files = [path for path in paths if not path.is_dir()]
        if listing := folders.find_listing(files, self.columns):
            yield from self._rows(listing)
            return
        yield from folders.read_clips(list(filter(folders.is_audio, files)), files, label)
        for file in files:
            if file.name.lower().endswith((".parquet", *archives.SUFFIXES)):
                yield from self._rows(file)
        children = [path for path in paths if path.is_dir()]
        classes = set(folders.class_folders(children) if self.folder_labels else ())
        for child in children:
            yield from self._folder_rows(child, child.name if child in classes else None)

    def _entry(self, row: Row) -> Entry | Skipped | None:
        self.seen_columns.update(row.values)
        try:
            fields = self.columns.fields(row.values)
            values = row.values | fields
            if not self._passes(values, on_duration=False):
                return None
            entry = _to_entry(row, fields)
            if any(condition.column == "duration" for condition in self.columns.filters):
                seconds = entry.record.duration or (
                    seconds_of(entry.path, entry.content) - (entry.record.start or 0)
                )
                return entry if self._passes({"duration": seconds}, on_duration=True) else None
            return entry
        except (AudioError, DataError, PromptError) as error:
            return skip(row, error)

    def _passes(self, values: dict[str, Any], on_duration: bool) -> bool:
        # A duration may have to be read from the file, so it is tested last.
        return all(
            condition.accepts(values)
            for condition in self.columns.filters
            if (condition.column == "duration") == on_duration
        )


def open_source(
    path: str | Path, columns: Columns | None = None, *, folder_labels: bool = True
) -> Source:
    """Open a manifest, table, archive, audio file or folder."""
    if not Path(path).exists():
        raise DataError(f"There is no manifest or folder at {path}. Check the path.")
    return Source(Path(path), columns or Columns(), folder_labels)


def _to_entry(row: Row, fields: dict[str, Any]) -> Entry:
    audio, content = fields.get("audio"), None
    if isinstance(audio, bytes):
        audio = {"bytes": audio}
    if isinstance(audio, dict):
        content = audio.get("bytes")
        fields = fields | {"audio": audio.get("path") or f"{row.file.name}#{row.line}"}
    record = to_record(fields)
    if content is None:
        record = replace(record, audio=locate(row.file.parent, record.audio))
    return Entry(record, row.file, row.line, content)
