"""OpenAI's Whisper as a recogniser."""

import re
from collections.abc import Sequence

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

from stepaudio.audio import Audio
from stepaudio.judges import attention
from stepaudio.judges.base import Recogniser
from stepaudio.judges.local import Pretrained
from stepaudio.prompt import tidy

WINDOW_SECONDS = 30
BATCH_SIZE = 8
# Above any language's speech. It ends the loops into which noise can send the model.
TOKENS_PER_SECOND, SPARE_TOKENS, MOST_TOKENS = 25, 12, 440


def before_loop(text: str) -> str:
    """Cut a text that never ended after the first turn of its loop.

    One loop would otherwise add as many errors as dozens of bad clips.
    """
    loop = re.search(r"(.{2,80}?)\1{3,}", text)
    return text if loop is None else text[: loop.end(1)]


class Whisper(Recogniser):
    """`pretrained` is a hub name or a folder, in transformers' format."""

    def __init__(
        self, pretrained: str = "openai/whisper-base", device: str | torch.device | None = None
    ) -> None:
        self._own = Pretrained(
            WhisperForConditionalGeneration, WhisperProcessor, pretrained, device
        )
        self._own.model.set_attn_implementation(attention.NAME)

    @torch.inference_mode()
    def transcribe(self, clips: Sequence[Audio], language: str | None = None) -> list[str]:
        order = sorted(range(len(clips)), key=lambda place: clips[place].seconds)
        short = [place for place in order if clips[place].seconds <= WINDOW_SECONDS]
        batches = [short[start : start + BATCH_SIZE] for start in range(0, len(short), BATCH_SIZE)]
        texts: dict[int, str] = {}
        for batch in batches + [[place] for place in order[len(short) :]]:
            texts |= zip(batch, self._hear([clips[n] for n in batch], language), strict=True)
        return [tidy(texts[place]) for place in range(len(clips))]

    def _hear(self, clips: list[Audio], language: str | None) -> list[str]:
        seconds, own = clips[-1].seconds, self._own
        is_long = seconds > WINDOW_SECONDS
        padding = "longest" if is_long else "max_length"
        inputs = own.features(clips, padding=padding, truncation=False, return_attention_mask=True)
        if own.device.type == "cpu" and not is_long:
            # A whole batch's activations would not fit the cache.
            encoder = own.model.get_encoder()
            states = [encoder(one).last_hidden_state for one in inputs.input_features.split(1)]
            inputs = {"encoder_outputs": BaseModelOutput(torch.cat(states))}
        most = min(round(TOKENS_PER_SECOND * seconds) + SPARE_TOKENS, MOST_TOKENS)
        ids = own.model.generate(
            **inputs,
            **self._hints(language),
            return_timestamps=is_long,
            max_new_tokens=most,
        )
        texts = own.processor.batch_decode(ids, skip_special_tokens=True)
        lengths = (ids < own.processor.tokenizer.eos_token_id).sum(1).tolist()
        return [
            before_loop(text) if length >= most and not is_long else text
            for text, length in zip(texts, lengths, strict=True)
        ]

    def _hints(self, language: str | None) -> dict[str, str]:
        known = getattr(self._own.model.generation_config, "lang_to_id", None) or {}
        token = f"<|{(language or '').lower().partition('-')[0]}|>"
        return {"language": token, "task": "transcribe"} if token in known else {}
