"""Giving a model its weights, with no more than one tensor in memory twice."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

from stepaudio.model.network import Model


@torch.no_grad()
def load_weights(model: Model, path: Path, narrow: bool) -> None:
    """With `narrow`, the backbone's matrices and those of the predictor's blocks are bfloat16."""
    own = model.state_dict(keep_vars=True)
    with safe_open(path, "pt") as file:
        names = file.keys()
    # A tensor with several names is stored under one of them.
    found = {own[name] for name in names if name in own}
    if wrong := [n for n in names if n not in own] + [n for n in own if own[n] not in found]:
        raise ValueError(f"{wrong[0]} is missing, or is no tensor of this model.")
    large = [model.backbone, *model.blocks()]
    narrowed = {p for part in large for p in part.parameters() if p.ndim == 2 and narrow}
    for name in names:
        # The pages of an open file count as the process's memory.
        with safe_open(path, "pt") as file:
            saved, tensor = file.get_tensor(name), own[name]
            if saved.shape != tensor.shape:
                raise ValueError(f"{name} is {list(saved.shape)}, not {list(tensor.shape)}.")
            tensor.data = saved.to(
                torch.bfloat16 if tensor in narrowed else tensor.dtype, copy=True
            )


def copy_with(model: Model, tensor_for: Callable[[str, Tensor], Tensor]) -> Model:
    """A copy that holds `tensor_for(name, tensor)` in place of each parameter and buffer."""
    given: dict[int, object] = {id(part): part for part in (model.layout, model.profile)}
    given |= {id(buffer): tensor_for(name, buffer) for name, buffer in model.named_buffers()}
    given |= {id(p): nn.Parameter(tensor_for(n, p).detach()) for n, p in model.named_parameters()}
    return deepcopy(model, given)
