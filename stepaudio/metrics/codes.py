import torch
from torch import Tensor
from torchmetrics import Metric


class CodebookUse(Metric):
    """For each codebook: its `perplexity`, and the share of its codes that were `used`.

    Both are bounded by the number of frames seen, so compare them on equally many.
    """

    counts: Tensor

    def __init__(self, codebooks: int, size: int) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(codebooks, size, dtype=torch.long), "sum")

    def update(self, codes: Tensor) -> None:
        """`codes` is [..., codebooks]."""
        by_codebook = codes.flatten(0, -2).T
        self.counts.scatter_add_(1, by_codebook, torch.ones_like(by_codebook))

    def compute(self) -> dict[str, Tensor]:
        shares = self.counts / self.counts.sum(1, keepdim=True)
        entropy = torch.special.entr(shares).sum(1)
        return {"perplexity": entropy.exp(), "used": (self.counts > 0).float().mean(1)}
