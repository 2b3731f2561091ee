from torch import Tensor, nn

from stepaudio.backbones.base import Backbone
from stepaudio.layers import Attention, PackedAttention, Rotary, Transformer
from stepaudio.layers.lean import product_dtype


class RotaryBackbone(Backbone):
    """A backbone on our own transformer. A subclass supplies the four members below."""

    has_static_step = True
    takes_attention = True
    takes_any_positions = True
    embedding: nn.Module
    transformer: Transformer
    head: nn.Module
    frequencies: Tensor

    def embed(self, ids: Tensor) -> Tensor:
        return self.embedding(ids)

    def forward(self, x: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        return self.run(x, positions, PackedAttention(segments))

    def text_logits(self, states: Tensor) -> Tensor:
        return self.head(states)

    def run(self, x: Tensor, positions: Tensor, attend: Attention) -> Tensor:
        rotary = Rotary.at(positions, self.frequencies, product_dtype(x))
        return self.transformer(x, attend, rotary)
