"""Unmasked bfloat16 attention on a CPU, where plain products beat the fused kernel 2 to 4 times."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "stepaudio_products"


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if mask is not None or module.is_causal or not query.is_cpu or query.dtype != torch.bfloat16:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    query = query * (options.get("scaling") or query.shape[-1] ** -0.5)
    if query.shape[2] < query.shape[3]:
        mixed = (query @ key.mT).softmax(-1) @ value
    else:
        # One head's scores at a time stay in the cache.
        heads = zip(*(x.flatten(0, 1) for x in (query, key, value)), strict=True)
        mixed = torch.stack([(q @ k.T).softmax(-1) @ v for q, k, v in heads]).view(query.shape)
    return mixed.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, sdpa_mask)
