"""How often something holds."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import MeanMetric, Metric

INSTRUCTION_KINDS = ("APS", "DSD", "RP")
"""InstructTTSEval's: acoustic parameters, a described style, and role play."""


class Share(MeanMetric):
    """The share of outcomes that are true, such as unfinished clips or right answers."""

    def update(self, outcomes: Sequence[bool]) -> None:  # type: ignore[override]
        super().update(torch.tensor(outcomes, dtype=torch.float32, device=self.device))


class InstructionScore(Metric):
    """InstructTTSEval's score: the unweighted mean of the kinds' shares of yes."""

    followed: Tensor
    judged: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("followed", "judged"):
            self.add_state(name, torch.zeros(len(INSTRUCTION_KINDS)), "sum")

    def update(self, kind: str, verdicts: Sequence[bool]) -> None:
        self.followed[INSTRUCTION_KINDS.index(kind)] += sum(verdicts)
        self.judged[INSTRUCTION_KINDS.index(kind)] += len(verdicts)

    def compute(self) -> Tensor:
        return (self.followed / self.judged).nanmean()
