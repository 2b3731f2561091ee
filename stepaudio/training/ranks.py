from collections.abc import Callable

from lightning import Trainer

from stepaudio.errors import StepAudioError


def on_first_rank(trainer: Trainer, work: Callable[[], object]) -> None:
    """Do `work` once while the other ranks wait. If it is refused, every rank says so."""
    refusal = None
    if trainer.is_global_zero:
        try:
            work()
        except StepAudioError as error:
            refusal = error
    if refusal := trainer.strategy.broadcast(refusal):
        raise refusal
