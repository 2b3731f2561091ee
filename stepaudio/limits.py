"""The server's limits. They stand apart from it, so that `--help` can state them at once."""

from dataclasses import dataclass, field
from typing import Any

from stepaudio.errors import ConfigError


def _limit(default: float, of: str) -> Any:
    return field(default=default, metadata={"of": of})


@dataclass(frozen=True)
class Limits:
    characters: int = _limit(4096, "of all the text in a request")
    upload_megabytes: float = _limit(25, "of an upload")
    seconds: float = _limit(600, "of the audio that a request sends or gets")
    requests: int = _limit(64, "running or waiting")
    stall_seconds: float = _limit(30, "for which a client may leave a response unread")

    def __post_init__(self) -> None:
        if not all(limit > 0 for limit in vars(self).values()):
            raise ConfigError("Every limit of the server must be above 0.")
