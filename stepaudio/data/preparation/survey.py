"""Checks on a source that need no codec, so that they fail at once."""

import logging
from collections import Counter
from pathlib import Path

from tqdm.auto import tqdm

from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import FIELDS
from stepaudio.data.preparation.encoder import Treatment
from stepaudio.data.preparation.journal import key_of
from stepaudio.data.sources import Source
from stepaudio.errors import DataError, StorageError

logger = logging.getLogger(__name__)


def survey(source: Source, treatment: Treatment, stored: Counter[int], out: Path) -> int:
    """Count the records. Most must be good, and those in the store must be among them."""
    total, bad, unmatched = 0, [], stored.copy()
    for item in tqdm(source, "Checking", unit=" records", delay=2):
        total += 1
        if isinstance(item, Skipped):
            bad.append(item)
        elif stored:
            unmatched[key_of(item, treatment)] -= 1
    _check_columns(source)
    if not total:
        fix = "None passes --where." if source.filtered else "List clips in it, or put some there."
        raise DataError(f"{source.path} has no records. {fix}")
    require_mostly_good(source, bad, total)
    if gone := (+unmatched).total():
        raise StorageError(
            f"{out} already exists, and {gone:,} of its records are changed or gone in "
            f"{source.path}, or had other options. Choose another --out, or delete it first."
        )
    return total


def require_mostly_good(source: Source, bad: list[Skipped], total: int) -> None:
    if 2 * len(bad) > total:
        raise DataError(
            f"Most records of {source.path} are bad (at least {len(bad):,} of {total:,}). "
            f"The first is {bad[0]}"
        )


def _check_columns(source: Source) -> None:
    columns, seen = source.columns, source.seen_columns
    filtered = {condition.column for condition in columns.filters}
    if seen and (absent := {*columns.mapping.values(), *filtered.difference(FIELDS)} - seen):
        raise DataError(
            f"{source.path} has no values in a column {min(absent)!r}. Use one of: "
            f"{', '.join(sorted(seen))}."
        )
    if seen == {"audio", "folder", "label"} and "tags" not in columns.constants:
        logger.warning(
            "Folder names become captions. For speech, use --transcribe or --column speaker=folder."
        )
    if unused := seen - columns.known - filtered - {"folder"}:
        logger.warning(
            "%s: ignoring the keys %s. To use one, give --column FIELD=KEY.",
            source.path,
            ", ".join(sorted(unused)),
        )
