"""Tasks that make sound, music and whole scenes."""

import numpy as np
from numpy.random import Generator

from stepaudio.data.corpus import Corpus
from stepaudio.data.tasks.base import Performance, SpeakingTask
from stepaudio.model import Profile
from stepaudio.prompt import Cue, Event, Prompt, Speaker, Words

PROMPTS_READ_FOR_NAMES = 20_000


class Sound(SpeakingTask):
    """Make the whole sound of a caption."""

    skills = ("sound",)
    needs = "records with a `caption` and no `text`"

    def select(self, corpus: Corpus) -> np.ndarray:
        return corpus.has("caption") & ~corpus.has("text")

    def perform(self, corpus: Corpus, index: int, random: Generator) -> Performance:
        return Performance(_cued(corpus, index), corpus.codes(index))

    def describe(self, profile: Profile, corpus: Corpus) -> None:
        super().describe(profile, corpus)
        profile.note(
            "sounds", (record.caption for record in corpus.only(self.select(corpus)).sample())
        )


class Continuation(SpeakingTask):
    """Go on from anywhere in any recording without words. A model so taught can play on and on.

    Args:
        window_frames: The length of the excerpts.
    """

    skills = ("continuation",)
    needs = "records with no `text` and no `prompt`"

    def __init__(self, window_frames: int = 250, drop_prompt: float = 0.0) -> None:
        super().__init__(drop_prompt)
        self.window_frames = window_frames

    def select(self, corpus: Corpus) -> np.ndarray:
        return ~corpus.has("text") & ~corpus.has("prompt")

    def frames(self, corpus: Corpus) -> np.ndarray:
        return np.minimum(corpus.column("frames"), self.window_frames)

    def perform(self, corpus: Corpus, index: int, random: Generator) -> Performance:
        codes = corpus.codes(index)
        window, half = self.window_frames, self.window_frames // 2
        # Openings get their share of the excerpts. Endings fall anywhere in a window's second
        # half, as they do when generation slides its window.
        start = max(int(random.integers(-half, max(len(codes) - half, 0) + 1)), 0)
        excerpt = codes[start : start + window]
        return Performance(_cued(corpus, index), excerpt, ended=len(excerpt) < window)

    def describe(self, profile: Profile, corpus: Corpus) -> None:
        super().describe(profile, corpus)
        if (self.select(corpus) & corpus.has("caption")).any():
            profile.learn(["sound"])
        profile.window_frames = max(profile.window_frames, self.window_frames)


class Music(Continuation):
    """Excerpts of captioned pieces that are longer than a window."""

    needs = "records with a `caption` and no `text` that are longer than `window_frames`"

    def select(self, corpus: Corpus) -> np.ndarray:
        is_long = corpus.column("frames") > self.window_frames
        return super().select(corpus) & corpus.has("caption") & is_long


class Scene(SpeakingTask):
    """Perform a record's own ROLE / DIRECTOR / SCRIPT."""

    skills = ("speech", "sound")
    needs = "records with a `prompt`"

    def select(self, corpus: Corpus) -> np.ndarray:
        return corpus.has("prompt")

    def perform(self, corpus: Corpus, index: int, random: Generator) -> Performance:
        return Performance(_written(corpus, index), corpus.codes(index))

    def describe(self, profile: Profile, corpus: Corpus) -> None:
        super().describe(profile, corpus)
        scenes = np.flatnonzero(self.select(corpus) & corpus.members)
        names: set[str] = set()
        events: list[Event] = []
        for index in scenes[:: len(scenes) // PROMPTS_READ_FOR_NAMES + 1]:
            prompt = _written(corpus, index)
            called = {event.name for event in prompt.script if isinstance(event, Speaker)}
            names |= called - {role.name for role in prompt.roles}
            events += prompt.script
        profile.meet(names)
        profile.note("phrases", (event.text for event in events if isinstance(event, Words)))
        profile.note("sounds", (event.text for event in events if isinstance(event, Cue)))


def _cued(corpus: Corpus, index: int) -> Prompt:
    caption = corpus.record(index).caption
    return Prompt((Cue(caption),) if caption else ())


def _written(corpus: Corpus, index: int) -> Prompt:
    return Prompt.parse(corpus.record(index).prompt or "")
