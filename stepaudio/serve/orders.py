"""From a request's fields to prompts. A user's text never becomes a header or a path."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stepaudio.generation import StepAudio, Voice
from stepaudio.generation.reading import passages_of, reader_for
from stepaudio.prompt import Event, Prompt, Role, Speaker, Words, tidy
from stepaudio.serve import schemas
from stepaudio.serve.refusals import Refusal
from stepaudio.serve.settings import Settings

DEFAULT_VOICE = "default"


@dataclass(frozen=True)
class Order:
    """Prompts to perform one after another."""

    prompts: list[Prompt]
    voice: Voice | Mapping[str, Voice] | None
    output: schemas.Output
    anchor: str | None = None
    """The words of the first prompt, if its take is to be the voice of the rest."""


class Orders:
    def __init__(self, model: StepAudio, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._saved = {name.casefold(): voice for name, voice in settings.voices.items()}

    @property
    def voices(self) -> list[str]:
        return [DEFAULT_VOICE, *self._settings.voices, *self._model.profile.speakers]

    def check_model(self, name: str) -> None:
        if name not in self._settings.names:
            message = f"There is no model {name!r} here. Use {self._settings.names[0]!r}."
            raise Refusal(message, "model", 404, "model_not_found")

    def check_length(self, texts: Iterable[str | None], param: str) -> None:
        if (count := sum(len(text or "") for text in texts)) > (
            most := self._settings.limits.characters
        ):
            raise Refusal(f"The text has {count} characters. Send at most {most}.", param)

    def speech(self, request: schemas.Speech) -> Order:
        self._check_output(request)
        self.check_length([request.input, request.instructions], "input")
        name = request.voice if isinstance(request.voice, str) else request.voice.id
        if name.casefold() not in map(str.casefold, self.voices):
            raise Refusal(
                f"There is no voice {name!r}. Use one of: {', '.join(self.voices)}.", "voice"
            )
        voice, text = self._saved.get(name.casefold()), _plain(request.input)
        passages = [text] if request.min_seconds else passages_of(self._model.profile, text)
        speaker = None if voice or name.casefold() == DEFAULT_VOICE else name
        anchor = None
        if not voice and len(passages) > 1:
            speaker, anchors = reader_for(self._model.profile, speaker)
            anchor = passages[0] if anchors else None
        lead = () if speaker is None else (Speaker(speaker),)
        director = _optional(request.instructions)
        return Order(
            [Prompt((*lead, Words(p)), (), director) for p in passages], voice, request, anchor
        )

    def generation(self, request: schemas.Generation) -> Order:
        self._check_output(request)
        texts = [t for part in (*request.roles, *request.scripts) for t in vars(part).values()]
        self.check_length([*texts, request.instruction], "scripts")
        if not (request.scripts or _optional(request.instruction)):
            raise Refusal("Give `scripts` or an `instruction`.", "scripts")
        roles = tuple(Role(_plain(role.name), _plain(role.description)) for role in request.roles)
        if len({role.name for role in roles}) < len(roles):
            raise Refusal("Two roles have the same name. Give each its own.", "roles")
        script: list[Event] = []
        for line in request.scripts:
            script += [Speaker(_plain(line.speaker))] if line.speaker else []
            script += events_in(line.text)
        called = {event.name for event in script if isinstance(event, Speaker)} - {
            r.name for r in roles
        }
        voices = {
            n: self._saved[n.casefold()] for n in sorted(called) if n.casefold() in self._saved
        }
        prompt = Prompt(tuple(script), roles, _optional(request.instruction))
        return Order([prompt], voices or None, request)

    def _check_output(self, output: schemas.Output) -> None:
        self.check_model(output.model)
        most = self._settings.limits.seconds
        for name in ("min_seconds", "max_seconds"):
            if (getattr(output, name) or 0) > most:
                raise Refusal(f"{name} is over this server's limit of {most:g} s.", name)


def events_in(script: str) -> tuple[Event, ...]:
    """Read speakers, styles and cues, but no header."""
    return Prompt.parse("SCRIPT: " + re.sub(r"(?<!\\)[:：]", r"\\\g<0>", tidy(script))).script


def _plain(text: str) -> str:
    (words,) = Prompt.literal(text).script
    assert isinstance(words, Words)
    return words.text


def _optional(text: str | None) -> str | None:
    return _plain(text) if text and text.strip() else None
