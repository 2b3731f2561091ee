"""The stages of a training run, as plain data."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NoReturn

from stepaudio.errors import ConfigError

TEXT = "text"
"""The name of plain text in a mixture."""

REHEARSAL = "rehearsal"
"""The name of the model's own takes of what it knew."""

REPLAYED = (TEXT, REHEARSAL)
"""What a mixture may name beside tasks. These come from no store of the user's."""

PARTS = ("backbone", "embeddings", "adaptor", "input_rows", "output_rows", "predictor")
"""The groups of parameters that a stage can train."""


@dataclass
class Stage:
    """One stage of a curriculum.

    Args:
        name: What logs call the stage.
        mixture: Each task's share of the tokens of every step, in any unit.
        train: The parts that learn, each with its multiple of the learning rate.
        learning_rate: The rate at the start.
        tokens_per_step: Positions in one optimizer step, over all devices.
        length: The most positions in one example.
        tokens: The budget, in positions.
        passes: The budget, in passes over the recordings that the stage's tasks can use. With
            both, the stage ends at the first.
        final_learning_rate: Where a cosine takes the rate; by default it is constant.
        warmup: The share of the stage in which the rate rises from zero.
        detach: Whether the residual loss is kept from the backbone.
        residual_weight: λ, the weight of the residual loss, at the start.
        final_residual_weight: Where a line takes λ; by default it is constant.
        context_ranks: How many devices share each sequence, where the run has that many.
    """

    name: str
    mixture: dict[str, float]
    train: dict[str, float]
    learning_rate: float
    tokens_per_step: int
    length: int
    tokens: float | None = None
    passes: float | None = None
    final_learning_rate: float | None = None
    warmup: float = 0.0
    detach: bool = False
    residual_weight: float = 1.0
    final_residual_weight: float | None = None
    context_ranks: int = 1

    def __post_init__(self) -> None:
        budgets = [budget for budget in (self.tokens, self.passes) if budget is not None]
        if not budgets or min(budgets) <= 0:
            self._refuse("needs a positive budget: set `tokens` or `passes`")
        for field, shares in (("mixture", self.mixture), ("train", self.train)):
            if not any(shares.values()) or min(shares.values()) < 0:
                self._refuse(f"needs a positive entry in `{field}`, and no negative one")
        if unknown := self.train.keys() - set(PARTS):
            self._refuse(f"trains unknown parts {sorted(unknown)}: use {', '.join(PARTS)}")
        if not 2 <= self.length <= self.tokens_per_step:
            self._refuse("needs a `length` between 2 and its `tokens_per_step`")
        if self.learning_rate <= 0 or not 0 <= self.warmup <= 1:
            self._refuse("needs a positive `learning_rate`, and a `warmup` between 0 and 1")
        if self.context_ranks < 1:
            self._refuse("needs `context_ranks` of 1 or more")

    def sharing(self, world_size: int) -> int:
        """How many of `world_size` devices share each sequence."""
        return math.gcd(self.context_ranks, world_size)

    def _refuse(self, problem: str) -> NoReturn:
        raise ConfigError(f"The stage {self.name!r} {problem}.")


def cosine_rate(start: float, end: float | None, warmup: float, step: int, steps: int) -> float:
    """The rate at `step`: a cosine to `end`, if given, under a ramp over the share `warmup`."""
    cosine = (1 + math.cos(math.pi * step / max(steps - 1, 1))) / 2
    rate = start if end is None else end + (start - end) * cosine
    return rate * min(1.0, (step + 1) / max(warmup * steps, 1.0))


@dataclass(frozen=True)
class Moment:
    """One optimizer step: number `step` of the `steps` of the stage at `index`."""

    stage: Stage
    index: int
    step: int
    steps: int

    @property
    def progress(self) -> float:
        return self.step / max(self.steps - 1, 1)

    @property
    def learning_rate(self) -> float:
        stage = self.stage
        return cosine_rate(
            stage.learning_rate, stage.final_learning_rate, stage.warmup, self.step, self.steps
        )

    @property
    def residual_weight(self) -> float:
        start, end = self.stage.residual_weight, self.stage.final_residual_weight
        return start if end is None else start + (end - start) * self.progress


class Schedule:
    """Stages whose budgets have been turned into numbers of steps."""

    def __init__(self, stages: Sequence[Stage], steps: Sequence[int]) -> None:
        self.stages = list(stages)
        self.steps = list(steps)
        self._ends = list(accumulate(steps))

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, step: int) -> Moment:
        index = bisect_right(self._ends, step)
        steps = self.steps[index]
        return Moment(self.stages[index], index, step - self._ends[index] + steps, steps)
