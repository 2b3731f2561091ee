"""Tasks turn records into examples. The model itself has no code path for any of them."""

from stepaudio.data.tasks.base import Performance, SpeakingTask, Task
from stepaudio.data.tasks.dialogue import Dialogue, Interleaved
from stepaudio.data.tasks.listening import Captioning, Questions, Recognition, Translation
from stepaudio.data.tasks.sounds import Continuation, Music, Scene, Sound
from stepaudio.data.tasks.voices import (
    Ambience,
    Cloning,
    NamedSpeech,
    Singing,
    SingingVoice,
    Speech,
)

__all__ = [
    "Ambience",
    "Captioning",
    "Cloning",
    "Continuation",
    "Dialogue",
    "Interleaved",
    "Music",
    "NamedSpeech",
    "Performance",
    "Questions",
    "Recognition",
    "Scene",
    "Singing",
    "SingingVoice",
    "Sound",
    "SpeakingTask",
    "Speech",
    "Task",
    "Translation",
]
