"""Prompts that suit what a model was taught, as ROLE, DIRECTOR and SCRIPT."""

from itertools import cycle

from stepaudio.model import Profile
from stepaudio.prompt import Cue, Event, Prompt, Speaker, Words

SENTENCES = ("Hello. This voice is generated.", "The train leaves at nine, so don't be late.")
WORDS = ("seven", "four", "nine")
SHORTEST_SENTENCE_BYTES = 16
SHOWN = 3


def examples_for(profile: Profile) -> list[list[str]]:
    says_words = 0 < profile.passage_bytes < SHORTEST_SENTENCE_BYTES
    texts = cycle(profile.phrases or (WORDS if says_words else SENTENCES))
    rows = []
    if profile.can("speech"):
        rows += [
            ["", "", _script(Speaker(name), Words(next(texts)))]
            for name in profile.speakers[:SHOWN]
        ]
        rows += [[voice, "", _script(Words(next(texts)))] for voice in profile.voices[:2]]
    if not rows and (profile.can("speech") or profile.can("cloning")):
        rows.append(["", "", _script(Words(next(texts)))])
    return rows + [["", "", _script(Cue(sound))] for sound in profile.sounds[:2]]


def _script(*events: Event) -> str:
    return str(Prompt(events)).removeprefix("SCRIPT: ")
