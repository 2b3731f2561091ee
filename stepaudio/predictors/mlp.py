from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stepaudio.layers import Codebooks, CodeEmbedding, CodeHead, Linear, RMSNorm, SwiGLU
from stepaudio.predictors.base import Choose, Predictor


class MLPPredictor(Predictor):
    """Feed-forward blocks with no attention, for a small model that must decode quickly.

    A residual code depends on the earlier ones mostly through their sum, so it reads only that.

    Args:
        frame_layers: Blocks that read the state and `c0`, once for each frame.
        code_layers: Blocks that then run for each further code.
    """

    def __init__(
        self,
        backbone_width: int,
        codebooks: Codebooks,
        frame_layers: int = 2,
        code_layers: int = 1,
        width: int = 256,
        feed_forward: int = 512,
    ) -> None:
        super().__init__(backbone_width, codebooks)
        self.projection = Linear(backbone_width, width, bias=False)
        self.c0 = CodeEmbedding(codebooks[:1], width)
        self.embedding = CodeEmbedding(codebooks[1:], width)
        self.depths = nn.Parameter(0.5 * torch.randn(codebooks.count - 1, width))
        self.per_frame = nn.Sequential(*(SwiGLU(width, feed_forward) for _ in range(frame_layers)))
        self.per_code = nn.Sequential(*(SwiGLU(width, feed_forward) for _ in range(code_layers)))
        self.norm = RMSNorm(width)
        self.head = CodeHead(codebooks[1:], width)
        self.linears = nn.ModuleList()

    def forward(self, states: Tensor, codes: Tensor) -> Tensor:
        known = F.pad(self.embedding(codes[:, 1:-1]).cumsum(1), (0, 0, 1, 0))
        x = self._frame(states, codes[:, :1])[:, None] + known + self.depths[: known.shape[1]]
        return self.head(self.norm(self.per_code(x)))

    def leading(self, states: Tensor, codes: Tensor) -> Tensor:
        return self(states, codes)

    def blocks(self) -> list[nn.Module]:
        return [*self.per_frame, *self.per_code]

    def complete(self, states: Tensor, first: Tensor, choose: Choose) -> Tensor:
        x, codes = self._frame(states, first), [first]
        heads = zip(self.linears or self.head.linears(), self.depths.unbind(), strict=True)
        for depth, (head, place) in enumerate(heads):
            codes.append(choose(depth + 1, head(self.norm(self.per_code(x + place)))))
            x = x + self.embedding(codes[-1], depth)[:, 0]
        return torch.cat(codes, 1)

    def for_decoding(self) -> Self:
        self.linears.extend(self.head.linears())
        del self.head
        return self

    def _frame(self, states: Tensor, first: Tensor) -> Tensor:
        return self.per_frame(self.projection(states) + self.c0.summed(first))
