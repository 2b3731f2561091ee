"""Judges of likeness: between two voices, and between a sound and its caption."""

from dataclasses import replace

import torch
from torch import Tensor
from transformers import AutoFeatureExtractor, AutoModelForAudioXVector, ClapModel, ClapProcessor

from stepaudio.audio import Audio
from stepaudio.judges.base import Embedder, TextEmbedder
from stepaudio.judges.local import Pretrained

CLAP_SECONDS = 10


class XVector(Embedder):
    """A speaker verification model."""

    def __init__(
        self,
        pretrained: str = "microsoft/wavlm-base-plus-sv",
        device: str | torch.device | None = None,
    ) -> None:
        self._own = Pretrained(
            AutoModelForAudioXVector, AutoFeatureExtractor, pretrained, device, narrow=False
        )

    @torch.inference_mode()
    def embed(self, clip: Audio) -> Tensor:
        # Its convolutions need about a third of a second.
        margin = max(0.5 - clip.seconds, 0) / 2
        return self._own.model(**self._own.features([clip], margin)).embeddings[0].cpu()


class Clap(TextEmbedder):
    """LAION's CLAP. A long clip is the mean of its windows, of which CLAP would take one by lot."""

    def __init__(
        self, pretrained: str = "laion/clap-htsat-unfused", device: str | torch.device | None = None
    ) -> None:
        self._own = Pretrained(ClapModel, ClapProcessor, pretrained, device, narrow=False)

    @torch.inference_mode()
    def embed(self, clip: Audio) -> Tensor:
        clip = clip.resampled(self._own.processor.feature_extractor.sampling_rate)
        count = -(-len(clip.waveform) // (CLAP_SECONDS * clip.sample_rate))
        windows = [replace(clip, waveform=part) for part in clip.waveform.tensor_split(count)]
        outputs = self._own.model.get_audio_features(**self._own.features(windows))
        return outputs.pooler_output.mean(0).cpu()

    @torch.inference_mode()
    def embed_text(self, text: str) -> Tensor:
        inputs = self._own.processor.tokenizer(text, truncation=True, return_tensors="pt")
        outputs = self._own.model.get_text_features(**inputs.to(self._own.device))
        return outputs.pooler_output[0].cpu()
