"""The transformer, cache, code tables and sampler that all our own networks share."""

from stepaudio.layers.attention import Attention, PackedAttention, causal_attention
from stepaudio.layers.cache import Cache, CacheView
from stepaudio.layers.codes import Codebooks, CodeEmbedding, CodeHead
from stepaudio.layers.context import SplitAttention
from stepaudio.layers.linear import Linear
from stepaudio.layers.sampling import Sampler, Sampling
from stepaudio.layers.transformer import (
    RMSNorm,
    Rotary,
    SwiGLU,
    Transformer,
    TransformerShape,
    repeated_layers,
)

__all__ = [
    "Attention",
    "Cache",
    "CacheView",
    "CodeEmbedding",
    "CodeHead",
    "Codebooks",
    "Linear",
    "PackedAttention",
    "RMSNorm",
    "Rotary",
    "Sampler",
    "Sampling",
    "SplitAttention",
    "SwiGLU",
    "Transformer",
    "TransformerShape",
    "causal_attention",
    "repeated_layers",
]
