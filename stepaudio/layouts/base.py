from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stepaudio.errors import PromptError
from stepaudio.layouts.positions import Example
from stepaudio.prompt import Prompt
from stepaudio.registry import Component
from stepaudio.tokenizer import TextTokenizer


@dataclass(frozen=True)
class Reference:
    """A clip to take a voice from: its `codes` [frames, codebooks], its words, whose it is."""

    codes: Tensor
    text: str | None = None
    speaker: str | None = None


@dataclass(frozen=True)
class Exchange:
    """A round of conversation: the codes `heard`, the `text` of the reply, the codes `said`."""

    heard: Tensor
    text: str | None = None
    said: Tensor | None = None


class Layout(Component, ABC):
    """Renders prompts and clips as positions, and says how audio ends.

    The model supplies the arguments. Tokens run: `text_size` text ids, the `markers`, then
    `table_size` values of `c0`.
    """

    kind = "layout"
    context = ("tokenizer", "text_size", "num_codebooks", "codebook_size")
    markers: tuple[str, ...] = ()
    has_c0_rows: bool = True
    """Whether `c0` has an input row of its own, beside its share of the frame's embedding."""
    ties_to_codec: bool = True
    """Whether tables of the codec's own size start from its vectors."""
    keeps_time: bool = False
    """Whether `clock` is overridden."""

    def __init__(
        self, tokenizer: TextTokenizer, text_size: int, num_codebooks: int, codebook_size: int
    ) -> None:
        self.tokenizer = tokenizer
        self.text_size = text_size
        self.num_codebooks = num_codebooks
        self.codebook_size = codebook_size
        self.table_size = codebook_size
        """Rows in each table of codes. Those past `codebook_size` are never drawn."""

    @abstractmethod
    def speak(
        self,
        prompt: Prompt,
        codes: Tensor | None = None,
        references: Sequence[Reference] = (),
        ended: bool = True,
    ) -> Example:
        """A request for audio, followed by the supervised `codes` if they are given.

        Unless the audio has `ended`, the example stops at its last frame, ready to go on.
        """

    @abstractmethod
    def ends(self, token: int, frame: Sequence[int]) -> bool:
        """Whether a generated position closes the audio, and is no part of it."""

    def listen(self, codes: Tensor, question: str | None, answer: str | None = None) -> Example:
        """A clip and a question about it (None asks for its words), then the supervised answer."""
        raise PromptError(f"This model's layout, {type(self).__name__}, cannot answer in text.")

    def converse(self, exchanges: Sequence[Exchange]) -> Example:
        """Rounds of conversation, with the replies supervised. It stops at the first gap."""
        raise PromptError(f"This model's layout, {type(self).__name__}, cannot converse.")

    def allowed(self, may_end: bool) -> Tensor:
        """Which of the markers and values of `c0` may come next within audio."""
        ids = torch.arange(len(self.markers) + self.table_size) - len(self.markers)
        return (ids >= 0) & (ids < self.codebook_size)

    def clock(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """The positions that the backbone is told, for rows [batch, length] of packed examples.

        Each may depend only on the tokens up to it.
        """
        return positions

    def calibrate(self, speech: Sequence[tuple[str, int]]) -> None:
        """Measure a training corpus: some of its texts, each with its number of frames."""
        return

    @property
    def first_code(self) -> int:
        """The token of `c0` = 0. Every token from here on is an audio position."""
        return self.text_size + len(self.markers)

    def marker(self, name: str) -> int:
        return self.text_size + self.markers.index(name)

    def tokens(self, ids: Sequence[int], supervised: bool = False) -> Example:
        """Text or marker positions."""
        codes = torch.zeros(len(ids), self.num_codebooks, dtype=torch.long)
        targets = torch.full((len(ids),), supervised)
        return Example(torch.tensor(ids, dtype=torch.long), codes, targets)

    def frames(self, codes: Tensor, supervised: bool = False) -> Example:
        """Audio positions, from `codes` [frames, codebooks]."""
        return Example(codes[:, 0] + self.first_code, codes, torch.full((len(codes),), supervised))

    def document(self, ids: Sequence[int]) -> Example:
        """Plain text, as the LLM was pretrained on it."""
        return self.tokens([*self.tokenizer.opening, *ids], supervised=True)
