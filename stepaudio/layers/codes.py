"""Embeddings and output heads for codes, tied to the codec's own vectors where it has them.

A row is a learnt projection of the code's vector plus, optionally, a free row that starts at
zero. Codes that sound alike thus start close together, and share what is learnt about each.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stepaudio.errors import ConfigError
from stepaudio.layers.linear import Linear


@dataclass(frozen=True)
class Codebooks:
    """`count` tables of `size` codes, with the codec's `vectors` [count, size, dim] if any.

    `free_rows` says whether each code has parameters of its own; without vectors it must.
    """

    count: int
    size: int
    vectors: Tensor | None = None
    free_rows: bool = True
    embedding: "CodeEmbedding | None" = None
    """The tables that feed the backbone, for a predictor that shares them."""

    def __getitem__(self, part: slice) -> Self:
        vectors = None if self.vectors is None else self.vectors[part]
        return replace(self, count=len(range(self.count)[part]), vectors=vectors, embedding=None)

    @property
    def has_rows(self) -> bool:
        return self.free_rows or self.vectors is None


def condition(vectors: Tensor) -> Tensor:
    """Even out a codec's vectors, so that their few loud directions do not drown the rest.

    `c0` and the residual codebooks, which may lie in different spaces, each get one linear map
    that takes their spread half way to white. Sums of residual vectors keep their meaning.
    """
    if not vectors.flatten(1).any(1).all():
        raise ConfigError("A codebook of the codec is all zeros. Load the codec's trained weights.")
    groups = []
    for group in filter(len, vectors.detach().float().cpu().tensor_split([1])):
        variances, axes = torch.linalg.eigh((group.mT @ group).sum(0).double())
        gains = (variances + 0.01 * variances.mean()) ** -0.25
        evened = group @ ((axes * gains) @ axes.T).float()
        groups.append(evened / evened.square().mean((1, 2)).sum().sqrt())
    return torch.cat(groups)


class CodeEmbedding(nn.Module):
    """One embedding for each codebook. A frame's embeddings sum to about unit variance."""

    vectors: Tensor | None
    offsets: Tensor

    def __init__(self, codebooks: Codebooks, width: int) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.arange(codebooks.count) * codebooks.size, False)
        vectors, self.projection, self.rows = None, None, None
        if codebooks.vectors is not None:
            scale = codebooks.vectors.square().mean((1, 2)).sum().sqrt()
            vectors = codebooks.vectors.flatten(0, 1) / scale
            self.projection = nn.Linear(vectors.shape[1], width, bias=False)
            nn.init.normal_(self.projection.weight, std=vectors.shape[1] ** -0.5)
        self.register_buffer("vectors", vectors, persistent=False)
        if codebooks.has_rows:
            rows = torch.zeros(codebooks.count * codebooks.size, width)
            if vectors is None:
                rows.normal_(std=codebooks.count**-0.5)
            self.rows = nn.Parameter(rows)

    def forward(self, codes: Tensor, first: int = 0) -> Tensor:
        """Embed `codes` [..., n] of the codebooks from `first` on, as [..., n, width]."""
        ids = codes + self.offsets[first : first + codes.shape[-1]]
        if self.projection is None or self.vectors is None:
            assert self.rows is not None
            return F.embedding(ids, self.rows)
        tied = self.projection(F.embedding(ids, self.vectors))
        return tied if self.rows is None else tied + F.embedding(ids, self.rows)

    def summed(self, codes: Tensor) -> Tensor:
        """The sum of the embeddings of `codes` [frames, n], with one projection for each frame."""
        ids = codes + self.offsets[: codes.shape[-1]]
        parts = [] if self.rows is None else [F.embedding(ids, self.rows).sum(1)]
        if self.projection is not None and self.vectors is not None:
            parts.append(self.projection(F.embedding(ids, self.vectors).sum(1)))
        return sum(parts[1:], parts[0])

    def for_decoding(self) -> Self:
        """Fold the projection into plain rows."""
        if self.projection is not None:
            tied = self.projection(self.vectors)
            self.rows = nn.Parameter(tied if self.rows is None else tied + self.rows)
            self.vectors, self.projection = None, None
        return self


class CodeHead(nn.Module):
    """Logits over each codebook. All start at zero."""

    features: Tensor | None

    def __init__(self, codebooks: Codebooks, width: int) -> None:
        super().__init__()
        features, self.query, self.rows = None, None, None
        if codebooks.vectors is not None:
            features = _features(codebooks.vectors)
            self.query = Linear(width, features.shape[-1], bias=False)
            nn.init.zeros_(self.query.weight)
        self.register_buffer("features", features, persistent=False)
        if codebooks.has_rows:
            self.rows = nn.Parameter(torch.zeros(codebooks.count, codebooks.size, width))
        self.bias = nn.Parameter(torch.zeros(codebooks.count, codebooks.size))

    def forward(self, states: Tensor) -> Tensor:
        """Map states for the first n codebooks, [frames, n, width], to [frames, n, size]."""
        states = states.transpose(0, 1)
        logits = self.bias[: len(states), None]
        if self.query is not None and self.features is not None:
            logits = torch.baddbmm(logits, self.query(states), self.features[: len(states)].mT)
        if self.rows is not None:
            # One product at a time gives the rows a gradient that needs no transposing.
            logits = torch.stack(list(map(torch.addmm, logits, states, map(torch.t, self.rows))))
        return logits.transpose(0, 1)

    def linears(self) -> list[Linear]:
        """The same map, as one plain layer for each codebook."""
        weights = [] if self.rows is None else [self.rows.detach()]
        if self.query is not None and self.features is not None:
            weights.append(self.features @ self.query.weight)
        folded = sum(weights[1:], weights[0])
        return [Linear.of(weight, bias) for weight, bias in zip(folded, self.bias, strict=True)]


def _features(vectors: Tensor) -> Tensor:
    """Unit-scale vectors beside their squared lengths: a logit linear in both is a Gaussian's."""
    vectors = vectors / vectors.square().sum(-1, keepdim=True).mean(1, keepdim=True).sqrt()
    return torch.cat([vectors, vectors.square().sum(-1, keepdim=True) - 1], -1)
