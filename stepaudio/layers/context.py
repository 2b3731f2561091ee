"""Context parallelism, in the manner of DeepSpeed-Ulysses (arXiv 2309.14509)."""

from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed import ProcessGroup
from torch.nn import functional as F

from stepaudio.layers.attention import PLAIN, Attention, Scoring

HEADS, POSITIONS = 1, 2


class SplitAttention:
    """Attention over a row of which each rank of `group` holds one equal stretch.

    The ranks trade their stretch of every head for the whole row of some heads, `attend`, and
    trade back. It is exact, and packing and windows work as they do on one device.
    """

    def __init__(self, attend: Attention, group: ProcessGroup) -> None:
        self._attend = attend
        self._group = group

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring = PLAIN
    ) -> Tensor:
        heads, ranks = query.shape[HEADS], self._group.size()
        if key.shape[HEADS] % ranks:
            # Groups of heads would straddle ranks: give each head its keys, and add empty heads.
            query, key, value = (
                F.pad(
                    x.repeat_interleave(heads // x.shape[HEADS], HEADS),
                    (0,) * 5 + (-heads % ranks,),
                )
                for x in (query, key, value)
            )
        query, key, value = (self._trade(x, HEADS, POSITIONS) for x in (query, key, value))
        mixed = self._attend(layer, query, key, value, scoring)
        return self._trade(mixed, POSITIONS, HEADS)[:, :heads]

    def _trade(self, x: Tensor, split: int, join: int) -> Tensor:
        received = _AllToAll.apply(torch.stack(x.chunk(self._group.size(), split)), self._group)
        return torch.cat(received.unbind(), join)


class _AllToAll(torch.autograd.Function):
    """Sends entry `i` to rank `i`. The exchange is its own transpose."""

    @staticmethod
    def forward(ctx: Any, sent: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group, sent = group, sent.contiguous()
        received = torch.empty_like(sent)
        distributed.all_to_all_single(received, sent, group=group)
        return received

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _AllToAll.apply(gradient, ctx.group), None
