"""An estimate of a training step's peak memory, from shapes alone."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import nn

from stepaudio.layers.softmax import LOGITS_AT_ONCE
from stepaudio.model import Model

FLOAT = 4
KEPT_PER_EDGE = {True: 2.6, False: 4.0}
"""Bytes that a block keeps for each input and output of its matrices, by whether it is mixed.

These, and the two below, are fitted to runs on a CPU.
"""
RUNTIME = 1.4e9
"""Python, the libraries and the codec; on a GPU, its context and workspaces."""
SLACK = 1.35
"""What the allocator cannot reuse, among tensors that come and go."""


@dataclass(frozen=True)
class Setting:
    mixed: bool
    """Whether products are in bfloat16."""
    recompute: bool
    ranks: int
    sharded: bool
    narrow: bool
    """Whether the blocks and text tables are frozen in bfloat16 until the export."""


@dataclass(frozen=True)
class Load:
    """What a device does in one stage."""

    learning: int
    """Parameters with a gradient."""
    optimizer_floats: int
    """The optimizer's state, which stays once a stage has made it."""
    positions: float
    """In a micro-batch, as are the next two."""
    targets: float
    frames: float
    accumulates: bool


def count(parameters: Iterable[nn.Parameter]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def peak_bytes(model: Model, setting: Setting, load: Load) -> float:
    shards = setting.ranks if setting.sharded else 1
    weights = count(model.parameters())
    lasting = FLOAT * (weights + load.optimizer_floats) / shards
    gradients = FLOAT * load.learning / shards
    blocks = [count(block.parameters()) for block in model.backbone.blocks()]
    low = 2 if setting.mixed else 0
    if setting.sharded:
        # Two blocks at a time, and all that lies outside the blocks, with its gradient.
        lasting += 2 * max(blocks, default=0) * 2 * FLOAT + 2 * FLOAT * (weights - sum(blocks))
    else:
        lasting += (
            -low * count(model.backbone.parameters()) if setting.narrow else low * sum(blocks)
        )
        if setting.ranks > 1:
            # DDP's buckets hold every parameter that any stage could train.
            lasting += FLOAT * count(p for p in model.parameters() if p.requires_grad)
    passing = _activations(model, setting, load)
    # Gradients grow as activations are freed, unless an earlier micro-batch has left its own.
    passing = passing + gradients if load.accumulates else max(passing, gradients) + gradients / 4
    return RUNTIME + max(lasting + SLACK * passing, FLOAT * weights * setting.narrow)


def _activations(model: Model, setting: Setting, load: Load) -> float:
    number = 2 if setting.mixed else FLOAT
    layout = model.layout
    total = _kept(model.backbone.blocks(), setting, model.backbone.width) * load.positions
    total += _kept([model.adaptor], setting, model.backbone.width) * load.positions
    if model.backbone.has_text_head:
        total += number * min(load.targets * layout.text_size, LOGITS_AT_ONCE)
    total += 2 * FLOAT * load.targets * layout.table_size
    if model.predictor is not None:
        depth = load.frames * layout.num_codebooks
        total += depth * _kept(model.predictor.blocks(), setting, 0)
        total += depth * 3 * number * layout.table_size
    return total


def _kept(blocks: list[nn.Module], setting: Setting, width: int) -> float:
    """The bytes that one position leaves in `blocks` for the backward pass."""
    edges = [sum(sum(p.shape) for p in block.parameters() if p.ndim == 2) for block in blocks]
    per_edge = KEPT_PER_EDGE[setting.mixed]
    if setting.recompute:
        return len(blocks) * FLOAT * width + 2 * per_edge * max(edges, default=0)
    return per_edge * sum(edges)
