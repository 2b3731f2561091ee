"""Scores of what an `Embedder` makes of clips."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import MeanMetric, Metric
from torchmetrics.utilities import dim_zero_cat


class Similarity(MeanMetric):
    """The mean cosine of pairs of vectors, each side [pairs, width]."""

    def update(self, made: Tensor, wanted: Tensor) -> None:  # type: ignore[override]
        super().update(F.cosine_similarity(made, wanted))


class FrechetDistance(Metric):
    """Between Gaussians fitted to two sets of vectors. It falls as the sets grow."""

    made: list[Tensor]
    real: list[Tensor]
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("made", "real"):
            # Flat, as is what a rank without vectors contributes.
            self.add_state(name, [], "cat")
        self.add_state("counts", torch.zeros(2, dtype=torch.long), "sum")

    def update(self, made: Tensor, real: Tensor) -> None:
        self.made.append(made.flatten().float())
        self.real.append(real.flatten().float())
        self.counts += self.counts.new_tensor([len(made), len(real)])

    def compute(self) -> Tensor:
        if self.counts.min() < 2:
            return torch.tensor(torch.nan)
        made, real = (
            dim_zero_cat(flat).view(count, -1).cpu().double()
            for flat, count in zip((self.made, self.real), self.counts.tolist(), strict=True)
        )
        # With roots R of the covariances, the trace of their product's root is the nuclear norm
        # of R₁R₂ᵀ. This stays exact when there are fewer vectors than dimensions.
        ours, theirs = (
            torch.linalg.qr((vectors - vectors.mean(0)) / (len(vectors) - 1) ** 0.5, "r").R
            for vectors in (made, real)
        )
        shared = torch.linalg.matrix_norm(ours @ theirs.T, "nuc")
        spread = ours.square().sum() + theirs.square().sum() - 2 * shared
        return ((made.mean(0) - real.mean(0)).square().sum() + spread).clamp(min=0)
