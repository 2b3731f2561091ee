"""CSM's two transformers."""

from typing import Any

import torch
from torch import Tensor
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from stepaudio.backbones.llama import shape_of
from stepaudio.backbones.transformers import TransformersBackbone
from stepaudio.layers import Codebooks, CodeEmbedding, Rotary
from stepaudio.predictors import StackPredictor


class CsmBackbone(TransformersBackbone):
    """A Llama that reads text and never writes it."""

    has_text_head = False


class CsmPredictor(StackPredictor):
    """CSM's depth decoder, in which each position reads one code.

    Args:
        architecture: The fields of a Llama's config.
        tied: Whether it reads codes through the tables that feed the backbone.
    """

    frequencies: Tensor

    def __init__(
        self,
        backbone_width: int,
        codebooks: Codebooks,
        architecture: dict[str, Any],
        tied: bool = True,
    ) -> None:
        config = LlamaConfig(**architecture)
        embedding = (codebooks.embedding if tied else None) or CodeEmbedding(
            codebooks, backbone_width
        )
        super().__init__(backbone_width, codebooks, shape_of(config), embedding)
        self.register_buffer("frequencies", LlamaRotaryEmbedding(config).inv_freq.clone(), False)

    def read(self, codes: Tensor, first: int, carried: Tensor) -> tuple[Tensor, Tensor]:
        return self.projection(self.embedding(codes, first)), carried

    def rotary(self, positions: Tensor, dtype: torch.dtype) -> Rotary:
        return Rotary.at(positions, self.frequencies, dtype)
