import torch
from torch import Tensor, nn

from stepaudio.errors import ConfigError
from stepaudio.layers import Codebooks, CodeEmbedding, TransformerShape
from stepaudio.predictors.stack import StackPredictor


class DepthPredictor(StackPredictor):
    """The paper's causal transformer over depth, whose prefix is the state and `c0`.

    A position reads the sum of the frame's embeddings so far: the part of the sound that is
    already explained, of which the next code is the remainder.
    """

    def __init__(
        self,
        backbone_width: int,
        codebooks: Codebooks,
        layers: int = 4,
        width: int = 512,
        feed_forward: int = 1536,
        heads: int = 8,
    ) -> None:
        if width % heads:
            raise ConfigError(f"The predictor's width {width} must be a multiple of heads {heads}.")
        shape = TransformerShape(layers, width, feed_forward, heads, heads, width // heads)
        super().__init__(backbone_width, codebooks, shape, CodeEmbedding(codebooks[:-1], width))
        self.depths = nn.Parameter(0.5 * torch.randn(codebooks.count - 1, width))

    def read(self, codes: Tensor, first: int, carried: Tensor) -> tuple[Tensor, Tensor]:
        embedded, count = self.embedding(codes, first), codes.shape[1]
        known = carried + (embedded.cumsum(1) if count > 1 else embedded)
        return known + self.depths[first : first + count], known[:, -1:]
