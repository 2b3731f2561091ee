"""The paper's two losses, left unreduced so that any split of a step sums to the same."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.utils.checkpoint import checkpoint

from stepaudio.layers import PackedAttention, SplitAttention
from stepaudio.layers.softmax import LOGITS_AT_ONCE, Product, cross_entropy
from stepaudio.layouts import Batch
from stepaudio.model.network import Model


class Losses(NamedTuple):
    token: Tensor
    """[targets]: the cross-entropy of text, markers and `c0`. Its mean is `L_tok`."""
    residual: Tensor
    """[frames, codebooks - 1]: that of the other codes. The mean of its row sums is `L_sp`."""
    c0: Tensor
    """[frames]: the entries of `token` that are frames."""
    tasks: Tensor
    """[targets]: the task of each entry of `token`."""
    leading: Tensor
    """[other frames, n]: that of the first residual codes, where the rest have none."""


def compute_losses(
    model: Model,
    batch: Batch,
    detach: bool = False,
    group: ProcessGroup | None = None,
    leading: int = 0,
) -> Losses:
    """Score every supervised position. `detach` keeps the residual loss from the backbone.

    The ranks of a `group` all give the same batch, and each runs and scores one stretch of it.
    Frames that are not `predicted` score their first `leading` residual codes alone.
    """
    inputs, targets = batch.shifted()
    attend = None
    if group is not None:
        inputs = inputs._replace(positions=model.layout.clock(inputs.tokens, inputs.positions))
        inputs, targets = inputs.padded(group.size()), targets.padded(group.size())
        attend = SplitAttention(PackedAttention(inputs.segments), group)
        length = inputs.tokens.shape[1] // group.size()
        own = slice(group.rank() * length, (group.rank() + 1) * length)
        inputs, targets = inputs.at(own), targets.at(own)
    supervised = targets.supervised[0].nonzero()[:, 0]
    states = model(inputs, attend)[0].index_select(0, supervised)
    targets = targets.at(supervised)
    tokens, codes = targets.tokens[0], targets.codes[0]

    is_frame = tokens >= model.layout.first_code
    whole, other = is_frame & targets.predicted[0], is_frame & ~targets.predicted[0]
    given = states.detach() if detach else states
    token = _token_loss(model, states, tokens)
    return Losses(
        token,
        _residual_loss(model, given[whole], codes[whole]),
        token[whole],
        targets.tasks[0],
        _residual_loss(model, given[other], codes[other, : leading + 1]),
    )


def _residual_loss(model: Model, states: Tensor, codes: Tensor) -> Tensor:
    predictor = model.predictor
    if predictor is None or not codes[:, 1:].numel():
        return states.new_zeros(codes[:, 1:].shape, dtype=torch.float32)
    is_whole = codes.shape[1] == predictor.num_codebooks
    logits = (predictor if is_whole else predictor.leading)(states, codes)
    # Codebooks lead, as heads compute them, so that flattening copies nothing.
    flat = cross_entropy(codes[:, 1:].T.flatten(), logits.transpose(0, 1).flatten(0, 1))
    return flat.view(-1, len(codes)).T


def _token_loss(model: Model, states: Tensor, tokens: Tensor) -> Tensor:
    if not model.backbone.has_text_head:
        return cross_entropy(tokens - model.layout.text_size, model.output_rows(states))
    if (weight := model.backbone.text_weight()) is not None:
        return cross_entropy(tokens, Product(states, weight), model.output_rows(states))

    def score(states: Tensor, tokens: Tensor) -> Tensor:
        return cross_entropy(tokens, model.backbone.text_logits(states), model.output_rows(states))

    rows = max(LOGITS_AT_ONCE // (model.layout.first_code + model.layout.table_size), 1)
    if len(states) <= rows:
        return score(states, tokens)
    # Logits are made again in the backward pass, so only one chunk of them is ever held.
    chunks = zip(states.split(rows), tokens.split(rows), strict=True)
    return torch.cat([checkpoint(score, *chunk, use_reentrant=False) for chunk in chunks])
