"""The Descript Audio Codec (arXiv 2306.06546), through its publisher's package."""

import inspect
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import dac
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from stepaudio import Codec
from stepaudio.codecs import CodecStream, OverlapStream, measure_reach
from stepaudio.codecs.base import WEIGHTS_FILE
from stepaudio.errors import ConfigError
from stepaudio.files import atomic
from stepaudio.hub import loading
from stepaudio.registry import build

PUBLISHED = {
    "44khz": ("44khz", "8kbps"),
    "44khz-16kbps": ("44khz", "16kbps"),
    "24khz": ("24khz", "8kbps"),
    "16khz": ("16khz", "8kbps"),
}
ARCHITECTURE_FILE = "architecture.json"
PROBE_FRAMES = 49


class Dac(Codec):
    """It is not causal, so it streams with an overlap that it measures on its own decoder.

    Args:
        pretrained: 44khz, 44khz-16kbps, 24khz or 16khz; or a `.pth` file of the publisher's.
        num_codebooks: How many to use; by default all.
    """

    licence = "MIT (DAC, by Descript)"
    nested = True
    decoder_parts = ("model.decoder",)

    def __init__(self, pretrained: str = "44khz", num_codebooks: int | None = None) -> None:
        super().__init__()
        with loading(
            f"DAC from {pretrained!r}, which must be a file or one of {', '.join(PUBLISHED)}"
        ):
            self._architecture, weights = _read(pretrained)
            self.model = dac.DAC(**self._architecture)
            self.model.load_state_dict(weights)
        self.requires_grad_(False)
        self.sample_rate = self.model.sample_rate
        self.frame_size = int(self.model.hop_length)
        self.frame_rate = self.sample_rate / self.frame_size
        self.codebook_size = self.model.codebook_size
        self.num_codebooks = self.model.n_codebooks if num_codebooks is None else num_codebooks
        if not 1 <= self.num_codebooks <= self.model.n_codebooks:
            raise ConfigError(
                f"This DAC has {self.model.n_codebooks} codebooks. Use 1 to that many."
            )

    def encode(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.encode_each(waveform, lengths, self._encode_clip)

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            latents = self.model.quantizer.from_codes(codes.to(self.device).mT)[0]
            sound = self.model.decode(latents)[:, 0]
        # With an odd stride, the decoder stops a few samples short.
        return F.pad(sound, (0, codes.shape[1] * self.frame_size - sound.shape[1]))

    def stream(self) -> CodecStream:
        return OverlapStream(self.decode, self.device, self.reach)

    @cached_property
    def reach(self) -> int:
        """How many frames a stream lags by."""
        seeded = torch.Generator().manual_seed(0)
        codes = torch.randint(
            self.codebook_size, (PROBE_FRAMES, self.num_codebooks), generator=seeded
        )
        return measure_reach(self.decode, codes)

    @torch.no_grad()
    def codebook_vectors(self) -> Tensor:
        used = self.model.quantizer.quantizers[: self.num_codebooks]
        return torch.stack([q.out_proj(q.codebook.weight.T[None])[0].T for q in used])

    def config(self) -> dict[str, Any]:
        return {"num_codebooks": self.num_codebooks}

    def save_weights(self, folder: Path) -> None:
        with atomic(folder / WEIGHTS_FILE) as draft:
            save_file(self.model.state_dict(), draft)
        (folder / ARCHITECTURE_FILE).write_text(json.dumps(self._architecture))

    @classmethod
    def restore(cls, spec: dict[str, Any], folder: Path) -> Codec:
        return build(cls, spec | {"pretrained": str(folder.absolute())})

    def _encode_clip(self, clip: Tensor) -> Tensor:
        padded = self.model.preprocess(clip[None, None], self.sample_rate)
        return self.model.encode(padded, self.num_codebooks)[1][0].T


def _read(source: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    path = dac.utils.download(*PUBLISHED[source]) if source in PUBLISHED else Path(source)
    if path.is_dir():
        return json.loads((path / ARCHITECTURE_FILE).read_bytes()), load_file(path / WEIGHTS_FILE)
    # The package's own loader runs code from the file, and passes over missing weights.
    saved = torch.load(path, "cpu", weights_only=True)
    options = inspect.signature(dac.DAC).parameters.keys() & saved["metadata"]["kwargs"].keys()
    return {name: saved["metadata"]["kwargs"][name] for name in sorted(options)}, saved[
        "state_dict"
    ]
