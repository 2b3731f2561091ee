"""Callbacks that each apply one setting of the current stage, before every step.

They hold no state, so a resumed run needs only its step number.
"""

from abc import ABC, abstractmethod
from typing import Any

from lightning import Callback, Trainer

from stepaudio.curriculum import Moment
from stepaudio.errors import ConfigError


class StageCallback(Callback, ABC):
    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        self.apply(pl_module, pl_module.moment)

    @abstractmethod
    def apply(self, module: Any, moment: Moment) -> None: ...


class Freeze(StageCallback):
    """A part without a gradient is skipped by the optimizer, weight decay included."""

    def apply(self, module: Any, moment: Moment) -> None:
        learning = module.learning_in(moment.stage)
        if not learning:
            raise ConfigError(f"The stage {moment.stage.name!r} trains no part of this model.")
        for parameter in module.model.parameters():
            parameter.requires_grad_(parameter in learning)


class Detach(StageCallback):
    def apply(self, module: Any, moment: Moment) -> None:
        module.detach = moment.stage.detach


class ResidualWeight(StageCallback):
    def apply(self, module: Any, moment: Moment) -> None:
        module.residual_weight = moment.residual_weight
        module.log("schedule/lambda", moment.residual_weight, batch_size=1)


class LearningRate(StageCallback):
    def apply(self, module: Any, moment: Moment) -> None:
        module.set_rates(moment.learning_rate, moment.stage.train)
        for part in module.model.parts():
            rate = moment.learning_rate * moment.stage.train.get(part, 0.0)
            module.log(f"learning_rate/{part}", rate, batch_size=1)
