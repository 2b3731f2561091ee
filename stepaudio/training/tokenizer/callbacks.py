from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from stepaudio.training.tokenizer.data import Excerpts

CLIPS_LOGGED = 4


class DecoderOnly(Callback):
    """From the share `start` of the run on, the codes and the fingerprint stay as they are."""

    def __init__(self, start: float) -> None:
        self.start = start

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        pl_module.decoder_only = trainer.global_step >= self.start * pl_module.steps


class Reconstructions(Callback):
    """Logs a few held-out excerpts, and what the codec makes of them."""

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Excerpts, *_: Any
    ) -> None:
        for board in trainer.loggers:
            if isinstance(board, TensorBoardLogger):
                for name, clips in (("original", batch.waveform), ("reconstructed", outputs)):
                    sound = clips[:CLIPS_LOGGED].flatten().clamp(-1, 1)
                    board.experiment.add_audio(
                        name, sound, trainer.global_step, pl_module.codec.sample_rate
                    )
