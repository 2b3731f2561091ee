"""What callers ask of the decode loop, and what they get back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stepaudio.layers import Sampling
from stepaudio.layouts import Example


@dataclass(frozen=True)
class Request:
    """A prompt with its own limits and randomness. A step is one frame, or one text token."""

    prompt: Example
    sampling: Sampling
    seed: int
    max_steps: int
    min_steps: int = 0
    contrast: Example | None = None
    """The prompt to steer away from, for classifier-free guidance."""
    guidance: float = 1.0
    lead: Tensor | None = None
    """The codes [frames, codebooks] of a clip to go on from."""
    window: int = 0
    """If set, the most frames to look back on. At that many, the older half is forgotten."""
    trace: bool = False
    """Whether to keep a `Draw` for every id."""


class Draw(NamedTuple):
    """One drawn id: its place among the head's logits, and the distribution that gave it."""

    choice: int
    log_probability: float
    """After temperature, and renormalised over `support`."""
    support: Tensor
    """Which indices could have been drawn."""


class Job:
    """A request's progress through the loop."""

    def __init__(self, request: Request, max_steps: int) -> None:
        self.request = request
        self.max_steps = max_steps
        self.outputs: list[list[int]] = []
        """For each step but the closing one: the token, then for audio the frame's codes."""
        self.draws: list[list[Draw]] = []
        """With `trace`, each step's draws in order, the closing step's included."""
        self.finish_reason: Literal["end", "length"] | None = None
        self.cancelled = False
        self.error: BaseException | None = None
        self._random = np.random.default_rng(int(request.seed) % 2**64)

    @property
    def done(self) -> bool:
        return self.finish_reason is not None or self.cancelled or self.error is not None

    @property
    def may_end(self) -> bool:
        return len(self.outputs) >= self.request.min_steps

    @property
    def codes(self) -> Tensor:
        """The frames of an audio job so far: [frames, codebooks]."""
        return torch.tensor(self.outputs)[:, 1:]

    def recent_codes(self) -> Tensor | None:
        """The frames that follow the prompt when the job enters the batch, or enters again."""
        parts = [] if self.request.lead is None else [self.request.lead]
        keep = self.request.window // 2
        if self.outputs:
            parts.append(torch.tensor(self.outputs[-keep:])[:, 1:])
        return torch.cat(parts)[-keep:] if parts else None

    def cancel(self) -> None:
        """Leave the batch at the next step."""
        self.cancelled = True

    def noise(self, count: int) -> np.ndarray:
        """The next step's uniform numbers in (0, 1], which depend on the seed alone."""
        return 1 - self._random.random(count, np.float32)
