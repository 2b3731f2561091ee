"""Checking what a caller asks for, and turning it into requests for the decode loop."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

import torch

from stepaudio.errors import ConfigError, PromptError
from stepaudio.generation.clips import Clip, Clips
from stepaudio.generation.jobs import Request
from stepaudio.generation.voice import Voice
from stepaudio.layers import Sampling
from stepaudio.layouts import Example, Layout, Reference
from stepaudio.model import Profile
from stepaudio.prompt import Cue, Prompt, Speaker

LONGEST_SECONDS = 3600
NAMES_SHOWN = 20


class Settings(TypedDict, total=False):
    """Limits and sampling. Sampling defaults to the model's own."""

    min_seconds: float | None
    max_seconds: float | None
    """By default 30 s past `min_seconds`, plus 1 s for every 8 characters to be spoken."""
    temperature: float | None
    top_k: int | None
    top_p: float | None


class Options(Settings, total=False):
    """What `generate` and `stream` take beside the prompt and the seed."""

    voice: Clip | Voice | Mapping[str, Clip | Voice] | None
    """A clip or saved voice; for a dialogue, one under the name of each speaker."""
    continue_from: Clip | None
    """A clip that the prompt describes the beginning of. Only what follows it is returned."""
    guidance: float | None
    """How far to steer from the promptless model towards the prompt; 1 is no guidance.
    By default it is the model's own."""


def fresh_seed() -> int:
    return int(torch.randint(2**62, ()))


def usual_limit(min_seconds: float, spoken_characters: int) -> float:
    return min(min_seconds + 30 + spoken_characters / 8, LONGEST_SECONDS)


def require_known(given: Mapping[str, object], kind: type) -> None:
    """Refuse what Python would, if these keyword arguments were spelt out."""
    if unknown := given.keys() - kind.__annotations__.keys():
        raise TypeError(f"Unknown options {sorted(unknown)}. Use {[*kind.__annotations__]}.")


def check_options(options: Options) -> None:
    """Refuse what no model would take."""
    require_known(options, Options)
    _limits(options, 0)
    _sampling(Sampling(), options)
    check_guidance(options.get("guidance"))


def check_guidance(guidance: float | None) -> None:
    if guidance is not None and not 0 <= guidance <= 20:
        raise ConfigError(f"guidance is {guidance}. Give 0 to 20; 1 is no guidance.")


def guided(request: Request, layout: Layout, guidance: float) -> Request:
    """The request, steered away from what the model would make with no prompt."""
    if guidance == 1:
        return request
    return replace(request, contrast=layout.speak(Prompt()), guidance=guidance)


def _limits(settings: Settings, spoken_characters: int) -> tuple[float, float]:
    shortest, longest = settings.get("min_seconds") or 0, settings.get("max_seconds")
    if longest is None:
        longest = usual_limit(shortest, spoken_characters)
    if not (0 <= shortest <= longest <= LONGEST_SECONDS and longest > 0):
        raise ConfigError(
            f"min_seconds is {shortest} and max_seconds {longest}. Give 0 ≤ min_seconds ≤ "
            f"max_seconds ≤ {LONGEST_SECONDS}, with max_seconds above 0."
        )
    return shortest, longest


def _sampling(defaults: Sampling, settings: Settings) -> Sampling:
    given: dict = {name: settings.get(name) for name in vars(defaults)}
    return replace(defaults, **{name: value for name, value in given.items() if value is not None})


class Requests:
    def __init__(self, layout: Layout, profile: Profile, clips: Clips) -> None:
        self._layout, self._profile, self._clips = layout, profile, clips

    def for_prompts(
        self, prompts: Sequence[str | Prompt], seed: int | Sequence[int] | None, options: Options
    ) -> list[Request]:
        check_options(options)
        seed = fresh_seed() if seed is None else seed
        seeds = seed if isinstance(seed, Sequence) else range(seed, seed + len(prompts))
        if len(seeds) != len(prompts):
            raise ConfigError(f"Got {len(seeds)} seeds for {len(prompts)} prompts. Give one each.")
        if (guidance := options.get("guidance")) is None:
            guidance = self._profile.guidance
        if guidance != 1:
            self._profile.require("guidance")
        references = self._references(options.get("voice"))
        clip = options.get("continue_from")
        lead = None if clip is None else self._clips.encode(clip)

        requests = []
        for text, own_seed in zip(prompts, seeds, strict=True):
            prompt = Prompt.parse(text) if isinstance(text, str) else text
            said = prompt.spoken_characters
            example = self._layout.speak(self.checked(prompt, references), references=references)
            request = self.for_example(example, own_seed, said, options)
            # Words would be said again if their beginning were forgotten.
            window = 0 if said else self._profile.window_frames
            request = replace(request, lead=lead, window=window)
            requests.append(guided(request, self._layout, guidance))
        return requests

    def checked(self, prompt: Prompt, references: Sequence[Reference] = ()) -> Prompt:
        """The prompt as the model knows it, unless it asks for what the model never learnt."""
        said = prompt.spoken_characters
        if said and not references:
            self._profile.require("speech")
        if any(isinstance(event, Cue) for event in prompt.script) or (prompt.director and not said):
            self._profile.require("sound")
        return self._cast(prompt, references)

    def for_example(self, example: Example, seed: int, said: int, settings: Settings) -> Request:
        """A request for the audio after `example`, in which `said` characters are spoken."""
        shortest, longest = _limits(settings, said)
        rate = self._clips.codec.frame_rate
        max_steps = max(math.floor(round(longest * rate, 6)), 1)
        min_steps = min(max(math.ceil(round(shortest * rate, 6)), 1), max_steps)
        sampling = _sampling(self._profile.sampling, settings)
        return Request(example, sampling, seed, max_steps, min_steps)

    def _references(
        self, voice: Clip | Voice | Mapping[str, Clip | Voice] | None
    ) -> list[Reference]:
        if voice is None:
            return []
        self._profile.require("cloning")
        references = []
        for speaker, source in voice.items() if isinstance(voice, Mapping) else [(None, voice)]:
            taken = self._clips.voice(source)
            codes = taken.codes[: self._profile.reference_frames or None]
            text = taken.text if len(codes) == len(taken.codes) else None
            references.append(Reference(codes, text, speaker))
        return references

    def _cast(self, prompt: Prompt, references: Sequence[Reference]) -> Prompt:
        """Spell speakers as training did, and refuse those whose voice nothing gives."""
        called = {event.name for event in prompt.script if isinstance(event, Speaker)}
        voiced = {reference.speaker for reference in references}
        if None in voiced and len(called) > 1:
            raise PromptError("The script has several speakers. Give a voice under each name.")
        if unused := voiced - called - {None}:
            raise PromptError(
                f"The script never calls {sorted(map(str, unused))}. Check the names."
            )
        given = voiced | {role.name for role in prompt.roles}
        if None in given or self._profile.skills is None:
            return prompt
        known = {name.casefold(): name for name in self._profile.speakers}
        spelling = {}
        for name in called - given - set(self._profile.speakers):
            if name.casefold() not in known:
                names = ", ".join(self._profile.speakers[:NAMES_SHOWN]) or "none"
                raise PromptError(
                    f"The model never learnt the speaker {name!r}. Describe the voice under ROLE, "
                    f"or use a name that it knows: {names}."
                )
            spelling[Speaker(name)] = Speaker(known[name.casefold()])
        return replace(prompt, script=tuple(spelling.get(e, e) for e in prompt.script))  # type: ignore[arg-type]
