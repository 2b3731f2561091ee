from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stepaudio.errors import ConfigError
from stepaudio.layouts.script import ScriptLayout
from stepaudio.registry import Spec
from stepaudio.tokenizer import TextTokenizer


class AlignedLayout(ScriptLayout):
    """The script layout, in which each frame's rotary position lies near that of its letters.

    Audio starts again at the first of the words before it, and advances at the `pace` of speech.
    A small model then finds its place in the text in minutes, rather than hours.

    Args:
        pace: Text tokens for each frame; by default it is measured on the training corpus.
    """

    keeps_time = True

    def __init__(
        self,
        tokenizer: TextTokenizer,
        text_size: int,
        num_codebooks: int,
        codebook_size: int,
        normalizer: Spec = "english",
        pace: float | None = None,
    ) -> None:
        super().__init__(tokenizer, text_size, num_codebooks, codebook_size, normalizer)
        if pace is not None and not 0 < pace < 100:
            raise ConfigError(
                f"The layout's pace is {pace}. Give text tokens a frame, such as 1.2."
            )
        self.pace = pace

    def config(self) -> dict[str, Any]:
        return super().config() | {"pace": self.pace}

    def calibrate(self, speech: Sequence[tuple[str, int]]) -> None:
        if self.pace is None and speech:
            tokens = sum(len(self._words(text)) for text, _ in speech)
            self.pace = round(tokens / sum(frames for _, frames in speech), 3)

    def clock(self, tokens: Tensor, positions: Tensor) -> Tensor:
        index = torch.arange(tokens.shape[1], device=tokens.device)

        def latest(chosen: Tensor) -> Tensor:
            return (index * chosen).cummax(1).values

        def before(values: Tensor) -> Tensor:
            return F.pad(values, (1, -1))

        is_audio = (tokens >= self.first_code) | (tokens == self.marker("audio"))
        opens_text = (positions == 0) | (before(is_audio) & ~is_audio)
        is_words = tokens == self.marker("words")
        # One is added, so that words at index 0 differ from none.
        words_so_far = before(((index + 1) * is_words).cummax(1).values)
        first_words = is_words & (words_so_far <= latest(opens_text))
        start = positions.gather(1, latest(first_words | opens_text))
        elapsed = index - latest(~is_audio | (positions == 0))
        return torch.where(is_audio, start + (self.pace or 1.0) * elapsed, positions)
