"""Supervised fine-tuning of a model folder: of all its parameters, or through LoRA."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback
from torch import nn
from torch.distributed.tensor import DTensor
from transformers.pytorch_utils import Conv1D

from stepaudio.allocator import release_freed_memory
from stepaudio.errors import ConfigError
from stepaudio.model import Model, load_model, save_model
from stepaudio.training.memory import count
from stepaudio.training.monitors import AudioSamples
from stepaudio.training.pretraining import Pretraining

if TYPE_CHECKING:
    from peft import LoraModel

LARGE = 10**9
"""Past this many parameters, LoRA recomputes: activations would outweigh the frozen weights."""


class Finetuning(Pretraining):
    """Goes on from the model folder `init_from`, on any curriculum.

    Args:
        lora_rank: If above 0, train only adapters of this rank on the blocks of the backbone and
            the predictor. They are merged into the exported weights.
        lora_gain: The adapters' learning rate over their part's.
        reference_width: If set, a stage's rates are for parts of this width. A part twice as wide
            gets half, so that one recipe moves small and large models about equally.
    """

    def __init__(
        self,
        lora_rank: int = 0,
        lora_gain: float = 10.0,
        reference_width: int | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("init_from") is None:
            raise ConfigError("Give --model.init_from MODEL, the model folder to fine-tune.")
        if lora_rank < 0 or lora_gain <= 0:
            raise ConfigError("Give a model.lora_rank of 0 or more, and a lora_gain above 0.")
        super().__init__(**kwargs)
        self.lora_rank = lora_rank
        self.lora_gain = lora_gain
        self.reference_width = reference_width
        # With LoRA, a checkpoint leaves out the frozen weights.
        self.strict_loading = not lora_rank

    def narrows(self, mixed: bool, sharded: bool) -> bool:
        return bool(self.lora_rank) and mixed and not sharded

    def adapt(self, model: Model) -> None:
        if self.lora_rank:
            self._add_lora(model)
            self.recomputes |= count(model.parameters()) > LARGE

    def learning_parts(self) -> dict[str, list[nn.Parameter]]:
        if not self.lora_rank:
            return super().learning_parts()
        adapters = set(self._adapters().values())
        return {
            name: [p for p in part if p in adapters] for name, part in self.model.parts().items()
        }

    def configure_callbacks(self) -> list[Callback]:
        # Samples would need a merged copy of the model, and LoRA is for when memory is short.
        callbacks = super().configure_callbacks()
        return [c for c in callbacks if not (self.lora_rank and isinstance(c, AudioSamples))]

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers = super().configure_optimizers()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["gain"] = self._gain(group["part"]) * group.get("gain", 1.0)
        return optimizers

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.lora_rank:
            checkpoint["state_dict"] = {
                f"model.{name}": checkpoint["state_dict"][f"model.{name}"]
                for name in self._adapters()
            }

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"lora_rank": self.lora_rank}

    def export(self, folder: Path) -> None:
        if not self.lora_rank:
            return super().export(folder)
        adapters = {
            name: (p.full_tensor() if isinstance(p, DTensor) else p).detach().cpu()
            for name, p in self._adapters().items()
        }
        if not self.trainer.is_global_zero:
            return None
        if self._narrow:
            # The update joins the original digits, and there may be room for only one model.
            for parameter in self.model.parameters():
                parameter.data = parameter.new_empty(0)
            release_freed_memory()
        model, _ = load_model(str(self.init_from), trust_code=self.trust_code)
        lora = self._add_lora(model)
        model.load_state_dict(adapters, strict=False)
        lora.merge_and_unload()
        model.profile = self.model.profile
        model.profile.steps = self.global_step
        return save_model(model, self.codec, folder, replace=True)

    def _gain(self, part: str) -> float:
        gain = self.lora_gain if self.lora_rank else 1.0
        if self.reference_width is None:
            return gain
        predictor, width = self.model.predictor, self.model.backbone.width
        if part == "predictor" and predictor is not None:
            # The gains of its norms are as wide as it is.
            gains = (p for block in predictor.blocks() for p in block.parameters() if p.ndim == 1)
            width = len(next(gains, range(width)))
        return gain * self.reference_width / width

    def _add_lora(self, model: Model) -> "LoraModel":
        # peft takes a second to import.
        from peft import LoraConfig, LoraModel
        from peft.tuners.lora import LoraLayer

        inner = {layer for block in model.blocks() for layer in block.modules()}
        layers = {
            n: m
            for n, m in model.named_modules()
            if m in inner and isinstance(m, nn.Linear | Conv1D)
        }
        if not layers:
            raise ConfigError(
                "LoRA finds no linear layer in this model's blocks. Set model.lora_rank to 0."
            )
        config = LoraConfig(
            r=self.lora_rank, lora_alpha=2 * self.lora_rank, target_modules=list(layers)
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")
            lora = LoraModel(model, config, "default")
        for layer in model.modules():
            if isinstance(layer, LoraLayer):
                nn.ModuleList([layer.lora_A, layer.lora_B]).float()
                layer.cast_input_dtype_enabled = False
        return lora

    def _adapters(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.model.named_parameters() if ".lora_" in name}
