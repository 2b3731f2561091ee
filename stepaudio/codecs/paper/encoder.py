"""The convolutional encoder, and its fusion with the self-supervised features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stepaudio.codecs.paper.semantic import FEATURE_RATE
from stepaudio.errors import ConfigError
from stepaudio.layers.spectra import FLOOR, Mel


@dataclass(frozen=True)
class EncoderShape:
    """
    Args:
        widths: The channels before the first stride, and after each.
        strides: They take the waveform, or the spectrogram, to 50 Hz.
        dilations: Of the residual units before each stride.
        mel_bands: If set, read a log-mel spectrogram and not the waveform. That learns in
            minutes, but hides the phase.
    """

    widths: Sequence[int] = (48, 96, 192, 384, 768, 1024)
    strides: Sequence[int] = (2, 3, 4, 4, 5)
    dilations: Sequence[int] = (1, 3, 9)
    mel_bands: int = 0


class SnakeBeta(nn.Module):
    """`x + sin²(αx) / β`, with a frequency α and a gain β for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.zeros(channels, 1))
        self.log_beta = nn.Parameter(torch.zeros(channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(x, (x * self.log_alpha.exp()).sin().square(), (-self.log_beta).exp())


class ResidualUnit(nn.Sequential):
    def __init__(self, width: int, kernel: int, dilation: int) -> None:
        wide = nn.Conv1d(width, width, kernel, dilation=dilation, padding="same")
        narrow = nn.Conv1d(width, width, 1)
        nn.init.zeros_(narrow.weight)
        super().__init__(SnakeBeta(width), wide, SnakeBeta(width), narrow)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _strided(before: int, after: int, stride: int) -> nn.Conv1d:
    return nn.Conv1d(before, after, 2 * stride, stride, padding=math.ceil(stride / 2))


class Encoder(nn.Module):
    def __init__(
        self, shape: EncoderShape, sample_rate: int, ssl_width: int, stride: int, width: int
    ) -> None:
        super().__init__()
        hop, rest = divmod(sample_rate, FEATURE_RATE * math.prod(shape.strides))
        if (
            rest
            or (hop > 1) != bool(shape.mel_bands)
            or len(shape.widths) != len(shape.strides) + 1
            or 1 in shape.strides
        ):
            raise ConfigError(
                "The encoder's strides, each 2 or more, must multiply to "
                f"{sample_rate // FEATURE_RATE}, or with `mel_bands` to a divisor of that. It "
                "needs one more width than strides."
            )
        self.mel = (
            Mel(sample_rate, 2 * (3 * hop // 2), hop, shape.mel_bands) if shape.mel_bands else None
        )
        kernel = 3 if shape.mel_bands else 7
        self.acoustic = nn.Sequential(
            nn.Conv1d(shape.mel_bands or 1, shape.widths[0], kernel, padding="same")
        )
        for before, after, step in zip(shape.widths, shape.widths[1:], shape.strides, strict=False):
            self.acoustic.extend(ResidualUnit(before, kernel, d) for d in shape.dilations)
            self.acoustic.extend([SnakeBeta(before), _strided(before, after, step)])
        self.fusion = _strided(shape.widths[-1] + ssl_width, width, stride)
        self.context = ResidualUnit(width, 3, 1)

    def forward(self, waveform: Tensor, features: Tensor) -> Tensor:
        """Map [batch, samples] and its SSL features to latents [batch, frames, width]."""
        if self.mel is None:
            x = 10 * waveform[:, None]
        else:
            x = (self.mel(waveform).mT + FLOOR).log10() + 3
        # At equal scale, the many SSL channels would drown the acoustic ones.
        x = torch.cat([self.acoustic(x), 0.1 * features.mT], 1)
        latents = self.context(self.fusion(x)).mT.float()
        return F.rms_norm(latents, latents.shape[-1:])
