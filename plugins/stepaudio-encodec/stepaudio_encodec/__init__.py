"""Meta's EnCodec (arXiv 2210.13438), through its publisher's package."""

from pathlib import Path
from typing import Any

import torch
from encodec import EncodecModel
from safetensors.torch import load_file, save_file
from torch import Tensor

from stepaudio import Codec
from stepaudio.codecs import CodecStream
from stepaudio.codecs.base import WEIGHTS_FILE
from stepaudio.errors import ConfigError
from stepaudio.files import atomic
from stepaudio.hub import loading
from stepaudio.registry import build
from stepaudio_encodec.stream import EncodecStream


class Encodec(Codec):
    """The mono model of 24 kHz, with 75 frames a second.

    Args:
        pretrained: 24khz, or a `.th` file of the publisher's.
        num_codebooks: 1 to 32. Each takes 0.75 kbit/s.
    """

    licence = "CC-BY-NC-4.0 (EnCodec 0.1.1, by Meta)"
    nested = True
    decoder_parts = ("model.decoder",)

    def __init__(self, pretrained: str = "24khz", num_codebooks: int = 8) -> None:
        super().__init__()
        if pretrained == "48khz":
            raise ConfigError(
                "The 48 kHz EnCodec is stereo, and needs a scale beside its codes. Use 24khz."
            )
        with loading(f"EnCodec from {pretrained!r}, which must be 24khz or a file"):
            self.model: Any = EncodecModel.encodec_model_24khz(pretrained == "24khz")
            if Path(pretrained).is_dir():
                self.load_state_dict(load_file(Path(pretrained) / WEIGHTS_FILE))
            elif pretrained != "24khz":
                self.model.load_state_dict(torch.load(pretrained, "cpu", weights_only=True))
        self.requires_grad_(False)
        self.sample_rate, self.frame_rate = self.model.sample_rate, self.model.frame_rate
        self.num_codebooks, self.codebook_size = num_codebooks, self.model.quantizer.bins
        if not 1 <= num_codebooks <= self.model.quantizer.n_q:
            raise ConfigError(
                f"EnCodec has {self.model.quantizer.n_q} codebooks. Use 1 to that many."
            )
        if not self.codebook_vectors().flatten(1).any(1).all():
            raise ConfigError(f"The codebooks of {pretrained} are all zeros. Give trained weights.")

    def encode(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.encode_each(waveform, lengths, self._encode_clip)

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return self.model.decode([(codes.to(self.device).mT, None)])[:, 0]

    def stream(self) -> CodecStream:
        return EncodecStream(self.model, self.device)

    def codebook_vectors(self) -> Tensor:
        return torch.stack(
            [layer.codebook for layer in self.model.quantizer.vq.layers[: self.num_codebooks]]
        )

    def config(self) -> dict[str, Any]:
        return {"num_codebooks": self.num_codebooks}

    def save_weights(self, folder: Path) -> None:
        # On a GPU, the LSTM's weights are views of one buffer, which safetensors refuses.
        with atomic(folder / WEIGHTS_FILE) as draft:
            save_file({name: tensor.cpu() for name, tensor in self.state_dict().items()}, draft)

    @classmethod
    def restore(cls, spec: dict[str, Any], folder: Path) -> Codec:
        return build(cls, spec | {"pretrained": str(folder.absolute())})

    def _encode_clip(self, clip: Tensor) -> Tensor:
        latents = self.model.encoder(clip[None, None])
        return self.model.quantizer.vq.encode(latents, self.num_codebooks)[:, 0].T
