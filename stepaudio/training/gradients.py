"""Clipping gradients by part, in the same way whether or not they are sharded."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, distributed, nn
from torch.distributed.tensor import DTensor


@torch.no_grad()
def clip_by_part(parts: Iterable[list[nn.Parameter]], limit: float) -> float:
    """Clip each part by itself, so that the predictor's large gradient shrinks no other.

    A gradient of zeros is dropped: whether a part that no batch used has zeros or nothing depends
    on the strategy, and the optimizer would move it. Returns the norm of all, before clipping.
    """
    used = [found for part in parts if (found := [p for p in part if p.grad is not None])]
    if not used:
        return 0.0
    gradients = [[_local(p.grad) for p in part] for part in used]
    squares = torch.stack([_square(gradient) for part in gradients for gradient in part])
    if isinstance(used[0][0], DTensor):
        distributed.all_reduce(squares)
    by_part = [part.tolist() for part in squares.cpu().split([len(part) for part in used])]
    for parameters, local, own in zip(used, gradients, by_part, strict=True):
        if (norm := math.sqrt(sum(own))) > limit:
            torch._foreach_mul_(local, limit / norm)
        for parameter, square in zip(parameters, own, strict=True):
            if square == 0:
                parameter.grad = None
    return math.sqrt(sum(map(sum, by_part)))


def _local(gradient: Tensor | None) -> Tensor:
    assert gradient is not None
    return gradient.to_local() if isinstance(gradient, DTensor) else gradient


def _square(gradient: Tensor) -> Tensor:
    # On a CPU, a dot product is several times as fast as `norm`.
    return gradient.flatten() @ gradient.flatten()
