"""The model as it trains. Sharding, recomputation and compilation are applied from outside it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint

from stepaudio.model import Model
from stepaudio.model.weights import copy_with


class Runner(nn.Module):
    """Calls functions of a model. Under FSDP2 it is the root, which gathers weights around them."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self._outer: list[tuple[nn.Module, str]] = []
        # Outside the module tree: an untouched copy, for `plain` to fill.
        self.__dict__["_skeleton"] = copy_with(model, lambda _, tensor: tensor.to("meta"))

    def forward(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Return the loss `function(model, *arguments)`, in a form that every rank can join."""
        loss = function(self.model, *arguments)
        if not torch.is_grad_enabled():
            return loss
        # FSDP2 needs the same gradients on every rank, and DDP at least one.
        touched = [getattr(module, name) for module, name in self._outer]
        touched = touched or ([] if loss.requires_grad else list(self.model.parameters()))
        return loss + sum(0 * p.flatten()[0] for p in touched if p.requires_grad)

    def recompute_blocks(self) -> None:
        for block in self.model.blocks():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def compile_blocks(self) -> None:
        """Equal blocks share their compiled code, so this takes no longer for a deeper model."""
        for block in self.model.blocks():
            block.compile(dynamic=True)

    def shard(self, mesh: DeviceMesh, dtype: torch.dtype) -> None:
        """Each backbone block is gathered by itself, and all else at once.

        A batch of text skips the predictor, so a unit of its own would leave other ranks waiting.
        """
        blocks = self.model.backbone.blocks() if self.model.backbone.takes_attention else []
        policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
        for block in blocks:
            fully_shard(block, mesh=mesh, mp_policy=policy)
        inner = {module for block in blocks for module in block.modules()}
        self._outer = [
            (module, name)
            for module in self.model.modules()
            if module not in inner
            for name, _ in module.named_parameters(recurse=False)
        ]
        fully_shard(self, mesh=mesh)

    def rest(self) -> None:
        """Call this after passes with no backward one, which leave the root gathered."""
        if isinstance(self, FSDPModule):
            self.reshard()

    @torch.no_grad()
    def plain(self, keep: bool = True) -> Model:
        """An ordinary model with the current weights. Every rank must call this.

        It shares unsharded tensors, and gathers sharded ones to the CPU of the ranks that `keep`.
        """

        def current(name: str, shape: Tensor) -> Tensor:
            if not isinstance(shape, nn.Parameter):
                buffer = self.model.get_buffer(name)
                return buffer.cpu() if isinstance(self, FSDPModule) else buffer
            weight = self.model.get_parameter(name)
            if isinstance(weight, DTensor):
                return weight.full_tensor().to("cpu" if keep else "meta", copy=True)
            return weight

        return copy_with(self.__dict__["_skeleton"], current)
