"""Residual vector quantization by cosine similarity, in a few dimensions for each codebook."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stepaudio.codecs.quantizer import look_up

DECAY = 0.99
DEAD = 0.1
"""A code is revived when its recent use falls under this share of an even one."""


class Quantized(NamedTuple):
    latents: Tensor
    """[..., width], with straight-through gradients."""
    codes: Tensor
    """[..., codebooks]"""
    queries: Tensor
    """[..., codebooks, dim]: the unit vectors that were looked up."""


class Quantizer(nn.Module):
    """Each codebook is the running mean direction of the queries that chose each of its codes."""

    codebooks: Tensor
    usage: Tensor

    def __init__(self, width: int, count: int, size: int, dim: int) -> None:
        super().__init__()
        # Orthogonal projections carry different parts of the latent from the first step on.
        bases = nn.init.orthogonal_(torch.empty(count * dim, width)).view(count, dim, width)
        self.down = nn.Parameter(bases.clone())
        self.up = nn.Parameter(bases.clone())
        self.register_buffer("codebooks", F.normalize(torch.randn(count, size, dim), dim=-1))
        self.register_buffer("usage", torch.ones(count, size))
        self._gain = dim**0.5

    def forward(self, latents: Tensor, depths: Tensor | None = None) -> Quantized:
        """`depths`, broadcast to [...], says how many codebooks each output latent keeps."""
        with torch.autocast(latents.device.type, enabled=False):
            total, codes, queries = torch.zeros_like(latents), [], []
            for level, (down, up) in enumerate(zip(self.down, self.up, strict=True)):
                query = F.normalize(latents @ down.T, dim=-1)
                code = (query.detach() @ self.codebooks[level].T).max(-1).indices
                chosen = self.codebooks[level][code] + (query - query.detach())
                part = self._gain * chosen @ up
                latents = latents - part
                total = total + (part if depths is None else part * (level < depths)[..., None])
                codes.append(code)
                queries.append(query)
        return Quantized(total, torch.stack(codes, -1), torch.stack(queries, -2))

    def latents_of(self, codes: Tensor) -> Tensor:
        """Map [..., n], the codes of the first n codebooks, to [..., width]."""
        chosen = look_up(codes, self.codebooks).flatten(-2)
        return self._gain * chosen @ self.up[: codes.shape[-1]].flatten(0, 1)

    def vectors(self) -> Tensor:
        return self._gain * self.codebooks @ self.up.detach()

    def commitment(self, quantized: Quantized) -> Tensor:
        return (
            (quantized.queries - look_up(quantized.codes, self.codebooks)).square().sum(-1).mean()
        )

    @torch.no_grad()
    def update(self, queries: Tensor, codes: Tensor, random: torch.Generator) -> int:
        """Learn from [frames, codebooks, ...] of a whole step. Count the codes revived."""
        count, size, dim = self.codebooks.shape
        ids = (codes + size * torch.arange(count, device=codes.device)).flatten()
        book, usage = self.codebooks.view(-1, dim), self.usage.view(-1)
        weight = (1 - DECAY) * size / len(codes)
        sums = (DECAY * usage[:, None] * book).index_add_(
            0, ids, queries.flatten(0, 1), alpha=weight
        )
        book.copy_(F.normalize(sums, dim=-1))
        usage.mul_(DECAY).add_(ids.bincount(minlength=len(usage)), alpha=weight)

        dead = (usage < DEAD).nonzero()[:, 0]
        donors = torch.randint(len(codes), dead.shape, generator=random).to(dead.device)
        # Two codes may get one donor. A nudge keeps them apart.
        nudge = 0.02 * torch.randn(len(dead), dim, generator=random).to(book)
        book[dead] = F.normalize(queries[donors, dead // size] + nudge, dim=-1)
        usage[dead] = 1
        return len(dead)
