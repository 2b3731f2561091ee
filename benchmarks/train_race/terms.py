"""What both sides are given, and what they report."""

import re
from dataclasses import dataclass, field
from pathlib import Path

LLM = "HuggingFaceTB/SmolLM2-135M"
LENGTH = 256
WARM_UP = 0.05
"""The share of a run in which the learning rate rises. A cosine then takes it to a twentieth."""
UNTIMED_STEPS = 3


def peak_megabytes() -> int:
    """Of this process alone: `ru_maxrss` would start from its parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


@dataclass
class Terms:
    train: str
    validation: str
    learning_rate: float = 1e-3
    """Of the new modules."""
    backbone_rate: float = 1e-4
    predictor_share: float = 1.0
    tokens_per_step: int = 1024
    micro_batch_tokens: int = 1024
    compile: bool = False
    muon: bool = False
    free_rows: bool = True
    steps: int = 0
    seconds: float = 0.0
    """The peer's budget, in place of `steps`."""
    scores: int = 0
    """How many times, evenly spaced, the validation loss is taken. The clock stops meanwhile."""


@dataclass
class Outcome:
    steps: list[tuple[float, int]] = field(default_factory=list)
    """The seconds and the frames of each step."""
    curve: list[tuple[float, float]] = field(default_factory=list)
    """Seconds of training, and the validation loss then."""

    @property
    def seconds(self) -> float:
        return sum(seconds for seconds, _ in self.steps)

    def summary(self) -> dict:
        seconds, frames = map(sum, zip(*self.steps[UNTIMED_STEPS:], strict=True))
        return {
            "frames_per_s": round(frames / seconds, 1),
            "frames": frames,
            "peak_mb": peak_megabytes(),
            "curve": [(round(at), round(loss, 2)) for at, loss in self.curve],
        }
