"""The causal decoder: sliding-window transformers, and an inverse STFT in the manner of Vocos."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stepaudio.errors import ConfigError
from stepaudio.layers import Linear, Rotary, Transformer, TransformerShape
from stepaudio.layers.attention import PLAIN, Scoring, masked_attention, visible

HEAD_WIDTH = 64


@dataclass(frozen=True)
class DecoderShape:
    """
    Args:
        width: Of the transformer at the frame rate, a multiple of 64.
        layers: Its depth.
        fine_width: Of the transformer at 50 Hz, which follows it.
        fine_layers: Its depth.
        window: How many of its own positions each transformer sees.
        hop: The samples between two spectra.
        overlap: How many hops a spectrum spans.
    """

    width: int = 768
    layers: int = 6
    fine_width: int = 512
    fine_layers: int = 2
    window: int = 25
    hop: int = 240
    overlap: int = 4


class SlidingAttention:
    """An `Attention` that remembers the keys and values within its window, and no others."""

    def __init__(self, window: int) -> None:
        self.position = 0
        self._window = window
        self._past: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring = PLAIN
    ) -> Tensor:
        if layer in self._past:
            key, value = (
                torch.cat(pair, 2) for pair in zip(self._past[layer], (key, value), strict=True)
            )
        self._past[layer] = key[:, :, -self._window :], value[:, :, -self._window :]
        span = key.shape[2]
        places = torch.arange(span - query.shape[2], span, device=key.device)
        mask = visible(places[None], span, self._window)
        dtype = torch.float32 if key.is_cpu else value.dtype
        with torch.autocast(key.device.type, enabled=False):
            mixed = masked_attention(query.to(dtype), key.to(dtype), value.to(dtype), mask, scoring)
        return mixed.to(value.dtype)


@dataclass
class DecoderState:
    coarse: SlidingAttention
    fine: SlidingAttention
    tail: Tensor | None = field(default=None)
    """What the last spectra add to the samples that follow them."""


class Decoder(nn.Module):
    def __init__(
        self, shape: DecoderShape, latent_width: int, stride: int, frame_size: int
    ) -> None:
        super().__init__()
        spectra, rest = divmod(frame_size, stride * shape.hop)
        if rest or shape.width % HEAD_WIDTH or shape.fine_width % HEAD_WIDTH or shape.overlap < 2:
            raise ConfigError(
                f"The decoder needs widths that are multiples of {HEAD_WIDTH}, a hop that divides "
                f"{frame_size // stride}, and an overlap of 2 or more."
            )
        self.shape = shape
        self._bins = shape.hop * shape.overlap // 2 + 1
        self.entry = Linear(latent_width, shape.width)
        self.coarse = _transformer(shape.width, shape.layers)
        self.upsample = Linear(shape.width, stride * shape.fine_width)
        self.fine = _transformer(shape.fine_width, shape.fine_layers)
        self.head = nn.Linear(shape.fine_width, 2 * spectra * self._bins)
        with torch.no_grad():
            # It starts as quiet noise: equal phases would make one click for each spectrum.
            log_magnitudes, phases = self.head.bias.view(spectra, 2, -1).unbind(1)
            log_magnitudes.fill_(-2)
            phases.uniform_(-math.pi, math.pi)

    def start(self) -> DecoderState:
        return DecoderState(*(SlidingAttention(self.shape.window) for _ in range(2)))  # type: ignore[arg-type]

    def forward(self, latents: Tensor, state: DecoderState) -> Tensor:
        """Map the next [batch, frames, width] to their own samples, in float32."""
        x = _run(self.coarse, self.entry(latents.to(self.head.weight.dtype)), state.coarse)
        x = self.upsample(x).view(len(x), -1, self.shape.fine_width)
        x = self.head(_run(self.fine, x, state.fine)).float()
        log_magnitudes, phases = x.view(len(x), -1, 2, self._bins).unbind(2)
        magnitudes = log_magnitudes.clamp(max=7).exp()
        spectra = torch.complex(magnitudes * phases.cos(), magnitudes * phases.sin())
        return self._overlap_add(
            torch.fft.irfft(spectra, self.shape.hop * self.shape.overlap), state
        )

    def _overlap_add(self, pieces: Tensor, state: DecoderState) -> Tensor:
        """A piece starts at its own hop and reaches only forwards, so nothing is held back."""
        overlap, count = self.shape.overlap, pieces.shape[1]
        pieces = pieces * torch.hann_window(pieces.shape[-1], device=pieces.device)
        parts = enumerate(pieces.chunk(overlap, -1))
        shifted = [F.pad(part, (0, 0, delay, overlap - 1 - delay)) for delay, part in parts]
        if state.tail is not None:
            shifted.append(F.pad(state.tail, (0, 0, 0, count)))
        sound = sum(shifted[1:], shifted[0])
        state.tail = sound[:, count:]
        return sound[:, :count].flatten(1)


def _transformer(width: int, layers: int) -> Transformer:
    heads = width // HEAD_WIDTH
    return Transformer(TransformerShape(layers, width, 3 * width, heads, heads, HEAD_WIDTH))


def _run(transformer: Transformer, x: Tensor, attend: SlidingAttention) -> Tensor:
    positions = attend.position + torch.arange(x.shape[1], device=x.device)[None]
    attend.position += x.shape[1]
    frequencies = 1000 ** -torch.linspace(0, 1, HEAD_WIDTH // 2, device=x.device)
    return transformer(x, attend, Rotary.at(positions, frequencies, x.dtype))
