"""Cross-entropy in float32, with no float32 copy of the logits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from stepaudio.layers.lean import product_dtype

# On a CPU, a block of this many logits stays in the cache. Accelerators prefer few launches.
BLOCK = {"cpu": 2**18}
LARGE_BLOCK = 2**26
LOGITS_AT_ONCE = 2**26
"""Past this many, logits are made again in the backward pass rather than kept."""
NARROWEST_BLOCK = 512


class Product(NamedTuple):
    """The logits `states @ weight.T`, which need never exist all at once."""

    states: Tensor
    weight: Tensor


def cross_entropy(targets: Tensor, *parts: Tensor | Product) -> Tensor:
    """The loss of each of [rows] targets, under one softmax over `parts` [rows, any] joined."""
    normalisers, picks, offset = [], [], 0
    for logits in parts:
        size = len(logits.weight) if isinstance(logits, Product) else logits.shape[1]
        inside = (targets >= offset) & (targets < offset + size)
        index = (targets - offset) * inside
        if isinstance(logits, Product):
            normaliser, pick = _OfProduct.apply(*logits, index)
        else:
            normaliser, pick = _NormaliserAndPick.apply(logits, index)
        normalisers.append(normaliser)
        picks.append(pick * inside)
        offset += size
    return torch.stack(normalisers).logsumexp(0) - torch.stack(picks).sum(0)


class _NormaliserAndPick(torch.autograd.Function):
    """Each row's log-sum-exp and its logit at `index`."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        ctx.rows = max(BLOCK.get(logits.device.type, LARGE_BLOCK) // logits.shape[1], 1)
        normaliser = torch.cat([block.float().logsumexp(1) for block in logits.split(ctx.rows)])
        ctx.save_for_backward(logits, index)
        return normaliser, logits.gather(1, index[:, None])[:, 0].float()

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor, None]:
        logits, index = ctx.saved_tensors
        gradient = torch.empty_like(logits)
        columns = (logits, gradient, *(x[:, None] for x in (index, *weights)))
        blocks = zip(*(column.split(ctx.rows) for column in columns), strict=True)
        for block, out, at, of_normaliser, of_pick in blocks:
            shares = block.softmax(1, dtype=torch.float32).mul_(of_normaliser)
            out.copy_(shares.scatter_add_(1, at, of_pick))
        return gradient, None


class _OfProduct(torch.autograd.Function):
    """The same, over blocks of the vocabulary, so each row of the gradient is written once."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        states = states.to(product_dtype(states))
        block_size = BLOCK.get(states.device.type, LARGE_BLOCK)
        ctx.columns = max(block_size // max(len(states), 1), NARROWEST_BLOCK)
        keep = any(ctx.needs_input_grad) and len(states) * len(weight) <= LOGITS_AT_ONCE
        ctx.kept = []
        normalisers, pick = [], states.new_zeros(len(states), dtype=torch.float32)
        for number, block in enumerate(weight.split(ctx.columns)):
            logits = states @ block.to(states.dtype).T
            at, inside = _within(index - number * ctx.columns, len(block))
            normalisers.append(logits.float().logsumexp(1))
            pick += (logits.gather(1, at) * inside)[:, 0]
            ctx.kept.append(logits if keep else None)
        normaliser = torch.stack(normalisers).logsumexp(0)
        ctx.save_for_backward(states, weight, index, normaliser)
        return normaliser, pick

    @staticmethod
    def backward(ctx: Any, of_normaliser: Tensor, of_pick: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, index, normaliser = ctx.saved_tensors
        of_states = torch.zeros_like(states, dtype=torch.float32)
        of_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for number, start in enumerate(range(0, len(weight), ctx.columns)):
            block = weight[start : start + ctx.columns].to(states.dtype)
            logits, ctx.kept[number] = ctx.kept[number], None
            logits = states @ block.T if logits is None else logits
            shares = logits.float().sub_(normaliser[:, None]).exp_().mul_(of_normaliser[:, None])
            at, inside = _within(index - start, len(block))
            gradient = shares.scatter_add_(1, at, of_pick[:, None] * inside).to(states.dtype)
            of_states += gradient @ block
            if of_weight is not None:
                of_weight[start : start + ctx.columns] = gradient.T @ states
        return of_states, of_weight, None


def _within(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    at = index[:, None].clamp(0, size - 1)
    return at, at == index[:, None]
