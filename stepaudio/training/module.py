"""What `stepaudio fit` asks of a LightningModule."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch import Tensor

from stepaudio.errors import ConfigError, TrainingError
from stepaudio.files import require_version

CHECKPOINT_VERSION = 2


class Training(LightningModule, ABC):
    """One loader item is a whole optimizer step, and a pure function of its number."""

    data_class: ClassVar[type[LightningDataModule]]
    """What a recipe's `data` configures."""
    product: ClassVar[str] = "model"
    """The folder of the run that `export` writes."""
    headlines: ClassVar[dict[str, str]] = {}
    """The logged figures that the progress bar shows, under their labels."""

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write what users load. Every rank calls this."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What a checkpoint's tensors and optimizer states mean, by option name, as JSON."""

    @property
    def phase(self) -> str:
        """What the progress bar calls the step that was just taken."""
        return "Training"

    @property
    def product_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32

    def allow_only_ddp(self) -> None:
        if isinstance(self.trainer.strategy, ModelParallelStrategy):
            raise ConfigError(f"{type(self).__name__} is not sharded. Use --trainer.strategy ddp.")

    def plan_steps(self, steps: int) -> None:
        """Tell the trainer, in `setup`, how many steps the run has."""
        if isinstance(self.trainer.strategy, DDPStrategy):
            # DDP wraps every parameter as trainable, and a stage or a batch uses only some.
            self.trainer.strategy._ddp_kwargs["find_unused_parameters"] = True
        if not 0 <= self.trainer.max_steps < steps:
            self.trainer.fit_loop.epoch_loop.max_steps = steps

    def sum_over_ranks(self, totals: Tensor) -> Tensor:
        return self.trainer.strategy.reduce(totals, reduce_op="sum")

    def gradient_sync(self, wanted: bool) -> Any:
        """A context for a backward pass. Unless it is `wanted`, DDP only accumulates."""
        strategy = self.trainer.strategy
        blocks = isinstance(strategy, DDPStrategy) and not wanted
        return strategy.block_backward_sync() if blocks else nullcontext()  # type: ignore[attr-defined]

    def set_rates(self, rate: float, parts: Mapping[str, float] | None = None) -> None:
        """Give each group `rate`, times its own `gain` and, if given, its part's multiple."""
        for optimizer in self.trainer.optimizers:
            for group in optimizer.param_groups:
                multiple = 1.0 if parts is None else parts.get(group["part"], 0.0)
                group["lr"] = rate * multiple * group.get("gain", 1.0)

    def step_optimizers(self, counted: bool = True) -> None:
        """`counted` advances the trainer's step, which must happen once for each loader item."""
        wrapped = self.optimizers()
        # Lightning counts a step for each optimizer that it wraps, so only one goes through it.
        first = wrapped[0] if isinstance(wrapped, list) else wrapped
        for optimizer in [first] * counted + self.trainer.optimizers[counted:]:
            optimizer.step()
        self.zero_grad()

    def stop_as_not_finite(self) -> TrainingError:
        return TrainingError(
            f"The loss or its gradient is not finite at step {self.global_step}. Lower the "
            "learning rate, and resume from the last checkpoint."
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["stepaudio"] = {"format_version": CHECKPOINT_VERSION, "model": self._identity()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get("stepaudio", {"format_version": 0, "model": {}})
        path = Path(self.trainer.ckpt_path or "")
        require_version(saved["format_version"], CHECKPOINT_VERSION, path)
        changed = [key for key, now in self._identity().items() if saved["model"].get(key) != now]
        if changed:
            raise TrainingError(
                f"The checkpoint was made with another model.{', model.'.join(changed)}. "
                "Resume with the recipe that made it, or start a new run."
            )

    def _identity(self) -> dict[str, str]:
        return {key: json.dumps(value, sort_keys=True) for key, value in self.identity().items()}
