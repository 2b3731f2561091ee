"""The judges of an evaluation."""

import logging
from typing import Any

from stepaudio.errors import ConfigError, StepAudioError
from stepaudio.judges import Captioner, Chat, Embedder, Recogniser, TextEmbedder
from stepaudio.registry import Spec, build

SEATS: dict[str, tuple[Any, Spec | None]] = {
    "recogniser": (Recogniser, "whisper"),
    "speaker_judge": (Embedder, "xvector"),
    "sound_judge": (TextEmbedder, "clap"),
    "judge": (Chat, None),
    "captioner": (Captioner, None),
}
"""What each must be able to do, and who sits there by default."""

log = logging.getLogger(__name__)


class Panel:
    """A judge that is named must load, and does so at once. `none` leaves its seat empty.

    A default one loads when it is first needed. If it cannot, only its own figures are missing.
    """

    def __init__(self, device: str | None = None, **named: Spec | None) -> None:
        self._device = device
        self._judges: dict[str, Any] = {}
        self.absent: dict[str, str] = {}
        """Why each seat that was asked for is empty."""
        for seat, spec in named.items():
            if spec == "none":
                self._leave_empty(seat, "It was turned off.")
            elif spec is not None:
                self._judges[seat] = build(SEATS[seat][0], spec, device=device)

    def __getitem__(self, seat: str) -> Any:
        if seat not in self._judges:
            kind, default = SEATS[seat]
            try:
                if default is None:
                    self._leave_empty(seat, "There is no default.")
                else:
                    self._judges[seat] = build(kind, default, device=self._device)
            except StepAudioError as error:
                self._leave_empty(seat, str(error))
                log.warning("%s", self.absent[seat])
        return self._judges[seat]

    def require(self, seat: str) -> None:
        if self[seat] is None:
            raise ConfigError(f"This cannot be measured. {self.absent[seat]}")

    def specs(self) -> dict[str, dict[str, Any]]:
        """Who sat where. A server's address may hold a secret, and reports get shared."""
        return {
            seat: {key: value for key, value in judge.spec().items() if key != "url"}
            for seat, judge in self._judges.items()
            if judge is not None
        }

    def _leave_empty(self, seat: str, cause: str) -> None:
        self._judges[seat] = None
        self.absent[seat] = f"It needs --{seat.replace('_', '-')}. {cause}"
