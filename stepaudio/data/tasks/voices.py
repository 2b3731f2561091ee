"""Tasks that say or sing a record's text in one voice."""

import re

import numpy as np
from numpy.random import Generator

from stepaudio.data.corpus import Corpus, is_name
from stepaudio.data.manifest import Record
from stepaudio.data.tasks.base import Performance, SpeakingTask
from stepaudio.layouts import Reference
from stepaudio.model import Profile
from stepaudio.prompt import Event, Prompt, Role, Speaker, Style, Words

SUNG = re.compile(r"\b(sing(s|ing)?|sung|song)\b", re.IGNORECASE)


def spoken(record: Record) -> tuple[Event, ...]:
    words = Words(record.text or "")
    return (Style(record.style), words) if record.style else (words,)


class Speech(SpeakingTask):
    """Say a text in a voice that is named, described or left open.

    Args:
        described: How often a speaker who has both a name and a `voice` is described instead.
        anonymous: How often the prompt says nothing of the speaker.
    """

    needs = "records with `text`"
    is_name = staticmethod(is_name)

    def __init__(
        self, described: float = 0.2, anonymous: float = 0.1, drop_prompt: float = 0.0
    ) -> None:
        super().__init__(drop_prompt)
        self.described = described
        self.anonymous = anonymous

    def select(self, corpus: Corpus) -> np.ndarray:
        return corpus.has("text")

    def perform(self, corpus: Corpus, index: int, random: Generator) -> Performance:
        record, chance = corpus.record(index), random.random()
        name = record.speaker if record.speaker and self.is_name(record.speaker) else None
        script = spoken(record)
        roles: tuple[Role, ...] = ()
        if chance >= self.anonymous:
            if record.voice and (not name or chance < self.anonymous + self.described):
                roles = (Role(None, record.voice),)
            elif name:
                script = (Speaker(name), *script)
        return Performance(Prompt(script, roles, record.caption), corpus.codes(index))

    def describe(self, profile: Profile, corpus: Corpus) -> None:
        super().describe(profile, corpus)
        usable = corpus.only(self.select(corpus))
        profile.meet(usable.speaker_names(self.is_name))
        records = usable.sample()
        profile.note("phrases", (record.text for record in records))
        profile.note("voices", (record.voice for record in records if self.described))


class NamedSpeech(Speech):
    """Speech in which every `speaker` is a name to call, even one such as `0` or `p225`."""

    @staticmethod
    def is_name(speaker: str) -> bool:
        return True


class Ambience(Speech):
    """Speech within a scene, which the record's `caption` gives as DIRECTOR."""

    needs = "records with `text` and a `caption`"

    def select(self, corpus: Corpus) -> np.ndarray:
        return corpus.has("text") & corpus.has("caption")


class Singing(Speech):
    """Sing lyrics."""

    needs = "records with `text` and the `style` singing"

    def select(self, corpus: Corpus) -> np.ndarray:
        return corpus.has("text") & corpus.matches("style", SUNG)


class Cloning(SpeakingTask):
    """Say a text in the voice of the record's `reference`, or of another clip of its speaker.

    Args:
        reference_frames: The most frames of reference; a longer clip is cut.
        transcribed: How often a whole reference comes with its words.
    """

    skills = ("cloning",)
    needs = "records with `text`, and with a `reference` or a `speaker` who has two clips"

    def __init__(
        self, reference_frames: int = 188, transcribed: float = 0.5, drop_prompt: float = 0.0
    ) -> None:
        super().__init__(drop_prompt)
        self.reference_frames = reference_frames
        self.transcribed = transcribed

    def donors(self, corpus: Corpus) -> Corpus:
        """The records that may serve as references."""
        return corpus

    def select(self, corpus: Corpus) -> np.ndarray:
        paired = corpus.has("reference") | self.donors(corpus).has_another_clip()
        return corpus.has("text") & paired

    def perform(self, corpus: Corpus, index: int, random: Generator) -> Performance:
        record, codes, text = corpus.record(index), corpus.reference_codes(index), None
        if codes is None:
            other = self.donors(corpus).another_clip(index, random)
            codes = corpus.codes(other)
            if len(codes) <= self.reference_frames and random.random() < self.transcribed:
                text = corpus.record(other).text
        reference = Reference(codes[: self.reference_frames], text)
        prompt = Prompt(spoken(record), director=record.caption)
        return Performance(prompt, corpus.codes(index), [reference])

    def describe(self, profile: Profile, corpus: Corpus) -> None:
        # A model that already clones from a clip of any length goes on doing so.
        if profile.reference_frames or not profile.can("cloning"):
            profile.reference_frames = max(profile.reference_frames, self.reference_frames)
        super().describe(profile, corpus)


class SingingVoice(Cloning):
    """Sing lyrics in the voice of a clip of speech."""

    needs = "sung records with `text`, and with a `reference` or a `speaker` who also speaks"

    def donors(self, corpus: Corpus) -> Corpus:
        return corpus.without("style", SUNG)

    def select(self, corpus: Corpus) -> np.ndarray:
        return super().select(corpus) & corpus.matches("style", SUNG)
