"""95% intervals for any metric, and for the difference between two models on the same items."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torchmetrics import Metric

from stepaudio.metrics.shares import Share

RESAMPLES = 1000
ENDS = (2.5, 97.5)
Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    items: int


class Figure:
    """A metric whose state is kept item by item, so that the items can be drawn again.

    Its states must be sums or lists, as those of this package and most of torchmetrics' are.
    A figure belongs to one process.
    """

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        metric.compute_with_cache = False
        metric.distributed_available_fn = lambda: False
        self._items: dict[Hashable, dict[str, Any]] = {}
        self.failed = 0
        """How many items are left out, for want of a verdict."""

    def __len__(self) -> int:
        return len(self._items)

    def add(self, item: Hashable, *arguments: Any) -> float:
        """Give the metric's `update` one item, and return that item's own value."""
        self._metric.reset()
        self._metric.update(*arguments)
        self._items[item] = {
            name: torch.cat(state) if isinstance(state, list) else state.clone()
            for name, state in self._metric.metric_state.items()
        }
        return float(self._metric.compute())

    def estimate(self) -> Estimate:
        """With Wilson's interval for a share, and otherwise a bootstrap over the items."""
        if isinstance(self._metric, Share):
            return wilson(self._values([*self._items], resamples=0)[0], len(self))
        return _summary(self._values([*self._items]), len(self))

    def minus(self, other: "Figure") -> Estimate | None:
        """The paired difference, on the items that both have."""
        if not (shared := [item for item in self._items if item in other._items]):
            return None
        return _summary(self._values(shared) - other._values(shared), len(shared))

    def _values(self, items: Sequence[Hashable], resamples: int = RESAMPLES) -> np.ndarray:
        """The metric on the items, and then on each of the same seeded draws from them."""
        metric, random = self._metric, np.random.default_rng(0)
        is_list = {name: isinstance(state, list) for name, state in metric.metric_state.items()}
        states = {n: torch.stack([self._items[item][n] for item in items]) for n in is_list}
        values = []
        for draw in range(resamples + 1):
            chosen = random.integers(len(items), size=len(items)) if draw else slice(None)
            for name, state in states.items():
                drawn = state[chosen]
                setattr(metric, name, [drawn.flatten(0, 1)] if is_list[name] else drawn.sum(0))
            values.append(float(metric.compute()))
        return np.array(values)


def wilson(share: float, count: int) -> Estimate:
    pull = Z**2 / count
    middle = (share + pull / 2) / (1 + pull)
    margin = Z * math.sqrt((share * (1 - share) + pull / 4) / count) / (1 + pull)
    return Estimate(float(share), max(middle - margin, 0.0), min(middle + margin, 1.0), count)


def _summary(values: np.ndarray, count: int) -> Estimate:
    value, drawn = values[0], values[1:][np.isfinite(values[1:])]
    if not len(drawn):
        return Estimate(float(value), math.nan, math.nan, count)
    # Repeats inflate some metrics, such as the Fréchet distance, so only the spread is used.
    low, high = value + np.percentile(drawn, ENDS) - np.median(drawn)
    return Estimate(float(value), float(low), float(high), count)
