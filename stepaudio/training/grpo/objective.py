"""GRPO's loss: the clipped advantage of each drawn code, and the KL to a reference."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from stepaudio.model import Model
from stepaudio.training.grpo.rollouts import Replay

LARGEST_LOG_RATIO = 10.0
SUMS = ("codes", "kl", "ratio", "clipped", "gap")
"""`gap` is how far the decode loop's log-probabilities are from the first pass's."""


@dataclass
class Objective:
    """Serves one step. The first pass over a replay is its old policy from then on.

    The decode loop's own figures would not do: in bfloat16, its rounding alone would be clipped.
    """

    reference: Model | None
    clip: float
    kl_weight: float
    residual_weight: float
    _anchors: dict[Replay, list[tuple[Tensor, Tensor]]] = field(default_factory=dict)

    def __call__(self, model: Model, replay: Replay) -> tuple[Tensor, Tensor]:
        """The loss, summed over the codes, and the `SUMS`."""
        policy = replay.log_probabilities(model)
        if replay not in self._anchors:
            with torch.no_grad():
                old = [logs.detach() for logs in policy]
                frozen = old if self.reference is None else replay.log_probabilities(self.reference)
            self._anchors[replay] = list(zip(old, frozen, strict=True))
        losses, sums = [], []
        for head, logs, (old_logs, frozen_logs), weight in zip(
            replay.heads, policy, self._anchors[replay], (1, self.residual_weight), strict=False
        ):
            before = head.of_choices(old_logs)
            ratio = (head.of_choices(logs) - before).clamp(max=LARGEST_LOG_RATIO).exp()
            free = ratio * head.advantages
            held = ratio.clamp(1 - self.clip, 1 + self.clip) * head.advantages
            # The supports are at hand, so the divergence is exact rather than sampled.
            kl = (logs.exp() * (logs - frozen_logs)).sum()
            losses.append(weight * (self.kl_weight * kl - free.where(free <= held, held).sum()))
            parts = (
                torch.ones_like(ratio),
                kl,
                ratio,
                held < free,
                (before - head.drawn_with).abs(),
            )
            sums.append(torch.stack([part.detach().sum().float() for part in parts]))
        return torch.stack(losses).sum(), torch.stack(sums).sum(0)
