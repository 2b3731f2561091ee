"""From chunks of sound to the bytes of a response: tempo, volume, rate and format."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from io import BytesIO
from types import SimpleNamespace

import av
from av.filter import Graph

from stepaudio.audio import Audio
from stepaudio.encoding import Encoder, allows_rate, frame_of
from stepaudio.serve.refusals import Refusal
from stepaudio.serve.schemas import Output

MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
PCM_RATE = 24_000
"""Raw samples cannot state their rate, and OpenAI's clients assume this one."""


class Renderer:
    def __init__(self, output: Output, sample_rate: int) -> None:
        kind, self._volume, self._rate = output.response_format, output.volume, sample_rate
        if output.sample_rate and not allows_rate(kind, output.sample_rate):
            raise Refusal(
                f"{kind} has no rate of {output.sample_rate} Hz. Use 48000.", "sample_rate"
            )
        self._bytes = BytesIO()
        # FLAC states its length in its header, and many readers need it, so it is sent whole.
        self._streams = kind != "flac"
        sink = SimpleNamespace(write=self._bytes.write) if self._streams else self._bytes
        rate = output.sample_rate or (PCM_RATE if kind == "pcm" else sample_rate)
        self._encoder = Encoder(sink, kind, rate, generated=True)
        self._tempo = None if output.speed == 1 else _Tempo(output.speed, sample_rate)

    def feed(self, chunk: Audio) -> bytes:
        pcm = replace(chunk, waveform=self._volume * chunk.waveform).pcm()
        self._encoder.write(self._tempo(pcm) if self._tempo and pcm else pcm, self._rate)
        return self._drain() if self._streams else b""

    def finish(self) -> bytes:
        if self._tempo:
            self._encoder.write(self._tempo(None), self._rate)
        self._encoder.finish()
        return self._drain()

    def _drain(self) -> bytes:
        made = self._bytes.getvalue()
        self._bytes.seek(0)
        self._bytes.truncate()
        return made


class _Tempo:
    """Changes the speed and keeps the pitch."""

    def __init__(self, speed: float, sample_rate: int) -> None:
        self._rate, self._position, self._graph = sample_rate, 0, Graph()
        source = self._graph.add_abuffer(
            sample_rate=sample_rate, format="s16", layout="mono", time_base=Fraction(1, sample_rate)
        )
        # One filter is good for half to double speed.
        factors = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        filters = [self._graph.add("atempo", str(factor)) for factor in factors]
        self._graph.link_nodes(source, *filters, self._graph.add("abuffersink")).configure()

    def __call__(self, pcm: bytes | None) -> bytes:
        """None ends the clip."""
        self._graph.push(None if pcm is None else frame_of(pcm, self._rate, self._position))
        self._position += len(pcm or b"") // 2
        pieces = []
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                pieces.append(self._graph.pull().to_ndarray().tobytes())
        return b"".join(pieces)
