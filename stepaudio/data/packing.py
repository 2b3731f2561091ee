"""Dealing a step's examples to ranks and micro-batches."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stepaudio.data.feeds import Slot
from stepaudio.layouts import Batch, Example, Layout


class Step(NamedTuple):
    """One rank's part of an optimizer step. The `sharing` ranks of a group hold the same part."""

    batches: list[Batch]
    sharing: int = 1

    def counts(self) -> Tensor:
        """Positions, targets and predicted frames. Summed over the groups, they are the step's."""
        rows = [(b.positions >= 0, b.supervised, b.predicted) for b in self.batches]
        return torch.cat([torch.cat(row) for row in rows], 1).sum(1)


class Thinning(NamedTuple):
    """Which target frames a step hides from the backbone, and which the predictor learns from."""

    frame_dropout: float = 0.0
    predictor_share: float = 1.0
    seed: Sequence[int] = (0,)


WHOLE = Thinning()
SLACK = 0.2
"""The share by which a step may overrun its micro-batches, rather than take one more."""


def deal(
    slots: Sequence[tuple[int, Slot]],
    layout: Layout,
    size: int,
    hand: int = 0,
    hands: int = 1,
    thinning: Thinning = WHOLE,
) -> list[Batch]:
    """Give each of `hands` equally many micro-batches, of about `size` positions at most."""
    bins = _balance([slot.size for _, slot in slots], size, hands)[hand::hands]
    return [_pack({n: slots[n] for n in sorted(chosen)}, layout, thinning) for chosen in bins]


def _pack(slots: Mapping[int, tuple[int, Slot]], layout: Layout, thinning: Thinning) -> Batch:
    members: dict[int, tuple[int, Example]] = {
        place: (task, slot.make()) for place, (task, slot) in slots.items()
    }
    if all(len(example) < 2 for _, example in members.values()):
        # A rank with nothing to do must still take part in both passes.
        members = {0: (0, layout.tokens([layout.tokenizer.end] * 2))}
    tasks, examples = zip(*members.values(), strict=True)
    batch = Batch.pack(examples, tasks)
    # Drawn by an example's place in the step, so that no split of the step changes them.
    throws = [
        np.random.default_rng([*thinning.seed, place]).random((2, 1, len(example)))
        for place, example in zip(members, examples, strict=True)
    ]
    dice = torch.from_numpy(np.concatenate(throws, 2))
    frames = batch.supervised & (batch.tokens >= layout.first_code)
    return batch._replace(
        dropped=frames & (dice[0] < thinning.frame_dropout),
        predicted=frames & (dice[1] < thinning.predictor_share),
    )


def _balance(lengths: Sequence[int], size: int, ranks: int) -> list[list[int]]:
    """Sort items into a multiple of `ranks` bins of even load: the longest to the lightest."""
    count = ranks * max(math.ceil(min(sum(lengths) / size - SLACK, len(lengths)) / ranks), 1)
    bins: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, number) for number in range(count)]
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        load, number = loads[0]
        bins[number].append(item)
        heapq.heapreplace(loads, (load + lengths[item], number))
    return bins
