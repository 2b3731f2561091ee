"""Who attends to whom. Layers compute queries, keys and values; these routes combine them."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from stepaudio.layers import lean


class Scoring(NamedTuple):
    """A layer's departures from plain scaled dot products."""

    scale: float | None = None
    window: int | None = None
    cap: float | None = None


PLAIN = Scoring()


class Attention(Protocol):
    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring = PLAIN
    ) -> Tensor:
        """Attend causally. All tensors are [batch, heads, length, head_width]."""


def visible(positions: Tensor, span: int, window: int | None) -> Tensor:
    """Which of `span` keys each of [batch, length] positions sees: [batch, 1, length, span]."""
    distance = positions[:, None, :, None] - torch.arange(span, device=positions.device)
    return distance >= 0 if window is None else (distance >= 0) & (distance < window)


def masked_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scoring: Scoring
) -> Tensor:
    if scoring.cap is not None:
        return _capped_attention(query, key, value, mask, scoring.scale, scoring.cap)
    batch, heads, length, _ = query.shape
    groups = key.shape[1]
    if length == 1 and groups != heads:
        # As rows of one matrix, the heads of a group read their keys once.
        query = query.reshape(batch, groups, heads // groups, -1)
        mixed = F.scaled_dot_product_attention(query, key, value, mask, scale=scoring.scale)
        return mixed.reshape(batch, heads, 1, -1)
    return F.scaled_dot_product_attention(
        query, key, value, mask, scale=scoring.scale, enable_gqa=groups != heads
    )


def causal_attention(
    layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring = PLAIN
) -> Tensor:
    """Each row is one whole sequence."""
    length = query.shape[2]
    is_plain = scoring.cap is None and length <= (scoring.window or length)
    if query.is_cpu and lean.is_training(query) and torch.is_autocast_enabled("cpu"):
        # The CPU kernel's backward pass is several times slower in bfloat16.
        if is_plain and length <= lean.SHORT and query.dtype == key.dtype == value.dtype:
            return lean.ShortAttention.apply(query, key, value, scoring.scale)
        if is_plain and query.shape[-1] == value.shape[-1]:
            return lean.CpuAttention.apply(query, key, value, scoring.scale)
        with torch.autocast("cpu", enabled=False):
            return causal_attention(layer, query.float(), key.float(), value.float(), scoring)
    if is_plain:
        grouped = key.shape[1] != query.shape[1]
        return F.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=scoring.scale, enable_gqa=grouped
        )
    mask = visible(torch.arange(length, device=query.device)[None], length, scoring.window)
    return masked_attention(query, key, value, mask, scoring)


def _capped_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None, cap: float
) -> Tensor:
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    scores = (query @ key.mT * (scale or query.shape[-1] ** -0.5) / cap).tanh() * cap
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf)
    return scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value


class Unpacker:
    """Moves packed segments into right-padded batches of similar length, and back."""

    def __init__(self, segments: Tensor) -> None:
        self.shape = segments.shape
        opens = F.pad(segments.diff(dim=1) != 0, (1, 0), value=True)
        starts = opens.flatten().nonzero()[:, 0]
        lengths = starts.diff(append=starts.new_tensor([segments.numel()]))
        classes = lengths.clamp(min=16).float().log2().ceil()

        sources, real = [], []
        for size in classes.unique():
            chosen = classes == size
            offsets = torch.arange(int(lengths[chosen].max()), device=segments.device)
            last = lengths[chosen, None] - 1
            sources.append(starts[chosen, None] + offsets.minimum(last))
            real.append((offsets <= last).flatten())
        self._batches = [source.shape for source in sources]
        self._sources = torch.cat([source.flatten() for source in sources])
        slots = torch.cat(real).nonzero()[:, 0]
        self._slots = slots[self._sources[slots].argsort()]

    def unpack(self, x: Tensor) -> list[Tensor]:
        """[batch, length, ...] to a few tensors [segments, longest, ...]."""
        gathered = x.flatten(0, 1).index_select(0, self._sources)
        parts = gathered.split([shape.numel() for shape in self._batches])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._batches, strict=True)]

    def pack(self, parts: list[Tensor]) -> Tensor:
        joined = torch.cat([part.flatten(0, 1) for part in parts])
        return joined.index_select(0, self._slots).unflatten(0, self.shape)


class PackedAttention:
    """Rows hold runs of `segments` [batch, length]; none sees another.

    No mask spans a row, so the cost grows with the segments' lengths, not with the row's.
    """

    def __init__(self, segments: Tensor) -> None:
        self._unpacker = Unpacker(segments)

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring = PLAIN
    ) -> Tensor:
        unpacked = [self._unpacker.unpack(x.transpose(1, 2)) for x in (query, key, value)]
        mixed = [
            causal_attention(
                layer, q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), scoring
            ).transpose(1, 2)
            for q, k, v in zip(*unpacked, strict=True)
        ]
        return self._unpacker.pack(mixed).transpose(1, 2)
