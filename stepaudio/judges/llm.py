from collections.abc import Sequence

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from stepaudio.audio import Audio
from stepaudio.judges.base import Chat
from stepaudio.judges.local import Pretrained

ANSWER_TOKENS = 12
BATCH_SIZE = 16


class LocalChat(Chat):
    """An instruction-tuned text LLM, from the hub or a folder."""

    def __init__(self, pretrained: str, device: str | torch.device | None = None) -> None:
        self._own = Pretrained(AutoModelForCausalLM, AutoTokenizer, pretrained, device)
        tokenizer = self._own.processor
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokenizer.padding_side = "left"

    @torch.inference_mode()
    def answer(self, questions: Sequence[tuple[str, Audio | None]], seed: int = 0) -> list[str]:
        tokenizer, answers = self._own.processor, []
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            for start in range(0, len(questions), BATCH_SIZE):
                texts = [self._as_text(text) for text, _ in questions[start : start + BATCH_SIZE]]
                inputs = tokenizer.apply_chat_template(
                    [[{"role": "user", "content": text}] for text in texts],
                    add_generation_prompt=True,
                    padding=True,
                    return_dict=True,
                    return_tensors="pt",
                ).to(self._own.device)
                ids = self._own.model.generate(
                    **inputs, do_sample=True, max_new_tokens=ANSWER_TOKENS
                )
                new = ids[:, inputs["input_ids"].shape[1] :]
                answers += tokenizer.batch_decode(new, skip_special_tokens=True)
        return answers

    def _as_text(self, text: str) -> str:
        """The spelling of a special token must not open a turn of its own."""
        for token in self._own.processor.get_added_vocab():
            text = text.replace(token, " ")
        return text
