"""Read, level and write sound. Waveforms are mono float32 tensors, full scale at ±1."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import chain, groupby
from pathlib import Path
from typing import Literal

import av
import numpy as np
import torch
from av.container import InputContainer
from torch import Tensor

from stepaudio.encoding import Encoder
from stepaudio.errors import AudioError
from stepaudio.files import atomic, require_creatable

_WRITTEN = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".webm")
_FORMATS = ", ".join(_WRITTEN)
SUFFIXES = (*_WRITTEN, ".aac", ".aif", ".aiff", ".oga", ".wma")
"""Those of the files that count as audio in a folder or an archive."""
# Lossy decoders need a run-up after a seek before their output is right.
_RUN_UP_SECONDS = 1

_TARGET_RMS = 10 ** (-20 / 20)
_PEAK_LIMIT = 0.95
_SILENT_PEAK = 10 ** (-80 / 20)
_ACTIVE_POWER_RATIO = 10 ** (-30 / 10)
_WINDOW_SECONDS = 0.02


@dataclass(eq=False)
class Audio:
    """A clip, or one chunk of a stream. `waveform` is [samples]."""

    waveform: Tensor
    sample_rate: int
    finish_reason: Literal["end", "length"] | None = None
    generated: bool = False
    """Whether a model made it. `save` then says so in the file's tags."""

    @property
    def seconds(self) -> float:
        return len(self.waveform) / self.sample_rate

    @staticmethod
    def join(chunks: Sequence["Audio"]) -> "Audio":
        """One clip from the chunks of a stream. It finishes as the last one does."""
        if len({chunk.sample_rate for chunk in chunks}) != 1:
            raise AudioError("Give one or more chunks to join, all at the same sample rate.")
        return replace(chunks[-1], waveform=torch.cat([chunk.waveform for chunk in chunks]))

    def resampled(self, sample_rate: int) -> "Audio":
        if sample_rate == self.sample_rate or not len(self.waveform):
            return replace(self, sample_rate=sample_rate)
        samples = self.waveform.detach().cpu().float().contiguous().numpy()
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = self.sample_rate
        # A clip shorter than the resampler's filter gives no blocks.
        waveform = np.concatenate([samples[:0], *_mono_blocks([frame], sample_rate)])
        return replace(self, waveform=torch.from_numpy(waveform), sample_rate=sample_rate)

    def pcm(self) -> bytes:
        """16-bit little-endian samples. Those past full scale are clipped, and never wrap."""
        _require_finite(self.waveform, "The audio")
        scaled = self.waveform.detach().cpu().float() * 32768
        return scaled.round().clamp(-32768, 32767).numpy().astype("<i2").tobytes()

    def save(self, path: str | Path) -> None:
        """Write the format that the suffix names. The file appears whole or not at all."""
        if not len(self.waveform):
            raise AudioError(f"There is no audio to write to {path}. Generate a longer clip.")
        write_audio(path, [self], self.sample_rate, self.generated)


def write_audio(
    path: str | Path, chunks: Iterable[Audio], sample_rate: int, generated: bool = False
) -> None:
    """Write chunks as one file, as `Audio.save` does, holding one at a time."""
    path = Path(path)
    check_writable(path)
    try:
        with (
            atomic(path.absolute()) as draft,
            Encoder(draft, path.suffix.lower()[1:], sample_rate, generated) as encoder,
        ):
            for chunk in chunks:
                encoder.write(chunk.pcm(), sample_rate)
            encoder.finish()
    except OSError as error:
        raise AudioError(
            f"{path} cannot be written ({error.strerror}). Check free space and permissions."
        ) from error


def check_writable(path: str | Path) -> None:
    """Refuse a destination that `Audio.save` would refuse, before any slow work."""
    path = Path(path)
    if path.is_dir():
        raise AudioError(f"{path} is a folder. Name a file, such as {path / 'out.wav'}.")
    if path.suffix.lower() not in _WRITTEN:
        raise AudioError(f"{path} names no known audio format. End it with one of: {_FORMATS}.")
    require_creatable(path, AudioError)


def read_audio(
    path: str | Path, sample_rate: int, start: float | None = None, duration: float | None = None
) -> Tensor:
    """Read a file as mono at `sample_rate`: all of it, or `duration` seconds from `start`."""
    return torch.cat(list(stream_audio(Path(path), sample_rate, start, duration)))


