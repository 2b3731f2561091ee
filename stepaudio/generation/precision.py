"""Making the copy of a model that decoding runs: folded, cast, and on the fastest kernels."""

from typing import Literal, get_args

import torch
from torch import nn

from stepaudio.allocator import release_freed_memory
from stepaudio.devices import has_fast_bfloat16
from stepaudio.errors import ConfigError
from stepaudio.generation.kernels import use_cpu_kernels
from stepaudio.model import Model
from stepaudio.model.weights import copy_with

Precision = Literal["auto", "float32", "bfloat16", "int8"]


def choose_precision(precision: str, device: torch.device) -> Precision:
    """Resolve `auto` to the fastest setting that keeps quality on `device`."""
    if precision not in get_args(Precision):
        raise ConfigError(f"precision is {precision!r}. Use {', '.join(get_args(Precision))}.")
    if precision == "int8" and device.type != "cpu":
        raise ConfigError(f"int8 runs on the CPU only. On {device.type}, use auto or bfloat16.")
    if precision != "auto":
        return precision  # type: ignore[return-value]
    if not has_fast_bfloat16(device):
        return "float32"
    return "int8" if device.type == "cpu" else "bfloat16"


@torch.no_grad()
def for_decoding(
    model: Model, precision: str = "auto", device: torch.device | None = None
) -> Model:
    """Return a copy that can only decode. `model` is left as it is."""
    # The copy starts out sharing every tensor's storage, and never writes to one.
    return into_decoder(copy_with(model, lambda _, tensor: tensor), precision, device)


@torch.no_grad()
def into_decoder(
    decoder: Model, precision: str = "auto", device: torch.device | None = None
) -> Model:
    """`for_decoding` in place. A module's own `for_decoding` method may offer a leaner equal."""
    device = device or decoder.device
    precision = choose_precision(precision, device)
    dtype = torch.float32 if precision == "float32" else torch.bfloat16
    _make_lean(decoder)
    release_freed_memory()
    if device.type == "cpu":
        use_cpu_kernels(decoder.cpu(), dtype, int8=precision == "int8")
    # Buffers keep their type: rotary frequencies need all their digits.
    for parameter in decoder.parameters():
        parameter.data = parameter.data.to(dtype)
    release_freed_memory()
    return decoder.to(device).eval().requires_grad_(False)


def _make_lean(module: nn.Module) -> None:
    for name, child in module.named_children():
        lean = child.for_decoding() if hasattr(child, "for_decoding") else child  # type: ignore[operator]
        _make_lean(lean)
        setattr(module, name, lean)
