"""A codec with no weights, to copy as the start of your own."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stepaudio import Codec


class ExampleCodec(Codec):
    """Codes each frame's loudest pitch and its loudness, and plays them back as one tone."""

    licence = "Apache-2.0"
    sample_rate = 8000
    frame_rate = 25
    num_codebooks = 2
    codebook_size = 128
    # Later frames never change earlier samples, so the default stream plays at once.
    causal = True

    frame_size = 320
    decibels_per_code = 0.5

    def encode(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.encode_each(waveform, lengths, self._encode_clip)

    def decode(self, codes: Tensor) -> Tensor:
        cycles, quietness = codes[..., :1] + 1, codes[..., 1:]
        amplitude = 10 ** (-quietness * self.decibels_per_code / 20)
        phase = torch.arange(self.frame_size, device=codes.device) / self.frame_size
        return (amplitude * torch.sin(2 * torch.pi * cycles * phase)).flatten(1)

    def _encode_clip(self, clip: Tensor) -> Tensor:
        frames = F.pad(clip, (0, -len(clip) % self.frame_size)).view(-1, self.frame_size)
        amplitudes = 2 * torch.fft.rfft(frames, norm="forward").abs()
        amplitude, pitch = amplitudes[:, 1 : self.codebook_size + 1].max(1)
        quietness = -20 * amplitude.log10() / self.decibels_per_code
        return torch.stack([pitch, quietness.clamp(0, self.codebook_size - 1).round().long()], 1)
