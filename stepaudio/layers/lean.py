"""Operations that keep less for the backward pass, and move less memory, than torch's own."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

SHORT = 256


def is_training(x: Tensor) -> bool:
    """Whether these forms pay. A compiler finds its own."""
    return x.requires_grad and not torch.compiler.is_compiling()


def product_dtype(x: Tensor) -> torch.dtype:
    """The type in which a matrix product would read `x`."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


class Gate(torch.autograd.Function):
    """`silu(gate) * up`, for the two halves of the last dimension."""

    @staticmethod
    def forward(ctx: Any, both: Tensor) -> Tensor:
        ctx.save_for_backward(both)
        gate, up = both.chunk(2, -1)
        return F.silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> Tensor:
        (both,) = ctx.saved_tensors
        gradient = torch.empty_like(both)
        (gate, up), (of_gate, of_up) = both.chunk(2, -1), gradient.chunk(2, -1)
        torch.mul(pull, up, out=of_gate)
        torch.ops.aten.silu_backward(of_gate, gate, grad_input=of_gate)
        torch.ops.aten.silu(gate, out=of_up).mul_(pull)
        return gradient


class Norm(torch.autograd.Function):
    """RMS normalisation in float32, returned in the type that the next product reads."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        length = torch.linalg.vector_norm(x, 2, -1, True, dtype=torch.float32)
        scale = (length.square() / x.shape[-1] + eps).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight).to(product_dtype(x))

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, scale = ctx.saved_tensors
        with torch.autocast(x.device.type, enabled=False):
            unit, pull, weight = x * scale, pull.float(), weight.float()
            both = pull * unit
            along = (both @ weight)[..., None] / x.shape[-1]
            of_x = unit.mul_(-along).addcmul_(pull, weight).mul_(scale)
            return of_x, both.flatten(0, -2).sum(0), None


class CpuAttention(torch.autograd.Function):
    """Causal attention that keeps bfloat16 but computes in float32, which is faster."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        mixed, normaliser = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            query.float(), key.float(), value.float(), is_causal=True, scale=scale
        )
        mixed, ctx.scale = mixed.to(value.dtype), scale
        ctx.save_for_backward(query, key, value, mixed, normaliser)
        return mixed

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        wide = (x.float() for x in (pull, *ctx.saved_tensors))
        backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        return *backward(*wide, 0.0, True, scale=ctx.scale), None


class ShortAttention(torch.autograd.Function):
    """The same as plain products, which on a CPU are faster still for up to `SHORT` positions.

    Only the scores are made in float32: in bfloat16, an LLM's large ones would blur.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        batch, heads, length, width = query.shape
        ctx.shapes, ctx.scale = (query.shape, key.shape, value.shape), scale or width**-0.5
        # As rows of one matrix, the heads of a group share their keys.
        groups = batch * key.shape[1]
        query, key, value = (x.reshape(groups, -1, x.shape[-1]) for x in (query, key, value))
        mask = torch.full((length, length), -torch.inf).triu(1).repeat(query.shape[1] // length, 1)
        with torch.autocast("cpu", enabled=False):
            scores = torch.baddbmm(mask, query.float(), key.float().mT, alpha=ctx.scale)
            shares = scores.softmax(-1).to(value.dtype)
            ctx.save_for_backward(query, key, value, shares)
            return (shares @ value).view(batch, heads, length, -1)

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, shares = ctx.saved_tensors
        pull = pull.reshape(*shares.shape[:2], -1)
        with torch.autocast("cpu", enabled=False):
            of_scores = torch._softmax_backward_data(pull @ value.mT, shares, -1, shares.dtype)
            of_scores *= ctx.scale
            found = (of_scores @ key, of_scores.mT @ query, shares.mT @ pull)
        return *(x.view(shape) for x, shape in zip(found, ctx.shapes, strict=True)), None
