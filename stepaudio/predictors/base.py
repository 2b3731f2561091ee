from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stepaudio.layers import Codebooks, repeated_layers
from stepaudio.registry import Component

Choose = Callable[[int, Tensor], Tensor]
"""Given a codebook's number and its logits [frames, size], return codes [frames, 1]."""


class Predictor(Component, nn.Module, ABC):
    """A causal model over the codebooks of one frame. The model supplies both arguments."""

    kind = "predictor"
    context = ("backbone_width", "codebooks")

    def __init__(self, backbone_width: int, codebooks: Codebooks) -> None:
        super().__init__()
        self.backbone_width = backbone_width
        self.num_codebooks = codebooks.count
        self.codebook_size = codebooks.size

    @abstractmethod
    def forward(self, states: Tensor, codes: Tensor) -> Tensor:
        """Return the logits of every code but `c0`: [frames, num_codebooks - 1, codebook_size].

        `states` [frames, backbone_width] are those that predicted `c0`, and `codes` is
        [frames, num_codebooks]. The logits of a code may depend only on the codes before it.
        """

    def leading(self, states: Tensor, codes: Tensor) -> Tensor:
        """`forward` for `codes` [frames, n] of only the first codebooks: [frames, n - 1, size].

        This default runs them all; override it to save the work.
        """
        count = codes.shape[1]
        return self(states, F.pad(codes, (0, self.num_codebooks - count)))[:, : count - 1]

    def blocks(self) -> list[nn.Module]:
        """The layers to compile or recompute one by one."""
        return repeated_layers(self)

    def complete(self, states: Tensor, first: Tensor, choose: Choose) -> Tensor:
        """Return whole frames that start with the codes `first` [frames, 1].

        This default runs `forward` once for each codebook; override it to use a cache.
        """
        codes = first
        for codebook in range(1, self.num_codebooks):
            logits = self(states, F.pad(codes, (0, self.num_codebooks - codebook)))
            codes = torch.cat([codes, choose(codebook, logits[:, codebook - 1])], 1)
        return codes
