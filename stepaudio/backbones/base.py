from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn

from stepaudio.layers import Attention, CacheView, repeated_layers
from stepaudio.registry import Component
from stepaudio.tokenizer import TextTokenizer


class Backbone(Component, nn.Module, ABC):
    """A causal model over time, with one position for each text token or audio frame.

    A subclass sets `width` and `text_size` (its rows of text logits), and `max_positions` if
    it has a limit. One without a text head sets `has_text_head` to False.
    """

    kind = "backbone"
    width: int
    text_size: int
    max_positions: int = 2**20
    has_text_head: bool = True
    origin: str | None = None
    """The hub name of the LLM that it started as, which text retention is measured against."""
    has_static_step: bool = False
    """Whether `step` never waits for the device, so that a CUDA graph can capture it."""
    takes_attention: bool = False
    """Whether `run` is implemented, and calls each of `blocks` once."""
    takes_any_positions: bool = False
    """Whether the positions of `run` may be fractions, in any order, as rotary ones may."""

    @abstractmethod
    def embed(self, ids: Tensor) -> Tensor:
        """Embed text ids [...] as [..., width], with any scaling."""

    @abstractmethod
    def forward(self, x: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        """Map embeddings to states, both [batch, length, width].

        A position attends only to itself and earlier ones of its run in `segments`.
        `positions`, also [batch, length], restart at 0 with each run.
        """

    @abstractmethod
    def text_logits(self, states: Tensor) -> Tensor:
        """Map [..., width] to [..., text_size], with any scaling or capping."""

    def run(self, x: Tensor, positions: Tensor, attend: Attention) -> Tensor:
        """As `forward`, with `attend` alone mixing positions. Context parallelism needs this."""
        raise NotImplementedError

    def text_weight(self) -> Tensor | None:
        """The matrix [text_size, width], if text logits are a plain product. The loss is leaner."""
        return None

    def blocks(self) -> list[nn.Module]:
        """The layers to shard, compile or recompute one by one."""
        return repeated_layers(self)

    def step(self, x: Tensor, view: CacheView) -> Tensor:
        """Return the states of `x`, which stands at `view.positions` of the caller's cache.

        Any chunking matches `forward`. Without `run`, this keeps the inputs and runs them all
        again.
        """
        if self.takes_attention:
            return self.run(x, view.positions, view)
        history = view.extend("inputs", x[:, None])[:, 0]
        positions = torch.arange(view.span, device=x.device).expand(len(x), -1)
        states = self(history, positions, torch.zeros_like(positions))
        return states.gather(1, view.positions[..., None].expand_as(x))

    @classmethod
    def outline(cls, **options: Any) -> Self:
        """Build on the meta device, for counting. Override this if `blank` reads weights."""
        return cls.blank(**options)

    def tokenizer(self) -> TextTokenizer:
        """The tokenizer that a new model takes; by default 256 bytes and an end."""
        return TextTokenizer.of_bytes()
