"""Cutting a stream into batches of about one size."""

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import TypeVar

ItemT = TypeVar("ItemT")


def batched_by(
    items: Iterable[ItemT], size_of: Callable[[ItemT], int], size: int, most: float = inf
) -> Iterator[list[ItemT]]:
    """Each batch ends with the item that brings it to `size`, or to `most` items."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if total >= size or len(batch) >= most:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
