"""CPU forms of our layers, for the few rows that decoding computes at a time.

They are plain callables: at this size, calling a module costs as much as a small operation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stepaudio.devices import has_fast_bfloat16
from stepaudio.layers import Linear, RMSNorm, SwiGLU, Transformer
from stepaudio.layers.linear import FrozenProduct
from stepaudio.layers.transformer import Block, SelfAttention

INT8_ROWS = 6
"""Up to this many rows, a product is bound by reading its weights. Past it, by arithmetic."""
INT8_STRIDE = 16
"""The int8 kernel reads this many inputs at a time, and does not check for a remainder."""
CACHE_LINE = 64


def use_cpu_kernels(module: nn.Module, dtype: torch.dtype, int8: bool) -> None:
    """Make `module` and all within it call the CPU forms of their layers."""
    _swap_layers(module, dtype, int8)
    kernels = [part.kernel for part in module.modules() if isinstance(part, _Calls)]
    products = [kernel for kernel in kernels if isinstance(kernel, Int8Product)]
    # numpy asks Linux for huge pages under one large array, and weights then stream in faster.
    sizes = [product.steps.numel() for product in products]
    arena = torch.from_numpy(np.empty(sum(sizes) + CACHE_LINE, np.int8))
    arena = arena[-arena.data_ptr() % CACHE_LINE :][: sum(sizes)]
    for product, place in zip(products, arena.split(sizes), strict=False):
        product.steps = place.view_as(product.steps).copy_(product.steps)


def _swap_layers(module: nn.Module, dtype: torch.dtype, int8: bool) -> None:
    for name, child in list(module.named_children()):
        kernel: Callable[..., Tensor]
        if isinstance(child, RMSNorm):
            kernel = LeanNorm(child, dtype)
        elif isinstance(child, Linear):
            quantise = int8 and child.in_features % INT8_STRIDE == 0
            kernel = (
                Int8Product(child) if quantise else FrozenProduct(child.weight, child.bias, dtype)
            )
        else:
            _swap_layers(child, dtype, int8)
            if type(child) in (SelfAttention, SwiGLU, Block, Transformer):
                vars(module)[name] = child.forward
            continue
        # The wrapper serves containers, and the attribute everyone else.
        setattr(module, name, _Calls(kernel))
        vars(module)[name] = kernel


class _Calls(nn.Module):
    def __init__(self, kernel: Callable[..., Tensor]) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, *inputs: Any) -> Tensor:
        return self.kernel(*inputs)


class Int8Product:
    """Weights in int8, with a scale for each output. Activations stay in bfloat16.

    An LLM's activations have outliers that int8 cannot hold beside their neighbours, so many
    rows at once use a copy of the weights in floating point.
    """

    def __init__(self, linear: Linear) -> None:
        weight = linear.weight.detach().float()
        self.scales = (weight.abs().amax(1) / 127).clamp(min=1e-12).bfloat16()
        self.steps = (weight / self.scales[:, None]).round_().clamp_(-127, 127).to(torch.int8)
        self.bias = None if linear.bias is None else linear.bias.detach().bfloat16()
        self.is_native = has_fast_bfloat16(weight.device)
        dtype = torch.bfloat16 if self.is_native else torch.float32
        self.wide = FrozenProduct(linear.weight, linear.bias, dtype)

    def __call__(self, x: Tensor) -> Tensor:
        shape = x.shape
        if len(shape) != 2:
            return self(x.flatten(0, -2)).view(*shape[:-1], -1)
        if shape[0] > INT8_ROWS:
            return self.wide(x) if self.is_native else self.wide(x.float()).bfloat16()
        y = torch._weight_int8pack_mm(x.contiguous(), self.steps, self.scales)
        return y if self.bias is None else y.add_(self.bias)


class LeanNorm:
    """`RMSNorm` in four operations, where torch's own takes ten on a CPU."""

    def __init__(self, norm: RMSNorm, dtype: torch.dtype) -> None:
        width = norm.weight.shape[-1]
        self.gain = (norm.weight.detach() * width**0.5).to(dtype)
        self.floor = torch.tensor((norm.eps * width) ** 0.5, dtype=dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return x.div(torch.linalg.vector_norm(x, 2, -1, True).hypot_(self.floor)).mul_(self.gain)
