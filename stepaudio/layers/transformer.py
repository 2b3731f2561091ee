"""A pre-norm causal transformer of the Llama kind."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stepaudio.layers import lean
from stepaudio.layers.attention import Attention
from stepaudio.layers.linear import Linear


@dataclass(frozen=True)
class TransformerShape:
    layers: int
    width: int
    feed_forward: int
    heads: int
    key_heads: int
    head_width: int
    eps: float = 1e-5
    head_norm: bool = False


class Rotary(NamedTuple):
    """A rotation that pairs each channel of a head with the one half a head away."""

    cos: Tensor
    signed_sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, frequencies: Tensor, dtype: torch.dtype) -> Self:
        angles = positions[:, None, :, None] * frequencies
        cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def turn(self, x: Tensor) -> Tensor:
        return torch.addcmul(x * self.cos, x.roll(x.shape[-1] // 2, -1), self.signed_sin)


class RMSNorm(nn.Module):
    """Normalises the last dimension; `shape` is that of the learnt gain."""

    def __init__(self, *shape: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.dim() == 1 and lean.is_training(x):
            return lean.Norm.apply(x, self.weight, self.eps)
        if self.weight.dim() == 1 and self.weight.dtype == x.dtype:
            return F.rms_norm(x, x.shape[-1:], self.weight, self.eps)
        return F.rms_norm(x, x.shape[-1:], eps=self.eps) * self.weight


class SwiGLU(nn.Module):
    """A pre-norm residual feed-forward block."""

    def __init__(self, width: int, feed_forward: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.norm = RMSNorm(width, eps=eps)
        self.gate_up = Linear(width, 2 * feed_forward, bias=False)
        self.down = Linear(feed_forward, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        both = self.gate_up(self.norm(x))
        if lean.is_training(both):
            return x + self.down(lean.Gate.apply(both))
        gate, up = both.chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class SelfAttention(nn.Module):
    """A pre-norm residual attention block, with grouped keys."""

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.shape = shape
        self._split = [shape.heads, shape.key_heads, shape.key_heads]
        turned = shape.heads + shape.key_heads
        self.norm = RMSNorm(shape.width, eps=shape.eps)
        self.qkv = Linear(shape.width, (turned + shape.key_heads) * shape.head_width, bias=False)
        self.out = Linear(shape.heads * shape.head_width, shape.width, bias=False)
        self.head_norm = (
            RMSNorm(turned, 1, shape.head_width, eps=shape.eps) if shape.head_norm else None
        )

    def forward(
        self, x: Tensor, rows: torch.Size, layer: int, attend: Attention, rotary: Rotary | None
    ) -> Tensor:
        """`x` is [batch × length, width], and `rows` is [batch, length]."""
        shape = self.shape
        heads = self.qkv(self.norm(x)).view(*rows, -1, shape.head_width).transpose(1, 2)
        if rotary is None and self.head_norm is None:
            query, key, value = heads.split_with_sizes(self._split, 1)
        else:
            turned, value = heads.split_with_sizes(
                [shape.heads + shape.key_heads, shape.key_heads], 1
            )
            turned = turned if self.head_norm is None else self.head_norm(turned)
            turned = turned if rotary is None else rotary.turn(turned)
            query, key = turned.split_with_sizes(self._split[:2], 1)
        mixed = attend(layer, query, key, value)
        return x + self.out(mixed.transpose(1, 2).reshape(x.shape[0], -1))


class Block(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.attention = SelfAttention(shape)
        self.feed_forward = SwiGLU(shape.width, shape.feed_forward, shape.eps)

    def forward(
        self, x: Tensor, rows: torch.Size, layer: int, attend: Attention, rotary: Rotary | None
    ) -> Tensor:
        return self.feed_forward(self.attention(x, rows, layer, attend, rotary))


class Transformer(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = RMSNorm(shape.width, eps=shape.eps)

    def forward(self, x: Tensor, attend: Attention, rotary: Rotary | None = None) -> Tensor:
        """Map [batch, length, width] to the same. `attend` may be packed, cached or plain."""
        rows, x = x.shape[:2], x.flatten(0, 1)
        for layer, block in enumerate(self.blocks):
            x = block(x, rows, layer, attend, rotary)
        return self.norm(x).view(*rows, -1)


def repeated_layers(network: nn.Module) -> list[nn.Module]:
    """The members of the network's largest `ModuleList`, which are its blocks in most designs."""
    lists = [module for module in network.modules() if isinstance(module, nn.ModuleList)]
    return list(max(lists, key=lambda m: sum(p.numel() for p in m.parameters()), default=()))
