"""The decode loop's cache, its budget, and the graphs that hold its addresses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stepaudio.generation.graphs import CudaGraphs
from stepaudio.generation.steps import Controls, Picker, Steps
from stepaudio.layers import Cache, CacheView

CACHED_POSITIONS = 2**15

Capture = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Turns a function of fixed shapes into a faster one, as `torch.compile` does."""


class Workspace:
    def __init__(self, steps: Steps, capture: Capture | None) -> None:
        self.device = steps.model.device
        on_cuda = self.device.type == "cuda" and steps.model.backbone.has_static_step
        self._capture = capture or (CudaGraphs if on_cuda else None)
        self._steps = steps
        self.empty()

    @property
    def is_over_budget(self) -> bool:
        return self.cache.rows * self.cache.capacity > CACHED_POSITIONS

    def use(self, steps: Steps) -> None:
        self._steps = steps
        self._capture_graphs()

    def empty(self) -> None:
        self.cache = Cache(0, 0, self.device)
        self._capture_graphs()

    def has_room(self, rows: int, length: int, emptied: bool = False) -> bool:
        """Every row of the cache is as long as the longest, so a long job gets less company."""
        held_rows, held_length = (0, 0) if emptied else (self.cache.rows, self.cache.capacity)
        capacity = max(held_length, _room_for(length))
        return max(held_rows, _power_of_two(rows)) * capacity <= CACHED_POSITIONS

    def reserve(self, rows: int, length: int) -> None:
        rows, capacity = _power_of_two(rows), _room_for(length)
        if rows > self.cache.rows or capacity > self.cache.capacity:
            self.cache.reserve(rows, capacity)
            self._capture_graphs()

    def spare_rows(self, rows: int) -> int:
        """How many more make a captured size."""
        return 0 if self._capture is None else _power_of_two(rows) - rows

    def advance(self, last: list[list[int]]) -> Tensor:
        """Feed their last outputs to the first rows, and return their states."""
        cache, count = self.cache, len(last)
        self.reserve(count, max(cache.lengths[:count]) + 1)
        outputs = torch.tensor(last + last[-1:] * self.spare_rows(count), device=self.device)
        if self._capture is None:
            return self._steps.advance(outputs, cache.advance(1, slice(count)))
        for spare in range(count, len(outputs)):
            cache.truncate(spare)
        view = cache.advance(1, slice(len(outputs)))
        return self._advance_graph(outputs, view.positions, _room_for(view.span))[:count]

    def choose(self, states: Tensor, controls: Controls) -> tuple[Tensor, list[Any]]:
        """The next outputs, and their trace if it is asked for."""
        if spare := len(controls.may_end) - len(states):
            states = torch.cat([states, states[-1:].expand(spare, -1)])
        return self._choose_graph(states, controls)

    def _capture_graphs(self) -> None:
        """Start afresh: a graph holds the addresses of the weights and of the cache."""
        steps, cache = self._steps, self.cache

        def advance(outputs: Tensor, positions: Tensor, span: int) -> Tensor:
            return steps.advance(outputs, CacheView(cache, slice(len(outputs)), positions, span))

        def choose(states: Tensor, controls: Controls) -> tuple[Tensor, list[Any]]:
            pick = Picker(controls)
            return steps.choose(states, pick), pick.trace

        self._advance_graph = self._capture(advance) if self._capture else advance
        self._choose_graph = self._capture(choose) if self._capture else choose


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _room_for(length: int) -> int:
    return _power_of_two(max(length, 128))
