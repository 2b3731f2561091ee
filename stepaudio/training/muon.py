"""torch's Muon, at full speed on every device."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from stepaudio.devices import has_fast_bfloat16


class Muon(torch.optim.Muon):
    """Takes steps of AdamW's size, and orthogonalises in float32 where bfloat16 is emulated."""

    def __init__(self, groups: list[dict[str, Any]], **options: Any) -> None:
        super().__init__(groups, adjust_lr_fn="match_rms_adamw", **options)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        device = self.param_groups[0]["params"][0].device
        with nullcontext() if has_fast_bfloat16(device) else _Float32ForBfloat16():
            super().step()
        return loss


class _Float32ForBfloat16(TorchFunctionMode):
    # torch has no option for the type of its Newton-Schulz iteration.
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.bfloat16:
            return args[0].to(torch.float32, copy=True)
        return func(*args, **kwargs or {})
