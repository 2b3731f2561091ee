from collections.abc import Mapping
from dataclasses import dataclass, field

from stepaudio.errors import ConfigError
from stepaudio.generation import Voice


@dataclass(frozen=True)
class Limits:
    characters: int = 4096
    """Of all the text in a request."""
    upload_megabytes: float = 25
    seconds: float = 600
    """Of the audio that a request sends or gets."""
    requests: int = 64
    """Running or waiting."""
    stall_seconds: float = 30
    """How long a client may leave a response unread."""

    def __post_init__(self) -> None:
        if not min(vars(self).values()) > 0:
            raise ConfigError("Every limit of the server must be above 0.")


@dataclass(frozen=True)
class Settings:
    names: tuple[str, ...] = ("stepaudio",)
    """What a request's `model` may be. The first is listed."""
    voices: Mapping[str, Voice] = field(default_factory=dict)
    api_key: str | None = field(default=None, repr=False)
    """Without one, only requests that are addressed to this machine's loopback are answered."""
    limits: Limits = Limits()
    playground: bool = True
