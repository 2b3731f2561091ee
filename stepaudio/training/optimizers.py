"""Optimizers with one group for each part, so that a stage can set each part's rate."""

from collections.abc import Collection
from typing import Any

from torch import nn
from torch.optim import AdamW, Optimizer

from stepaudio.curriculum import PARTS
from stepaudio.errors import ConfigError
from stepaudio.layers import Linear
from stepaudio.model import Model
from stepaudio.training.muon import Muon

Groups = list[dict[str, Any]]

MUON_GAIN = 5.0
"""Muon's rate over its part's. With it, Muon's steps are as large as Adam's largest."""


def muon_parts(muon: Collection[str] | None) -> list[str]:
    if unknown := set(muon or ()) - set(PARTS):
        raise ConfigError(f"model.muon names {sorted(unknown)}. Use: {', '.join(PARTS)}.")
    return sorted(muon or ())


def make_optimizers(model: Model, weight_decay: float, muon: Collection[str]) -> list[Optimizer]:
    """AdamW, and Muon for the hidden matrices of the parts named in `muon`."""
    adam_groups, muon_groups = parameter_groups(model, weight_decay, muon)
    optimizers: list[Optimizer] = [AdamW(adam_groups, betas=(0.9, 0.95), fused=True)]
    if muon_groups:
        optimizers.append(Muon(muon_groups))
    return optimizers


def parameter_groups(
    model: Model, weight_decay: float, muon: Collection[str]
) -> tuple[Groups, Groups]:
    """AdamW's groups, and Muon's."""
    # Layers into or out of a vocabulary, or a single logit, are not hidden ones.
    outer = (1, model.backbone.text_size)
    hidden = {
        layer.weight
        for part in model.parts().keys() & muon
        for layer in getattr(model, part).modules()
        if isinstance(layer, nn.Linear)
        and (isinstance(layer, Linear) or layer.out_features not in outer)
    }
    adam_groups: Groups = []
    muon_groups: Groups = []
    for part, parameters in model.parts().items():
        decay = weight_decay if part == "backbone" else 0.0
        matrices = [p for p in parameters if p.ndim > 1 and p not in hidden]
        for groups, members, rate in (
            (adam_groups, matrices, decay),
            (adam_groups, [p for p in parameters if p.ndim <= 1], 0.0),
            (muon_groups, [p for p in parameters if p in hidden], decay),
        ):
            if members:
                groups.append({"params": members, "part": part, "weight_decay": rate})
    for group in muon_groups:
        group["gain"] = MUON_GAIN
    return adam_groups, muon_groups
