"""`stepaudio fit`: a run in its own folder, with a resume that cannot start afresh."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from stepaudio.devices import flushing_denormals
from stepaudio.errors import StorageError
from stepaudio.training.checkpoint_io import SafeCheckpointIO
from stepaudio.training.monitors import Progress
from stepaudio.training.run_folder import RunFolder, last_checkpoint
from stepaudio.workflows.recipe_cli import RecipeCLI


def fit(arguments: Sequence[str]) -> Trainer:
    """Train as `stepaudio fit ARGUMENTS` does, and return the trainer."""
    with warnings.catch_warnings(), flushing_denormals():
        warnings.filterwarnings("ignore", ".*LeafSpec", module="lightning")
        # Every logged figure is already summed over the ranks.
        warnings.filterwarnings("ignore", ".*sync_dist=True")
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        warnings.filterwarnings("ignore", r".*module\(s\) in eval mode")
        cli = _FitCLI("fit", arguments)
        cli.trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=cli.checkpoint)
    return cli.trainer


class _FitCLI(RecipeCLI):
    def before_instantiate_classes(self) -> None:
        run, given = self.config.trainer.default_root_dir, self.config.ckpt_path
        self.checkpoint = last_checkpoint(run) if given == "last" else given
        if self.checkpoint is not None and not Path(self.checkpoint).is_file():
            raise StorageError(
                f"There is no checkpoint at {self.checkpoint}. Check --trainer.default_root_dir, "
                "or leave --ckpt_path out to start a new run."
            )
        super().before_instantiate_classes()

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init.trainer
        run = Path(given.default_root_dir)
        minutes = None if given.enable_checkpointing is False else self.config.checkpoint_minutes
        own = self.checkpoint is not None and (
            Path(self.checkpoint).resolve().parent == last_checkpoint(run).parent.resolve()
        )
        recipe = self.parser.dump(self.config, skip_default=True)
        callbacks: list[Callback] = [RunFolder(minutes, own, recipe)]
        if given.enable_progress_bar is not False:
            callbacks.append(Progress())
        given.callbacks = [*callbacks, *_listed(given.callbacks)]
        given.plugins = [SafeCheckpointIO(), *_listed(given.plugins)]
        if given.logger in (None, True):
            given.logger = TensorBoardLogger(run, "logs", version="", default_hp_metric=False)
        return super().instantiate_trainer(enable_checkpointing=False, **kwargs)


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]
