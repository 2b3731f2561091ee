"""A run's folder: one writer at a time, a checkpoint that is always whole, and the model."""

import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from stepaudio.errors import Stopped
from stepaudio.files import atomic, require_vacant, sole_writer
from stepaudio.training.ranks import on_first_rank

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]


def last_checkpoint(run: str | Path) -> Path:
    return Path(run) / "checkpoints" / "last.ckpt"


class RunFolder(Callback):
    """Writes `checkpoints/last.ckpt` as the run goes, and the module's product when it ends.

    SIGTERM or SIGUSR1, sent to any rank, ends the run with a checkpoint after the current step.

    Args:
        minutes: The time between checkpoints; None writes none.
        resuming: Whether the folder's checkpoint and product are this run's own to replace.
        recipe: The settings of the run, to keep as `logs/recipe.yaml`.
    """

    def __init__(
        self, minutes: float | None = 5.0, resuming: bool = False, recipe: str | None = None
    ) -> None:
        self.minutes = minutes
        self.resuming = resuming
        self.recipe = recipe
        self._held = ExitStack()
        self._signalled = False

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self.folder = Path(trainer.default_root_dir)
        on_first_rank(trainer, lambda: self._claim(pl_module.product))

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._saved_at = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            # Lightning's handlers talk to other ranks, or save, in the middle of a step. It puts
            # the process's own back when the run ends.
            for number in STOP_SIGNALS:
                signal.signal(number, self._note_signal)
        if self.recipe is not None and trainer.is_global_zero:
            with atomic(self.folder / "logs" / "recipe.yaml") as draft:
                draft.write_text(self.recipe, "utf-8")

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        late = time.monotonic() - self._saved_at >= 60 * (self.minutes or 0)
        votes = torch.tensor([late, self._signalled], dtype=torch.int, device=pl_module.device)
        due, stop = trainer.strategy.reduce(votes, reduce_op="sum").tolist()
        if due or stop:
            self._save(trainer)
        if stop:
            fix = "" if self.minutes is None else " Resume with --ckpt_path last."
            raise Stopped(f"A signal stopped the run after step {trainer.global_step}.{fix}")

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.export(self.folder / pl_module.product)

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self._held.close()

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._held.close()

    def _claim(self, product: str) -> None:
        if not self.resuming:
            fix = "Resume with --ckpt_path last, or choose another --trainer.default_root_dir."
            require_vacant(last_checkpoint(self.folder), fix)
            require_vacant(self.folder / product, fix)
        busy = f"Another run is writing to {self.folder}. Wait, or choose another folder."
        self._held.enter_context(sole_writer(self.folder / ".lock", busy))

    def _note_signal(self, *_: Any) -> None:
        self._signalled = True

    def _save(self, trainer: Trainer) -> None:
        if self.minutes is not None:
            trainer.save_checkpoint(last_checkpoint(self.folder), weights_only=False)
            self._saved_at = time.monotonic()
