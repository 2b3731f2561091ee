"""Sequences of positions: one example, and several packed end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Example:
    """One sequence. Tokens are text ids, then markers, then `c0` codes, in one range."""

    tokens: Tensor
    """[length]"""
    codes: Tensor
    """[length, codebooks]: the frame at each audio position, and zeros elsewhere."""
    supervised: Tensor
    """[length]: whether the position is a target, to be predicted from the one before it."""
    shared: int = 0
    """How many opening positions other prompts are likely to repeat, such as a voice's."""

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, part: slice) -> "Example":
        return Example(self.tokens[part], self.codes[part], self.supervised[part])

    @classmethod
    def join(cls, parts: Sequence["Example"], shared: int = 0) -> Self:
        return cls(
            torch.cat([part.tokens for part in parts]),
            torch.cat([part.codes for part in parts]),
            torch.cat([part.supervised for part in parts]),
            shared,
        )


class Batch(NamedTuple):
    """Examples end to end in one row, with no padding. Each field is [1, length, ...]."""

    tokens: Tensor
    codes: Tensor
    supervised: Tensor
    positions: Tensor
    segments: Tensor
    tasks: Tensor
    """The number under which each position's loss is reported."""
    dropped: Tensor
    """The frames whose input is hidden from the backbone."""
    predicted: Tensor
    """The targets whose residual codes count, if they are frames."""

    @classmethod
    def pack(cls, examples: Sequence[Example], tasks: Sequence[int] | None = None) -> Self:
        whole = Example.join(examples)
        lengths = torch.tensor([len(example) for example in examples])
        segments = torch.repeat_interleave(lengths)
        positions = torch.arange(len(whole)) - (lengths.cumsum(0) - lengths)[segments]
        numbers = torch.tensor(tasks or [0] * len(examples))[segments]
        supervised = whole.supervised & (positions > 0)
        dropped = torch.zeros_like(supervised)
        fields = (
            whole.tokens,
            whole.codes,
            supervised,
            positions,
            segments,
            numbers,
            dropped,
            supervised,
        )
        return cls(*(field[None] for field in fields))

    def to(self, device: torch.device | str, **options: Any) -> Self:
        return type(self)(*(field.to(device, **options) for field in self))

    def at(self, index: Tensor | slice) -> Self:
        return type(self)(*(field[:, index] for field in self))

    def shifted(self) -> tuple[Self, Self]:
        """The positions that predict another, and those that they predict. No other code shifts."""
        follows = self.positions[0].nonzero()[:, 0]
        return self.at(follows - 1), self.at(follows)

    def padded(self, multiple: int) -> Self:
        """Lengthened to a `multiple` by one more segment, in which nothing is a target."""
        extra = -self.tokens.shape[1] % multiple
        zeros = type(self)(*(field.new_zeros(1, extra, *field.shape[2:]) for field in self))
        tail = zeros._replace(segments=zeros.segments - 1)
        return type(self)(*(torch.cat(pair, 1) for pair in zip(self, tail, strict=True)))
