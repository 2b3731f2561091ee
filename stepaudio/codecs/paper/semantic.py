"""The frozen self-supervised encoder."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel

from stepaudio.audio import Audio
from stepaudio.errors import ConfigError
from stepaudio.hub import architecture_of, from_hub, licence_of, load_pretrained, loading

FAMILIES = ("wav2vec2", "hubert", "wavlm")
SAMPLE_RATE, FEATURE_RATE = 16_000, 50
HOP = SAMPLE_RATE // FEATURE_RATE
PIECE, CONTEXT = 750, 25
"""Long clips are heard 15 s at a time, with half a second more on each side."""


class SemanticEncoder(nn.Module):
    """The first `layers` of a transformers wav2vec2, HuBERT or WavLM.

    `source` is a hub name or a folder, or a config with its `model_type`, for random weights.
    """

    def __init__(self, source: str | dict[str, Any], layers: int) -> None:
        super().__init__()
        with loading(what := f"the SSL encoder {source if isinstance(source, str) else ''}"):
            config: Any = (
                from_hub(AutoConfig.from_pretrained, source)
                if isinstance(source, str)
                else AutoConfig.for_model(**source)
            )
            if config.model_type not in FAMILIES or math.prod(config.conv_stride) != HOP:
                raise ConfigError(
                    f"The SSL encoder must be one of {', '.join(FAMILIES)}, at 50 Hz."
                )
            if not 1 <= layers <= config.num_hidden_layers:
                raise ConfigError(f"ssl_layers is {layers}. Give 1 to {config.num_hidden_layers}.")
            # With no masking, the model has no weights that some checkpoints lack.
            config.update(
                {"num_hidden_layers": layers, "mask_time_prob": 0.0, "mask_feature_prob": 0.0}
            )
            self.model: Any = (
                load_pretrained(AutoModel, source, what, config=config, dtype=torch.float32)
                if isinstance(source, str)
                else AutoModel.from_config(config, dtype=torch.float32)
            )
        self.requires_grad_(False)
        self.licence = licence_of(source, None) if isinstance(source, str) else "not stated"
        self.width: int = config.hidden_size
        strides = [math.prod(config.conv_stride[:n]) for n in range(len(config.conv_stride))]
        self._margin = (
            sum((k - 1) * s for k, s in zip(config.conv_kernel, strides, strict=True)) + 1 - HOP
        )

    def architecture(self) -> dict[str, Any]:
        return architecture_of(self.model)

    @torch.no_grad()
    def forward(self, waveform: Tensor, sample_rate: int) -> Tensor:
        """Map [batch, samples], of whole features, to [batch, features, width] at unit scale."""
        count = waveform.shape[1] * FEATURE_RATE // sample_rate
        rows = [Audio(row, sample_rate).resampled(SAMPLE_RATE).waveform for row in waveform]
        x = torch.stack(rows).to(waveform.device)
        x = F.layer_norm(x, x.shape[1:], eps=1e-7)
        before = self._margin // 2
        x = F.pad(x, (before, count * HOP + self._margin - before - x.shape[1]))
        pieces = []
        for start in range(0, count, PIECE):
            first, last = max(start - CONTEXT, 0), min(start + PIECE + CONTEXT, count)
            states = self.model(x[:, first * HOP : last * HOP + self._margin]).last_hidden_state
            pieces.append(states[:, start - first :][:, :PIECE].float())
        return F.layer_norm(torch.cat(pieces, 1), [self.width])
