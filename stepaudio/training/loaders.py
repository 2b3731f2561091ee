"""Loaders whose items are whole steps."""

from collections.abc import Callable, Iterator
from typing import Any

from lightning import LightningDataModule, Trainer

from stepaudio.errors import ConfigError, TrainingError


class StepData(LightningDataModule):
    """Makes any step from its number, so that a resume needs only that number.

    A subclass implements `step`, `held_out_step` and a `state_dict` of what decides the steps.
    """

    trainer: Trainer

    def __init__(self, seed: int, accept_changes: bool) -> None:
        super().__init__()
        if not 0 <= seed < 2**32:
            raise ConfigError(f"data.seed is {seed}. Give 0 to {2**32 - 1}.")
        self.seed = seed
        self.accept_changes = accept_changes

    def step(self, number: int) -> Any:
        """This rank's part of an optimizer step."""
        raise NotImplementedError

    def held_out_step(self) -> Any:
        raise NotImplementedError

    def train_dataloader(self) -> "_Loader":
        trainer = self.trainer
        return _Loader(lambda: map(self.step, range(trainer.global_step, trainer.max_steps)))

    def val_dataloader(self) -> "_Loader":
        step = self.held_out_step()
        return _Loader(lambda: iter([step]))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        changed = [name for name, now in self.state_dict().items() if state_dict.get(name) != now]
        if changed and not self.accept_changes:
            raise TrainingError(
                f"The checkpoint was made with another data.{', data.'.join(changed)}. Restore "
                "that, or pass --data.accept_changes true to go on from its step regardless."
            )


class _Loader:
    """With no length, Lightning takes it as one long epoch, and never for several loaders."""

    def __init__(self, items: Callable[[], Iterator[Any]]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Any]:
        return self._items()
