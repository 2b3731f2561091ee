"""Errors that users can act on. Each message names the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class StepAudioError(Exception):
    """Base of every error that the command line prints as one line, without a traceback."""


class AudioError(StepAudioError, ValueError):
    """Sound cannot be read, written or used."""


class PromptError(StepAudioError, ValueError):
    """A prompt is malformed, or asks for something that the model never learnt."""


class ConfigError(StepAudioError, ValueError):
    """A recipe, option or component name is wrong."""


class DataError(StepAudioError, ValueError):
    """A corpus is missing, malformed or cannot feed the training run."""


class StorageError(StepAudioError):
    """A stored folder is missing, damaged, too new, in use or in the way."""


class CodecMismatchError(StepAudioError, ValueError):
    """Codes made by one codec were offered to another."""


class JudgeError(StepAudioError):
    """A judge cannot be reached, or gives no verdict."""


class TrainingError(StepAudioError):
    """A run cannot go on."""


class Stopped(TrainingError):
    """A signal ended a run, between two steps."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{error.name} is missing. Install the extra: `pip install '.[{extra}]'`."
        ) from error
