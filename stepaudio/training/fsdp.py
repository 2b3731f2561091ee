"""`trainer.strategy: fsdp2`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.strategies import ModelParallelStrategy, StrategyRegistry
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer

from stepaudio.training.checkpoint_io import SafeCheckpointIO


class FSDP2Strategy(ModelParallelStrategy):
    """Shards weights, gradients and optimizer state over all ranks.

    Lightning's own sharded checkpoints are overwritten in place, hold a pickle, and load only
    under the same strategy and frozen parts. These go through `SafeCheckpointIO` instead.
    """

    strategy_name = "fsdp2"

    @property
    def mesh(self) -> DeviceMesh:
        return self.device_mesh["data_parallel"]

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    def setup_environment(self) -> None:
        self._data_parallel_size = self.num_nodes * self.num_processes
        self._tensor_parallel_size = 1
        super().setup_environment()

    def setup(self, trainer: Trainer) -> None:
        self.checkpoint_io = SafeCheckpointIO(self.mesh)
        super().setup(trainer)

    def lightning_module_state_dict(self) -> dict[str, Any]:
        assert self.model is not None
        # As the parameters themselves, tied weights are seen to be one.
        return self.model.state_dict(keep_vars=True)

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        return optimizer.state_dict()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: str | Path, storage_options: Any = None
    ) -> None:
        self.checkpoint_io.save_checkpoint(checkpoint, filepath)

    def load_checkpoint(
        self, checkpoint_path: str | Path, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return self.checkpoint_io.load_checkpoint(checkpoint_path)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        assert self.model is not None
        own, saved = self.model.state_dict(), checkpoint["state_dict"]
        self.model.load_state_dict({name: _like(own[name], saved[name]) for name in saved}, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            own = [p for group in optimizer.param_groups for p in group["params"]]
            state = {
                number: {name: _like(own[number], value) for name, value in values.items()}
                for number, values in saved["state"].items()
            }
            optimizer.load_state_dict(saved | {"state": state})


def _like(own: Tensor, saved: Tensor) -> Tensor:
    """Shard a tensor of an unsharded run's checkpoint."""
    if isinstance(own, DTensor) and not isinstance(saved, DTensor) and saved.shape == own.shape:
        return distribute_tensor(saved, own.device_mesh, own.placements, src_data_rank=None)
    return saved


StrategyRegistry.register(FSDP2Strategy.strategy_name, FSDP2Strategy, "FSDP2 over all ranks")
