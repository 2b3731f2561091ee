"""Takes from the decode loop, in the form in which they are scored again for training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stepaudio.generation import Job
from stepaudio.layouts import Batch, Example, Layout
from stepaudio.model import Model


class Draws(NamedTuple):
    """Ids that one head drew. Fields are [steps], or [steps, codebooks - 1] for the predictor."""

    choices: Tensor
    log_probabilities: Tensor
    supports: Tensor
    """[..., size / 8]: a bit for each id that could have been drawn."""

    @classmethod
    def of(cls, job: Job, heads: slice, steps: int, size: int) -> Self:
        draws = [draw for step in job.draws[:steps] for draw in step[heads]]
        shape = (steps, len(job.draws[0][heads]))
        supports = np.array([draw.support.numpy() for draw in draws], bool).reshape(*shape, size)
        return cls(
            torch.tensor([draw.choice for draw in draws], dtype=torch.long).view(shape),
            torch.tensor([draw.log_probability for draw in draws]).view(shape),
            torch.from_numpy(np.packbits(supports, -1)),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def ids(self) -> tuple[Tensor, Tensor]:
        """The ids of each support, [..., most], and which of those places are real."""
        bits = torch.from_numpy(np.unpackbits(self.supports.numpy(), -1)).bool()
        counts = bits.sum(-1, keepdim=True)
        real = torch.arange(int(counts.max()) if counts.numel() else 0) < counts
        return torch.zeros_like(real, dtype=torch.long).masked_scatter(
            real, bits.nonzero()[:, -1]
        ), real


@dataclass
class Rollout:
    """A prompt and all that was drawn after it, the closing step included."""

    example: Example
    first: Draws
    residual: Draws
    advantage: float = 0.0

    @classmethod
    def of(cls, job: Job, layout: Layout) -> Self:
        markers = len(layout.markers)
        first = Draws.of(job, slice(1), len(job.draws), markers + layout.table_size)
        # The codes that are drawn beside a closing marker are thrown away.
        frames = int((first.choices >= markers).sum())
        residual = Draws.of(job, slice(1, None), frames, layout.codebook_size)
        codes = torch.cat([first.choices[:frames] - markers, residual.choices], 1)
        closing = (first.choices[frames:, 0] + layout.text_size).tolist()
        prompt = job.request.prompt
        asked = Example(prompt.tokens, prompt.codes, torch.zeros_like(prompt.supervised))
        parts = [asked, layout.frames(codes, True), layout.tokens(closing, True)]
        return cls(Example.join(parts), first, residual)


class Head(NamedTuple):
    """One head's draws in a micro-batch, on the device."""

    ids: Tensor
    real: Tensor
    chosen: Tensor
    """[..., most]: True at the id that was drawn."""
    drawn_with: Tensor
    advantages: Tensor

    @classmethod
    def of(cls, parts: Sequence[Draws], advantages: Sequence[float], device: torch.device) -> Self:
        draws = Draws.join(parts)
        ids, real = draws.ids()
        steps = torch.tensor([len(part.choices) for part in parts])
        by_step = torch.tensor(advantages).repeat_interleave(steps)[:, None]
        chosen = real & (ids == draws.choices[..., None])
        return cls(*(x.to(device) for x in (ids, real, chosen, draws.log_probabilities, by_step)))

    def renormalised(self, logits: Tensor, temperature: float) -> Tensor:
        """Log-probabilities over each support, and 0 in the places that only pad it."""
        scores = logits.gather(-1, self.ids).float() / temperature
        return scores.masked_fill(~self.real, -torch.inf).log_softmax(-1).masked_fill(~self.real, 0)

    def of_choices(self, log_probabilities: Tensor) -> Tensor:
        return (log_probabilities * self.chosen).sum(-1)


class Replay:
    """Some rollouts, packed, for any model to score."""

    def __init__(
        self, rollouts: Sequence[Rollout], temperature: float, device: torch.device
    ) -> None:
        batch = Batch.pack([rollout.example for rollout in rollouts]).to(device)
        self._inputs, self._targets = batch.shifted()
        self._temperature = temperature
        advantages = [rollout.advantage for rollout in rollouts]
        self.heads = [Head.of([rollout.first for rollout in rollouts], advantages, device)]
        if any(rollout.residual.choices.numel() for rollout in rollouts):
            self.heads.append(Head.of([r.residual for r in rollouts], advantages, device))

    def log_probabilities(self, model: Model) -> list[Tensor]:
        """For `c0` and then the residual codes: as the sampler would have given them."""
        drawn = self._targets.supervised[0]
        states = model(self._inputs)[0, drawn]
        logits = [model.output_rows(states)[:, None]]
        if model.predictor is not None and len(self.heads) > 1:
            is_frame = self._targets.tokens[0, drawn] >= model.layout.first_code
            logits.append(
                model.predictor(states[is_frame], self._targets.codes[0, drawn][is_frame])
            )
        return [
            head.renormalised(own, self._temperature)
            for head, own in zip(self.heads, logits, strict=True)
        ]
