"""The report's tokenizer behind the codec contract."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from stepaudio.codecs.base import Codec
from stepaudio.codecs.paper.decoder import Decoder, DecoderShape
from stepaudio.codecs.paper.encoder import Encoder, EncoderShape
from stepaudio.codecs.paper.quantizer import Quantizer
from stepaudio.codecs.paper.semantic import FEATURE_RATE, SemanticEncoder
from stepaudio.codecs.streams import CodecStream
from stepaudio.errors import ConfigError

FRAMES_AT_ONCE = 64


class StepAudioCodec(Codec):
    """One residual quantizer for all audio, over semantic and acoustic features.

    It starts untrained: `stepaudio fit --config tokenizer` writes a folder that `--codec` takes.

    Args:
        ssl: The frozen encoder: a transformers wav2vec2, HuBERT or WavLM, by hub name or folder.
        ssl_layers: How many of its layers run.
        encoder: The fields of an `EncoderShape`.
        decoder: The fields of a `DecoderShape`.
        latent_width: Of what is quantized.
        code_width: Of the space in which a code is looked up.
        stride: How many 50 Hz features make a frame.
    """

    causal = True
    nested = True

    def __init__(
        self,
        ssl: str | dict[str, Any] | None = None,
        ssl_layers: int = 6,
        encoder: dict[str, Any] | None = None,
        decoder: dict[str, Any] | None = None,
        latent_width: int = 512,
        code_width: int = 8,
        num_codebooks: int = 16,
        codebook_size: int = 2048,
        sample_rate: int = 24_000,
        stride: int = 4,
        ssl_licence: str | None = None,
    ) -> None:
        super().__init__()
        if ssl is None:
            raise ConfigError(
                "The codec `stepaudio` has no public weights. Train it with `stepaudio fit "
                "--config tokenizer`, and give the run's `codec` folder."
            )
        try:
            self._shapes = EncoderShape(**encoder or {}), DecoderShape(**decoder or {})
        except TypeError as error:
            raise ConfigError(f"The codec `stepaudio`: {error}. Check the recipe.") from error
        self.sample_rate, self.frame_rate = sample_rate, FEATURE_RATE / stride
        self.num_codebooks, self.codebook_size = num_codebooks, codebook_size
        self.stride, self.frame_size = stride, sample_rate * stride // FEATURE_RATE
        self.ssl = SemanticEncoder(ssl, ssl_layers)
        self.ssl.licence = ssl_licence or self.ssl.licence
        self.licence = f"its training data's terms; SSL encoder: {self.ssl.licence}"
        self.encoder = Encoder(self._shapes[0], sample_rate, self.ssl.width, stride, latent_width)
        self.quantizer = Quantizer(latent_width, num_codebooks, codebook_size, code_width)
        self.decoder = Decoder(self._shapes[1], latent_width, stride, self.frame_size)
        # Outside the module tree, so that a folder always gets the float32 weights.
        self._narrow_decoder: list[Decoder] = []

    def config(self) -> dict[str, Any]:
        encoder, decoder = map(vars, self._shapes)
        ssl = {"ssl": self.ssl.architecture(), "ssl_licence": self.ssl.licence}
        return super().config() | ssl | {"encoder": encoder, "decoder": decoder}

    def encode(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.encode_each(waveform, lengths, lambda clip: self._encode(clip, torch.float32))

    def encode_many(self, clips: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        return [self._encode(clip.to(self.device), dtype) for clip in clips]

    def decode(self, codes: Tensor) -> Tensor:
        return _Stream(self).decode_batch(codes)

    def stream(self) -> CodecStream:
        return _Stream(self)

    def codebook_vectors(self) -> Tensor:
        return self.quantizer.vectors()

    def set_decoder_dtype(self, dtype: torch.dtype) -> None:
        self._narrow_decoder = [] if dtype == torch.float32 else [deepcopy(self.decoder).to(dtype)]

    @torch.no_grad()
    def _encode(self, clip: Tensor, dtype: torch.dtype) -> Tensor:
        waveform = self.whole_frames(clip.float())[None]
        with torch.autocast(self.device.type, dtype, dtype != torch.float32):
            latents = self.encoder(waveform, self.ssl(waveform, self.sample_rate))
        return self.quantizer(latents).codes[0]


class _Stream(CodecStream):
    def __init__(self, codec: StepAudioCodec) -> None:
        self._codec = codec
        self._decoder = next(iter(codec._narrow_decoder), codec.decoder).to(codec.device)
        self._state = self._decoder.start()

    @torch.no_grad()
    def decode_batch(self, codes: Tensor) -> Tensor:
        device = self._codec.device
        with torch.autocast(device.type, enabled=False):
            latents = self._codec.quantizer.latents_of(codes.to(device))
            pieces = latents.split(FRAMES_AT_ONCE, 1)
            return torch.cat([self._decoder(piece, self._state) for piece in pieces], 1)

    def decode(self, codes: Tensor) -> Tensor:
        return self.decode_batch(codes[None])[0] if len(codes) else self.flush()

    def flush(self) -> Tensor:
        return torch.zeros(0, device=self._codec.device)
