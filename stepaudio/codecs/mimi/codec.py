"""Mimi behind the codec contract."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stepaudio.codecs.base import Codec
from stepaudio.codecs.mimi import checkpoint
from stepaudio.codecs.mimi.layers import Layer, Past
from stepaudio.codecs.mimi.networks import build_decoder, build_encoder
from stepaudio.codecs.mimi.packed import PackedEncoder
from stepaudio.codecs.streams import CodecStream
from stepaudio.errors import ConfigError
from stepaudio.registry import build

WEIGHTS_FOLDER = "weights"


class Mimi(Codec):
    """Kyutai's causal speech codec: 24 kHz, 12.5 frames a second, up to 32 codebooks of 2048.

    `pretrained` is a hub name, or a folder that transformers' `MimiModel` can load.
    """

    licence = "CC-BY-4.0 (Mimi, by Kyutai)"
    causal = True
    nested = True

    def __init__(
        self, pretrained: str = "kyutai/mimi", revision: str | None = None, num_codebooks: int = 16
    ) -> None:
        super().__init__()
        self.pretrained = str(pretrained)
        folder = Path(pretrained).expanduser()
        self.revision: str | None = None
        if not (folder.is_dir() or folder.is_absolute()):
            folder = checkpoint.download(self.pretrained, revision)
            self.revision = folder.name
        self.model = checkpoint.read(folder)
        config = self.model.config
        if not 1 <= num_codebooks <= config.num_quantizers:
            raise ConfigError(
                f"Mimi cannot use {num_codebooks} codebooks. Set num_codebooks to a number from "
                f"1 to {config.num_quantizers}."
            )
        self.sample_rate = config.sampling_rate
        self.frame_rate = config.frame_rate
        self.num_codebooks = num_codebooks
        self.codebook_size = config.codebook_size
        self._decoder_dtype = torch.float32

    def encode(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.encode_each(
            waveform, lengths, lambda clip: self._encoder(clip[:, None], Past())
        )

    @torch.no_grad()
    def encode_many(self, clips: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        if dtype not in self._packed_encoders:
            self._packed_encoders[dtype] = PackedEncoder(self.model, self.codebook_vectors(), dtype)
        with torch.autocast(self.device.type, enabled=False):
            return self._packed_encoders[dtype]([clip.to(self.device).float() for clip in clips])

    def decode(self, codes: Tensor) -> Tensor:
        return torch.stack([self.stream().decode(row) for row in codes])

    def stream(self) -> CodecStream:
        return MimiStream(self._decoder, self.device)

    def codebook_vectors(self) -> Tensor:
        return torch.stack(
            [
                book.embed_sum / book.cluster_usage.clamp(min=book.epsilon)[:, None]
                for book in self._books()
            ]
        )

    def set_decoder_dtype(self, dtype: torch.dtype) -> None:
        if dtype != self._decoder_dtype:
            self._decoder_dtype = dtype
            self._forget_networks()

    @cached_property
    def fingerprint(self) -> str:
        return super().fingerprint

    def encoding_tensors(self) -> Iterator[Tensor]:
        quantizer = self.model.quantizer
        for part in checkpoint.encoder_of(self.model):
            yield from (weight for _, weight in sorted(part.named_parameters()))
        for name, weight in sorted(quantizer.named_parameters()):
            if "input_proj" in name:
                yield weight
        for book in self._books():
            yield from (book.embed_sum, book.cluster_usage)

    def config(self) -> dict[str, Any]:
        return {
            "pretrained": self.pretrained,
            "revision": self.revision,
            "num_codebooks": self.num_codebooks,
        }

    def save_weights(self, folder: Path) -> None:
        if self.revision is None:
            checkpoint.write(self.model, folder / WEIGHTS_FOLDER)

    @classmethod
    def restore(cls, spec: dict[str, Any], folder: Path) -> Codec:
        if spec.get("revision") is None:
            spec = spec | {"pretrained": str(folder.absolute() / WEIGHTS_FOLDER)}
        return build(cls, spec)

    def _books(self) -> list[Any]:
        semantic = self.model.quantizer.semantic_residual_vector_quantizer.layers
        acoustic = self.model.quantizer.acoustic_residual_vector_quantizer.layers
        return [layer.codebook for layer in [*semantic, *acoustic][: self.num_codebooks]]

    # The networks hold rearranged copies of the weights, made on first use.

    @cached_property
    def _encoder(self) -> Layer:
        return build_encoder(self.model, self.codebook_vectors())

    @cached_property
    def _packed_encoders(self) -> dict[torch.dtype, PackedEncoder]:
        return {}

    @cached_property
    def _decoder(self) -> Layer:
        return build_decoder(self.model, self.codebook_vectors(), self._decoder_dtype)

    def _forget_networks(self) -> None:
        for name in ("_encoder", "_packed_encoders", "_decoder"):
            vars(self).pop(name, None)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        # Every move to another device comes through here, a parent module's included.
        self._forget_networks()
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # Packed weights can be neither copied nor sent to a worker process.
        self._forget_networks()
        return super().__getstate__()


class MimiStream(CodecStream):
    """Returns each frame's sound at once, at a cost that does not grow with the clip."""

    def __init__(self, decoder: Layer, device: torch.device) -> None:
        self._decoder = decoder
        self._device = device
        self._past = Past()

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        if not len(codes):
            return self.flush()
        with torch.autocast(self._device.type, enabled=False):
            return self._decoder(codes.to(self._device), self._past).flatten().float()

    def flush(self) -> Tensor:
        return torch.zeros(0, device=self._device)
