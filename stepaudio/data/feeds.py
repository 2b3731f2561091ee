"""Endless streams of examples, addressed by position, so that any step can be made directly."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from stepaudio.data.corpus import Corpus
from stepaudio.data.tasks import Task
from stepaudio.data.text import TextCorpus
from stepaudio.errors import DataError
from stepaudio.layouts import Example, Layout

CALIBRATION_RECORDS = 256


class Slot(NamedTuple):
    """An example that is not laid out yet, so that a rank pays only for its own."""

    size: int
    """Its positions, or an estimate."""
    make: Callable[[], Example]


class Feed(ABC):
    cycle: "Cycle"

    @abstractmethod
    def slots(self, start: int, stop: int) -> Iterator[Slot]:
        """The examples for positions `start` to `stop` of the stream."""

    def examples(self, start: int, stop: int) -> Iterator[Example]:
        return (slot.make() for slot in self.slots(start, stop))


class Cycle:
    """Items of given `sizes` end to end without end, in a new order on each pass."""

    def __init__(self, sizes: np.ndarray, seed: list[int]) -> None:
        self.sizes = sizes
        self.total = int(sizes.sum())
        self._seed = seed
        self._lap = -1

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
        """Yield (pass, item, from, to) for each item's part between `start` and `stop`."""
        while start < stop:
            lap, offset = divmod(start, self.total)
            if lap != self._lap:
                self._order = np.random.default_rng([*self._seed, lap]).permutation(len(self.sizes))
                self._ends = self.sizes[self._order].cumsum(dtype=np.int64)
                self._lap = lap
            place = self._ends.searchsorted(offset, "right")
            item, left = int(self._order[place]), int(self._ends[place]) - offset
            first, taken = int(self.sizes[item]) - left, min(left, stop - start)
            yield lap, item, first, first + taken
            start += taken


class TextFeed(Feed):
    """Documents, cut so that a step gets exactly its share."""

    def __init__(
        self, text: TextCorpus, documents: range, layout: Layout, length: int, seed: int
    ) -> None:
        self._text, self._documents, self._layout = text, documents, layout
        self._room = length - len(layout.tokenizer.opening)
        self.cycle = Cycle(text.sizes[documents.start : documents.stop], [seed, length])

    def slots(self, start: int, stop: int) -> Iterator[Slot]:
        for _, item, first, last in self.cycle.spans(start, stop):
            for cut in range(first, last, self._room):
                end = min(cut + self._room, last)
                yield Slot(end - cut, partial(self._piece, item, cut, end))

    def _piece(self, item: int, start: int, stop: int) -> Example:
        return self._layout.document(self._text.ids(self._documents[item], start, stop))


class TaskFeed(Feed):
    """A task's records, each in the step where it starts. Those over `length` are left out."""

    def __init__(
        self, name: str, task: Task, corpus: Corpus, layout: Layout, length: int, seed: int
    ) -> None:
        self._name, self._task, self._corpus, self._layout = name, task, corpus, layout
        self._length = length
        self._seed = [seed, zlib.crc32(name.encode()), length]
        usable = np.flatnonzero(task.select(corpus) & corpus.members)
        sizes = self._estimate_sizes(usable)
        fits = sizes <= length
        if not fits.any():
            raise DataError(
                f"Every record of the task {name!r} takes more than a stage's `length` of {length} "
                f"positions; the shortest, about {sizes.min()}. Raise it, or use shorter clips."
            )
        self.too_long = int((~fits).sum())
        self.records = usable[fits].astype(np.int32)
        self.cycle = Cycle(sizes[fits], self._seed)

    def slots(self, start: int, stop: int) -> Iterator[Slot]:
        for lap, item, first, _ in self.cycle.spans(start, stop):
            if first == 0:
                yield Slot(int(self.cycle.sizes[item]), partial(self._fitted, item, lap))

    def _fitted(self, item: int, lap: int) -> Example:
        # An estimate can fall short. The cut example lacks its end, so it teaches none.
        return self._example(int(self.records[item]), lap)[: self._length]

    def _example(self, index: int, lap: int) -> Example:
        random = np.random.default_rng([*self._seed, lap, index])
        return self._task.example(self._corpus, index, self._layout, random)

    def _estimate_sizes(self, records: np.ndarray) -> np.ndarray:
        """Fit positions to frames and bytes of text on a sample, rather than lay out millions."""
        frames = self._task.frames(self._corpus)[records]
        text = self._corpus.column("text_bytes")[records]
        count = min(len(records), CALIBRATION_RECORDS)
        sample = np.random.default_rng(self._seed).choice(len(records), count, replace=False)
        sizes = np.array([len(self._example(int(index), 0)) for index in records[sample]])
        if count == len(records):
            return sizes[sample.argsort()].astype(np.int32)
        known = np.stack([np.ones(count), text[sample]], 1)
        fixed, per_byte = np.linalg.lstsq(known, sizes - frames[sample])[0].round(4)
        extra = np.maximum(fixed + per_byte * text, 1)
        # Rounding up and down at random keeps the total right when all clips are alike.
        dither = np.random.default_rng(self._seed).random(len(records), np.float32)
        return (frames + extra + dither).astype(np.int32)
