"""What a model is asked to make of each recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stepaudio.audio import Audio
from stepaudio.data.samples import Recording
from stepaudio.data.tasks.voices import spoken
from stepaudio.generation.clips import Clip
from stepaudio.model import Profile
from stepaudio.prompt import Cue, Prompt, Role, Speaker

SPARE_SECONDS = 5


@dataclass(frozen=True)
class Case:
    name: str
    """Tells the item from others, and is its clip's file name."""
    prompt: Prompt
    language: str | None = None
    recording: Recording | None = None
    voice: Clip | None = None
    speaker: str | None = None
    """Whose voice is asked for, by name or by a clip."""

    @property
    def real(self) -> Audio | None:
        return None if self.recording is None else self.recording.audio

    @property
    def must_end(self) -> bool:
        return self.recording is None or self.recording.is_whole

    @property
    def max_seconds(self) -> float | None:
        if self.real is None:
            return None
        return 2 * self.real.seconds + SPARE_SECONDS if self.must_end else self.real.seconds

    @property
    def caption(self) -> str:
        cues = [event.text for event in self.prompt.script if isinstance(event, Cue)]
        return ", ".join(filter(None, [self.prompt.director, *cues]))


def cases_of(
    recordings: Sequence[Recording], profile: Profile, language: str | None
) -> Iterator[Case]:
    """A voice is asked for by its name if the model knows it, else by a clip, else in words."""
    names = {name.casefold() for name in profile.speakers}
    by_speaker: dict[str | None, list[Recording]] = {}
    for recording in recordings:
        by_speaker.setdefault(recording.record.speaker, []).append(recording)
    for number, recording in enumerate(recordings):
        record, voice, speaker = recording.record, None, None
        if record.prompt:
            prompt = Prompt.parse(record.prompt)
        elif not record.text:
            prompt = Prompt((Cue(record.caption),) if record.caption else ())
        elif record.speaker and record.speaker.casefold() in names:
            speaker = record.speaker
            prompt = Prompt((Speaker(speaker), *spoken(record)), director=record.caption)
        elif profile.can("cloning") and (voice := _reference(recording, by_speaker)):
            speaker = record.speaker or record.reference
            prompt = Prompt(spoken(record), director=record.caption)
        else:
            roles = (Role(None, record.voice),) if record.voice and profile.voices else ()
            prompt = Prompt(spoken(record), roles, record.caption)
        if prompt.script or prompt.director:
            yield Case(
                f"{number:05}", prompt, record.language or language, recording, voice, speaker
            )


def _reference(recording: Recording, by_speaker: dict[str | None, list[Recording]]) -> Clip | None:
    record = recording.record
    if record.reference:
        return recording.folder / record.reference
    others = (o.audio for o in by_speaker[record.speaker] if o.record.text != record.text)
    return next(others, None) if record.speaker else None