def stream_audio(
    path: Path,
    sample_rate: int,
    start: float | None = None,
    duration: float | None = None,
    content: bytes | None = None,
) -> Iterator[Tensor]:
    """`read_audio` in small blocks. Given the file's `content`, `path` only names it."""
    start = start or 0.0
    if start < 0 or (duration is not None and duration <= 0):
        raise AudioError(f"{path}: give a start of 0 or more and a duration above 0, in seconds.")
    first = round(start * sample_rate)
    last = math.inf if duration is None else first + round(duration * sample_rate)
    empty = True
    with _open(path, content) as container:
        for position, samples in _decode(container, sample_rate, start):
            if position >= last:
                break
            stop = int(min(last - position, len(samples)))
            if len(block := torch.from_numpy(samples[max(first - position, 0) : stop])):
                _require_finite(block, str(path))
                empty = False
                yield block
    if empty:
        raise AudioError(f"{path} is empty from {start:g} s on. Check the file and the start time.")


def seconds_of(path: Path, content: bytes | None = None) -> float:
    """The length that a file states, or that decoding finds where it states none."""
    with _open(path, content) as container:
        if container.duration:
            return container.duration / av.time_base
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


def is_silent(waveform: Tensor) -> bool:
    # A constant offset is as inaudible as zeros.
    return bool((waveform - waveform.mean()).abs().max() < _SILENT_PEAK)


def level(waveform: Tensor, sample_rate: int) -> Tensor:
    """Scale a clip so that its active part is at -20 dBFS RMS, or as near as its peak allows."""
    if not len(waveform):
        raise AudioError("The audio is empty. Use a clip with sound in it.")
    _require_finite(waveform, "The audio")
    if is_silent(waveform):
        raise AudioError("The audio is silent. Use a clip with sound in it.")
    normalised = waveform / waveform.abs().max()
    window = min(round(_WINDOW_SECONDS * sample_rate), len(waveform))
    power = torch.nn.functional.avg_pool1d(normalised.square()[None], window, ceil_mode=True)
    active_rms = power[power >= _ACTIVE_POWER_RATIO * power.max()].mean().sqrt()
    return normalised * min(_TARGET_RMS / active_rms.item(), _PEAK_LIMIT)


@contextmanager
def _open(path: Path, content: bytes | None) -> Iterator[InputContainer]:
    try:
        if content is None and not path.is_file():
            raise AudioError(f"There is no audio file at {path}. Check the path.")
        # FFmpeg would take a relative name with a colon in it for a URL.
        file = str(path.absolute()) if content is None else BytesIO(content)
        # Bytes may be a playlist, which must not reach other files or hosts.
        options = {} if content is None else {"protocol_whitelist": "none"}
        with av.open(file, "r", metadata_errors="ignore", container_options=options) as container:
            if not container.streams.audio:
                raise AudioError(f"{path} has no audio track. Use a file with sound.")
            yield container
    except (av.FFmpegError, OSError) as error:
        raise AudioError(
            f"{path} cannot be read as audio ({error.strerror}). Export it again as one of: "
            f"{_FORMATS}."
        ) from error


def _decode(
    container: InputContainer, sample_rate: int, start: float
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield mono blocks with the positions of their first samples, from `start` or before."""
    stream = container.streams.audio[0]
    # The first frame, not timestamp 0, is the origin: formats differ in how they mark a lead-in.
    frames = container.decode(stream)
    if (frame := next(frames, None)) is None:
        return
    origin = frame.time or 0.0
    if start > _RUN_UP_SECONDS and frame.time is not None and stream.time_base:
        container.seek(int((origin + start - _RUN_UP_SECONDS) / stream.time_base), stream=stream)
        frames = container.decode(stream)
        if (frame := next(frames, None)) is None:
            return
    position = round(((frame.time or 0.0) - origin) * sample_rate)
    for block in _mono_blocks(chain([frame], frames), sample_rate):
        yield position, block
        position += len(block)


def _mono_blocks(frames: Iterable[av.AudioFrame], sample_rate: int) -> Iterator[np.ndarray]:
    # Files that were joined end to end may change their rate or channels midway.
    for _, run in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        resampler = av.AudioResampler("flt", rate=sample_rate)
        # `None` flushes the resampler.
        for frame in chain(run, [None]):
            for block in resampler.resample(frame):
                yield block.to_ndarray().reshape(block.samples, -1).mean(axis=1)


def _require_finite(waveform: Tensor, name: str) -> None:
    if not waveform.isfinite().all():
        raise AudioError(f"{name} has NaN or infinite samples. Check the program that made it.")
