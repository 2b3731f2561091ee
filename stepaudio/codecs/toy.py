"""A codec with no download, for tests and first experiments."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stepaudio.codecs.base import Codec
from stepaudio.codecs.quantizer import look_up, quantize
from stepaudio.errors import ConfigError

BANDS = 16
# Small blocks bound the table of distances when a codebook is large.
FRAMES_PER_BLOCK = 64


class ToyCodec(Codec):
    """Codes each frame's loudness in 16 bands, and plays it back as 16 tones.

    Different sounds get different codes, but words do not survive.
    """

    licence = "Apache-2.0"
    causal = True
    nested = True
    codebooks: Tensor

    def __init__(
        self,
        sample_rate: int = 8000,
        frame_rate: float = 12.5,
        num_codebooks: int = 4,
        codebook_size: int = 64,
    ) -> None:
        super().__init__()
        if min(sample_rate, frame_rate, num_codebooks, codebook_size) <= 0:
            raise ConfigError("Every option of the toy codec must be above zero.")
        self.sample_rate = sample_rate
        self.frame_rate = frame_rate
        self.num_codebooks = num_codebooks
        self.codebook_size = codebook_size
        self.frame_size = round(sample_rate / frame_rate)
        if self.frame_size < 2 * BANDS or abs(self.frame_size * frame_rate - sample_rate) > 1e-6:
            raise ConfigError(
                f"The toy codec needs a whole number of samples per frame, at least {2 * BANDS}, "
                f"but sample_rate / frame_rate is {sample_rate / frame_rate:g}. Change either."
            )
        # Integers and powers of two give the same bits, and so fingerprint, on every machine.
        seeded = torch.Generator().manual_seed(0)
        grid = torch.randint(-256, 257, (num_codebooks, codebook_size, BANDS), generator=seeded)
        scales = torch.tensor([0.5 ** (8 + level // 2) for level in range(num_codebooks)])
        self.register_buffer("codebooks", grid * scales[:, None, None])

    def encode(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        waveform = waveform.to(self.device)
        batch, samples = waveform.shape
        if lengths is not None:
            ends = torch.as_tensor(lengths, device=self.device)[:, None]
            waveform = waveform.where(torch.arange(samples, device=self.device) < ends, 0)
        frames = self.frames_for(samples)
        if not frames:
            return waveform.new_zeros(batch, 0, self.num_codebooks, dtype=torch.long)
        padded = F.pad(waveform.float(), (0, frames * self.frame_size - samples))
        blocks = padded.reshape(-1, self.frame_size).split(FRAMES_PER_BLOCK)
        norms = self.codebooks.square().sum(dim=-1)
        with torch.autocast(self.device.type, enabled=False):
            codes = [quantize(_band_levels(block), self.codebooks, norms) for block in blocks]
        return torch.cat(codes).view(batch, frames, self.num_codebooks)

    def decode(self, codes: Tensor) -> Tensor:
        levels = look_up(codes.to(self.device), self.codebooks).sum(dim=-2)
        # Whole cycles per frame keep each tone's phase across frames.
        cycles = (2 * torch.arange(BANDS, device=self.device) + 1) * self.frame_size // (4 * BANDS)
        phase = torch.arange(self.frame_size, device=self.device) / self.frame_size
        tones = torch.sin(2 * torch.pi * cycles[:, None] * phase)
        return (torch.sigmoid(4 * levels - 2) @ tones / BANDS).flatten(1).float()

    def codebook_vectors(self) -> Tensor:
        return self.codebooks.clone()


def _band_levels(frames: Tensor) -> Tensor:
    """Map [frames, samples] to [frames, bands], with -80 dB at -1 and -20 dB at 1."""
    power = torch.fft.rfft(frames, norm="forward").abs().square()
    bands = torch.stack([band.sum(dim=1) for band in power.tensor_split(BANDS, dim=1)], dim=1)
    return (torch.log10(bands + 1e-8) + 5) / 3
