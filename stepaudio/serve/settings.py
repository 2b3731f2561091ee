from collections.abc import Mapping
from dataclasses import dataclass, field

from stepaudio.generation import Voice
from stepaudio.limits import Limits


@dataclass(frozen=True)
class Settings:
    names: tuple[str, ...] = ("stepaudio",)
    """What a request's `model` may be. The first is listed."""
    voices: Mapping[str, Voice] = field(default_factory=dict)
    api_key: str | None = field(default=None, repr=False)
    """Without one, only requests that are addressed to this machine's loopback are answered."""
    limits: Limits = field(default_factory=Limits)
    playground: bool = True
