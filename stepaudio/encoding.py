"""Writing 16-bit mono samples in a file format, to a file or to a stream that cannot seek."""

from pathlib import Path
from typing import Any, Self

import av
import numpy as np

GENERATED_TAG = "AI-generated audio, made with stepaudio"
FORMATS = {
    "wav": ("wav", "pcm_s16le"),
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "libmp3lame"),
    "ogg": ("ogg", "libopus"),
    "opus": ("opus", "libopus"),
    "m4a": ("ipod", "aac"),
    "webm": ("webm", "libopus"),
    "aac": ("adts", "aac"),
    "pcm": ("s16le", "pcm_s16le"),
}
"""The container and the codec of each."""


def allows_rate(kind: str, sample_rate: int) -> bool:
    rates = av.Codec(FORMATS[kind][1], "w").audio_rates
    return not rates or sample_rate in rates


def frame_of(pcm: bytes, sample_rate: int, position: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], format="s16", layout="mono")
    frame.sample_rate, frame.pts = sample_rate, position
    return frame


class Encoder:
    """`target` is a path, or anything with `write`. A rate that the format lacks becomes 48 kHz."""

    def __init__(self, target: Any, kind: str, sample_rate: int, generated: bool) -> None:
        container, codec = FORMATS[kind]
        eager = {"flush_packets": "1", "page_duration": "100000"}
        options = {} if isinstance(target, Path) else eager
        self._container = av.open(target, "w", container, container_options=options)
        if generated:
            self._container.metadata["comment"] = GENERATED_TAG
        rate = sample_rate if allows_rate(kind, sample_rate) else 48_000
        self._stream: Any = self._container.add_stream(codec, rate, layout="mono")
        self._written = 0

    def write(self, pcm: bytes, sample_rate: int) -> None:
        if pcm:
            self._container.mux(self._stream.encode(frame_of(pcm, sample_rate, self._written)))
            self._written += len(pcm) // 2

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()
