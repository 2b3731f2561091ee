"""What judges can do. One class may be several of these. None stands for a failed verdict."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from stepaudio.audio import Audio
from stepaudio.errors import JudgeError
from stepaudio.registry import Component

ItemT = TypeVar("ItemT")
VerdictT = TypeVar("VerdictT")

log = logging.getLogger(__name__)


class Judge(Component):
    kind = "judge"
    context = ("device",)

    def __init__(self, device: str | torch.device | None = None) -> None:
        """The caller supplies the `device`, which a judge is free to ignore."""


class Recogniser(Judge, ABC):
    @abstractmethod
    def transcribe(
        self, clips: Sequence[Audio], language: str | None = None
    ) -> Sequence[str | None]:
        """The words of each clip. `language` is a code such as `en` or `en-GB`."""


class Captioner(Judge, ABC):
    @abstractmethod
    def caption(self, clips: Sequence[Audio]) -> Sequence[str | None]:
        """A description of each clip's voices, manner and sounds."""


class Chat(Judge, ABC):
    hears: bool = False
    """Whether a question may come with a clip."""

    @abstractmethod
    def answer(
        self, questions: Sequence[tuple[str, Audio | None]], seed: int = 0
    ) -> Sequence[str | None]:
        """A short, sampled answer to each question. Another `seed` gives another opinion."""


class Embedder(Judge, ABC):
    @abstractmethod
    def embed(self, clip: Audio) -> Tensor:
        """A vector whose direction is shared by clips that are alike."""


class TextEmbedder(Embedder):
    @abstractmethod
    def embed_text(self, text: str) -> Tensor:
        """A vector in the same space as the clips'."""


class Verdicts:
    """Asks judges, so that an item on which one fails spoils no other."""

    def __init__(self) -> None:
        self._told: set[type[Exception]] = set()

    def __call__(
        self, ask: Callable[[Sequence[ItemT]], Sequence[VerdictT | None]], items: Sequence[ItemT]
    ) -> list[VerdictT | None]:
        if not items:
            return []
        try:
            verdicts = list(ask(items))
            if len(verdicts) != len(items):
                raise JudgeError(f"{len(verdicts)} verdicts came for {len(items)} items.")
            return verdicts
        except Exception as error:
            if type(error) not in self._told:
                self._told.add(type(error))
                log.warning("A judge failed, and its items are left out: %r", error)
        return [self(ask, [item])[0] for item in items] if len(items) > 1 else [None]


def heard_in(
    recogniser: Recogniser, clips: Sequence[Audio], languages: Sequence[str | None]
) -> list[str | None]:
    """Transcribe clips that each have their own language."""
    heard: dict[int, str | None] = {}
    for language in dict.fromkeys(languages):
        places = [place for place, own in enumerate(languages) if own == language]
        texts = recogniser.transcribe([clips[place] for place in places], language)
        heard |= zip(places, texts, strict=True)
    return [heard[place] for place in range(len(clips))]
