"""Llama and Qwen checkpoints on our own layers, which decode with far fewer operations."""

from typing import Any

import torch
from torch import Tensor, nn

from stepaudio.backbones.rotary import RotaryBackbone
from stepaudio.layers import Linear, RMSNorm, Transformer, TransformerShape


class LlamaDecoder(RotaryBackbone):
    """The weights of a transformers model that `fits`, with fused projections."""

    @staticmethod
    def fits(config: Any) -> bool:
        return (
            config.model_type in ("llama", "mistral", "qwen2", "qwen3")
            and config.hidden_act == "silu"
            and config.rope_parameters["rope_type"] in ("default", "linear", "llama3")
            and not getattr(config, "sliding_window", None)
        )

    def __init__(self, lm: Any, has_text_head: bool = True) -> None:
        super().__init__()
        self.has_text_head = has_text_head
        config, model = lm.config, lm.model
        self.text_size, self.width = lm.lm_head.weight.shape
        self.max_positions = config.max_position_embeddings
        self.transformer = transformer_of(model)
        self.embedding = model.embed_tokens
        self.head = Linear.of(lm.lm_head.weight) if has_text_head else nn.Identity()
        self.register_buffer("frequencies", model.rotary_emb.inv_freq)


def shape_of(config: Any) -> TransformerShape:
    return TransformerShape(
        config.num_hidden_layers,
        config.hidden_size,
        config.intermediate_size,
        config.num_attention_heads,
        config.num_key_value_heads,
        getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads,
        config.rms_norm_eps,
        head_norm=config.model_type == "qwen3",
    )


def transformer_of(model: Any) -> Transformer:
    """The `layers` and last `norm` of a transformers model of the Llama kind, as ours."""
    shape = shape_of(model.config)
    with torch.device("meta"):
        transformer = Transformer(shape)
    for block, layer in zip(transformer.blocks, model.layers, strict=True):
        _take_layer(block, layer, shape)
    transformer.norm.weight = model.norm.weight
    return transformer


def use_lean_norms(lm: Any) -> None:
    """Give the blocks of a model that `fits` our norms, which train in less time and memory."""
    for layer in lm.model.layers:
        for name in ("input_layernorm", "post_attention_layernorm"):
            norm = RMSNorm(lm.config.hidden_size, eps=lm.config.rms_norm_eps)
            norm.weight = getattr(layer, name).weight
            setattr(layer, name, norm)


def _take_layer(block: Any, layer: Any, shape: TransformerShape) -> None:
    ours, theirs = block.attention, layer.self_attn
    ours.norm.weight = layer.input_layernorm.weight
    ours.qkv = _fuse(theirs.q_proj, theirs.k_proj, theirs.v_proj)
    ours.out = _fuse(theirs.o_proj)
    if shape.head_norm:
        gains = [theirs.q_norm.weight] * shape.heads + [theirs.k_norm.weight] * shape.key_heads
        ours.head_norm.weight = nn.Parameter(torch.stack(gains)[:, None])
    block.feed_forward.norm.weight = layer.post_attention_layernorm.weight
    block.feed_forward.gate_up = _fuse(layer.mlp.gate_proj, layer.mlp.up_proj)
    block.feed_forward.down = _fuse(layer.mlp.down_proj)


def _fuse(*layers: nn.Linear) -> Linear:
    if len(layers) == 1:
        return Linear.of(layers[0].weight, layers[0].bias)
    biases: list[Tensor] = [layer.bias for layer in layers if layer.bias is not None]
    weight = torch.cat([layer.weight for layer in layers])
    return Linear.of(weight, torch.cat(biases) if biases else None)
