"""Rewards for GRPO. A sample's reward is the product of the chosen factors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from stepaudio.audio import Audio
from stepaudio.errors import ConfigError
from stepaudio.judges import Captioner, Chat, Recogniser, Verdicts, heard_in
from stepaudio.judges.questions import score_in, score_question
from stepaudio.metrics.words import ErrorRate, spelt_alike
from stepaudio.prompt import Prompt
from stepaudio.registry import Component, Spec, build


@dataclass(frozen=True)
class Sample:
    prompt: Prompt
    audio: Audio
    language: str | None = None


class Reward(Component, ABC):
    """One factor. The trainer supplies the `device`."""

    kind = "reward"
    context = ("device",)

    def __init__(self, device: str | torch.device | None = None) -> None:
        self.device = device

    @abstractmethod
    def __call__(self, samples: Sequence[Sample]) -> Sequence[float | None]:
        """From 0 to 1 for each sample; 1 where the factor does not apply, None where it failed."""


class ErrorPenalty(Reward):
    """`exp(-steepness × e)` for the error rate `e` of the script's words, and 0 past `limit`."""

    def __init__(
        self,
        recogniser: Spec = "whisper",
        steepness: float = 3.0,
        limit: float = 0.5,
        device: str | torch.device | None = None,
    ) -> None:
        super().__init__(device)
        if steepness < 0 or limit < 0:
            raise ConfigError("Give the error penalty a `steepness` and a `limit` of 0 or more.")
        self.recogniser = build(Recogniser, recogniser, device=device)
        self.steepness, self.limit = steepness, limit

    def __call__(self, samples: Sequence[Sample]) -> list[float | None]:
        spoken = [sample for sample in samples if spelt_alike(sample.prompt.words)]
        clips, languages = [s.audio for s in spoken], [s.language for s in spoken]
        heard = dict(zip(map(id, spoken), heard_in(self.recogniser, clips, languages), strict=True))
        return [self._factor(s, heard[id(s)]) if id(s) in heard else 1.0 for s in samples]

    def _factor(self, sample: Sample, heard: str | None) -> float | None:
        if heard is None:
            return None
        # Called, a metric gives the value of these texts alone, whatever other ranks do.
        rate = float(ErrorRate()([heard], [sample.prompt.words], sample.language))
        return math.exp(-self.steepness * rate) if rate <= self.limit + 1e-6 else 0.0


class Consistency(Reward):
    """A text `judge`'s score of the `captioner`'s description against the prompt, over 100.

    It is the mean of several `judgements`. If any of them is no score, the sample has none.
    """

    def __init__(
        self,
        captioner: Spec,
        judge: Spec,
        judgements: int = 4,
        device: str | torch.device | None = None,
    ) -> None:
        super().__init__(device)
        if judgements < 1:
            raise ConfigError(f"judgements is {judgements}. Give 1 or more.")
        self.captioner = build(Captioner, captioner, device=device)
        self.judge = build(Chat, judge, device=device)
        self.judgements = judgements

    def __call__(self, samples: Sequence[Sample]) -> list[float | None]:
        captions = self.captioner.caption([sample.audio for sample in samples])
        questions = {
            place: (score_question(str(sample.prompt), caption), None)
            for place, (sample, caption) in enumerate(zip(samples, captions, strict=True))
            if caption and caption.strip()
        }
        totals = dict.fromkeys(questions, 0.0)
        for seed in range(self.judgements):
            answers = self.judge.answer([questions[place] for place in totals], seed)
            scores = zip(totals, map(score_in, answers), strict=True)
            totals = {n: totals[n] + s / self.judgements for n, s in scores if s is not None}
        return [totals.get(place) for place in range(len(samples))]


class Product:
    """Multiplies factors. One that raises, or gives no finite number, leaves the sample None."""

    def __init__(self, factors: Sequence[Reward]) -> None:
        self._factors = factors
        self._verdicts = Verdicts()

    def __call__(self, samples: Sequence[Sample]) -> list[float | None]:
        rewards: list[float | None] = [1.0] * len(samples)
        for factor in self._factors:
            # A reward of 0 is settled, and later judges may be dear.
            open_ones = {place: reward for place, reward in enumerate(rewards) if reward}
            values = self._verdicts(factor, [samples[place] for place in open_ones])
            for (place, reward), value in zip(open_ones.items(), values, strict=True):
                rewards[place] = reward * float(value) if _is_number(value) else None  # type: ignore[arg-type]
        return rewards


def _is_number(value: object) -> bool:
    try:
        return math.isfinite(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
