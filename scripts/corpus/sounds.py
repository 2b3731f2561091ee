"""Four procedural sounds."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from stepaudio.audio import Audio, level
from stepaudio.data.manifest import Record

TAKES = 16
SOUND_SECONDS, SOUND_RATE = 0.8, 24_000


def beep(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    phase = 2 * np.pi * rng.uniform(430, 450) * time
    return np.sin(phase) + 0.3 * np.sin(2 * phase) + 0.3 * np.sin(3 * phase)


def bell(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    pitch, decay = rng.uniform(780, 820), rng.uniform(3, 4)
    partials = np.array([1, 2, 2.76, 4.07])[:, None]
    ringing = np.sin(2 * np.pi * pitch * partials * time) * np.exp(-decay * partials**0.5 * time)
    return (ringing / partials).sum(axis=0)


def knock(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    since_hit = (time - 0.02) % rng.uniform(0.26, 0.28)
    modes = rng.uniform(0.95, 1.05) * np.array([170, 310, 520, 890])[:, None]
    wood = np.sin(2 * np.pi * modes * since_hit).sum(axis=0) * np.exp(-45 * since_hit)
    return wood + rng.normal(size=len(time)) * np.exp(-300 * since_hit)


def siren(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    pitch = rng.uniform(680, 720) - 250 * np.cos(2 * np.pi * rng.uniform(2.4, 2.6) * time)
    phase = 2 * np.pi * pitch.cumsum() / SOUND_RATE
    return np.sin(phase) + 0.4 * np.sin(2 * phase) + 0.2 * np.sin(3 * phase)


SOUNDS: list[Callable[[np.ndarray, np.random.Generator], np.ndarray]] = [beep, bell, knock, siren]


def sounds() -> Iterator[tuple[Record, Audio]]:
    rng = np.random.default_rng(0)
    time = np.arange(round(SOUND_SECONDS * SOUND_RATE)) / SOUND_RATE
    fade = np.minimum(time / 0.003, time[::-1] / 0.03).clip(max=1)
    for sound in SOUNDS:
        for number in range(TAKES):
            waveform = level(torch.from_numpy(sound(time, rng) * fade).float(), SOUND_RATE)
            record = Record(f"{sound.__name__}-{number}.wav", caption=f"a {sound.__name__}")
            yield record, Audio(waveform, SOUND_RATE)
