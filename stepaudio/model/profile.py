from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stepaudio.errors import PromptError
from stepaudio.layers import Sampling

MOST_NOTED, FEWEST_REPEATS, LONGEST_NOTED = 10, 10, 80


@dataclass
class Profile:
    """What a model was taught, and how it is best used. A length of 0 is not known."""

    skills: list[str] | None = None
    """What its tasks teach, such as `speech` or `recognition`; None if that is not known."""
    speakers: list[str] = field(default_factory=list)
    """The names that a prompt may call without describing them."""
    phrases: list[str] = field(default_factory=list)
    """Short texts that recur in its training data. So do the `voices` and `sounds` below."""
    voices: list[str] = field(default_factory=list)
    sounds: list[str] = field(default_factory=list)
    sampling: Sampling = field(default_factory=Sampling)
    guidance: float = 1.0
    """The weight of classifier-free guidance where `generate` or `stream` is given none."""
    reference_frames: int = 0
    """The longest reference clip of its training."""
    window_frames: int = 0
    """The length of the excerpts from which it learnt to play on."""
    passage_bytes: int = 0
    """The UTF-8 size of the longer texts that it learnt to say."""
    steps: int = 0
    planned_steps: int = 0

    def learn(self, skills: Iterable[str]) -> None:
        if self.skills is not None:
            self.skills = sorted({*self.skills, *skills})

    def meet(self, speakers: Iterable[str]) -> None:
        self.speakers = sorted({*self.speakers, *speakers})

    def note(
        self, kind: Literal["phrases", "voices", "sounds"], seen: Iterable[str | None]
    ) -> None:
        """Keep the commonest short texts among those `seen`. A rare one might be private."""
        known: list[str] = getattr(self, kind)
        for text, count in Counter(filter(None, seen)).most_common(MOST_NOTED):
            if count >= FEWEST_REPEATS and len(text) <= LONGEST_NOTED and text not in known:
                known.append(text)
        del known[MOST_NOTED:]

    def can(self, skill: str) -> bool:
        return self.skills is None or skill in self.skills

    def require(self, skill: str) -> None:
        if not self.can(skill):
            taught = ", ".join(self.skills or ["text"])
            raise PromptError(
                f"This model was never trained for {skill}, only for {taught}. "
                "Train it on a task that teaches that, or use another model."
            )
