"""Spectrograms, always in float32."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers.audio_utils import mel_filter_bank

WINDOW_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.08)
FLOOR = 1e-4
"""Of a magnitude, where a full-scale tone has 0.5. It lies 60 dB under levelled speech."""


def spectrogram(waveform: Tensor, window: Tensor, hop: int) -> Tensor:
    """Map [batch, samples] to complex [batch, samples // hop, bins], centred on each hop."""
    return torch.fft.rfft(_frames(waveform, window, hop))


def _frames(waveform: Tensor, window: Tensor, hop: int) -> Tensor:
    margin = len(window) - hop
    padded = nn.functional.pad(waveform.float(), (margin // 2, margin - margin // 2))
    return padded.unfold(1, len(window), hop) * (window / window.sum())


class _Magnitudes(torch.autograd.Function):
    """`rfft(frames).abs()`, for an even length. torch's backward pass takes a complex FFT."""

    @staticmethod
    def forward(ctx: Any, frames: Tensor) -> Tensor:
        spectrum = torch.view_as_real(torch.fft.rfft(frames))
        real, imaginary = spectrum.square().unbind(-1)
        magnitudes = (real + imaginary).add_(1e-14).sqrt_()
        ctx.save_for_backward(spectrum, magnitudes)
        return magnitudes

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> Tensor:
        spectrum, magnitudes = ctx.saved_tensors
        gains = pull / magnitudes
        # The inverse counts every bin twice but the two at the ends.
        gains[..., 1:-1] /= 2
        return torch.fft.irfft(torch.view_as_complex(spectrum) * gains, norm="forward")


class Mel(nn.Module):
    """Magnitudes in mel bands: [batch, samples] to [batch, samples // hop, bands]."""

    window: Tensor
    filters: Tensor

    def __init__(self, sample_rate: int, window: int, hop: int, bands: int) -> None:
        super().__init__()
        self.hop = hop
        filters = mel_filter_bank(
            window // 2 + 1, bands, 0, sample_rate / 2, sample_rate, mel_scale="slaney"
        )
        self.register_buffer("filters", torch.from_numpy(filters / filters.sum(0)).float(), False)
        self.register_buffer("window", torch.hann_window(window), False)

    def forward(self, waveform: Tensor) -> Tensor:
        with torch.autocast(waveform.device.type, enabled=False):
            return _Magnitudes.apply(_frames(waveform, self.window, self.hop)) @ self.filters


class MelDistance(nn.Module):
    """The mean absolute difference of log10 mel spectrograms, over several window lengths."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        windows = [2 ** round(math.log2(sample_rate * seconds)) for seconds in WINDOW_SECONDS]
        self.scales = nn.ModuleList(Mel(sample_rate, w, w // 2, max(w // 12, 2)) for w in windows)

    def forward(self, made: Tensor, real: Tensor) -> Tensor:
        """Map two [batch, samples] to [batch]."""
        gaps = [((mel(made) + FLOOR) / (mel(real) + FLOOR)).log10().abs() for mel in self.scales]
        return torch.stack([gap.mean((1, 2)) for gap in gaps]).mean(0)
