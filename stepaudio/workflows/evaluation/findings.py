"""What an evaluation finds out about one system."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchmetrics import Metric
from torchmetrics.text import Perplexity

from stepaudio.audio import Audio
from stepaudio.errors import AudioError, PromptError
from stepaudio.metrics import (
    Bleu,
    CharacterErrorRate,
    ErrorRate,
    Figure,
    FrechetDistance,
    InstructionScore,
    Share,
    Similarity,
)
from stepaudio.metrics.shares import INSTRUCTION_KINDS


class Kind(NamedTuple):
    title: str
    metric: Callable[[], Metric]
    form: str = ".1%"


KINDS = {
    "speech/word_error_rate": Kind("Speech: word error rate", ErrorRate),
    "speech/character_error_rate": Kind("Speech: character error rate", CharacterErrorRate),
    "speech/speaker_similarity": Kind("Speech: speaker similarity", Similarity, ".3f"),
    "sound/caption_similarity": Kind("Sound: caption similarity", Similarity, ".3f"),
    "sound/frechet_distance": Kind("Sound: Fréchet distance", FrechetDistance, ".3f"),
    "generation/unfinished": Kind("Unfinished clips", Share),
    **{f"instructions/{k}": Kind(f"InstructTTSEval: {k}", Share) for k in INSTRUCTION_KINDS},
    "instructions/score": Kind("InstructTTSEval: mean", InstructionScore),
    "recognition/word_error_rate": Kind("Recognition: word error rate", ErrorRate),
    "recognition/character_error_rate": Kind(
        "Recognition: character error rate", CharacterErrorRate
    ),
    "translation/bleu": Kind("Translation: BLEU", Bleu),
    "questions/accuracy": Kind("Questions about audio: exact answers", Share),
    "choices/accuracy": Kind("Multiple choice about audio", Share),
    "text/perplexity": Kind("Text: perplexity", Perplexity, ".2f"),
    "text/accuracy": Kind("Text: multiple choice", Share),
}


class Remark(NamedTuple):
    """A clip that a reader may want to hear. The worst have the highest `badness`."""

    badness: float
    clip: str | Audio
    """A file in the report's folder, or sound that is not kept there yet."""
    asked: str
    found: str


@dataclass
class Findings:
    figures: dict[str, Figure] = field(default_factory=dict)
    remarks: dict[str, list[Remark]] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)
    """For each part that lacks some or all of its items, the first reason."""

    def add(self, name: str, item: Hashable, *arguments: Any) -> float:
        return self.figure(name).add(item, *arguments)

    def figure(self, name: str) -> Figure:
        if name not in self.figures:
            self.figures[name] = Figure(KINDS[name].metric())
        return self.figures[name]

    def add_transcript(
        self, part: str, item: Hashable, heard: str | None, said: str, language: str | None
    ) -> float:
        """Score both error rates, and return that of the words."""
        rate = 0.0
        for name in (f"{part}/character_error_rate", f"{part}/word_error_rate"):
            if heard is None:
                self.figure(name).failed += 1
            else:
                rate = self.add(name, item, [heard], [said], language)
        return rate

    def remark(self, part: str, *remark: Any) -> None:
        self.remarks.setdefault(part, []).append(Remark(*remark))

    @contextmanager
    def unless_refused(self, part: str) -> Iterator[None]:
        """An item that the model cannot take is left out, and the report says why."""
        try:
            yield
        except (PromptError, AudioError) as error:
            self.not_measured.setdefault(part, str(error))
