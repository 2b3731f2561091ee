"""The tensor work of one step, for audio and for text.

Nothing here waits for the device or branches on a tensor's values, so each method can be
compiled or captured as one graph.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from stepaudio.layers import CacheView, Sampler
from stepaudio.model import Model


class Controls(NamedTuple):
    """How each row of the batch draws in this step."""

    sampler: Sampler
    noise: Tensor
    """[draws, batch, 1]"""
    may_end: Tensor
    """[batch, 1]"""
    guidance: tuple[Tensor, Tensor, Tensor] | None
    """For each row: its prompt's row, its contrast's row, and the weight [batch, 1]."""
    trace: bool


class Picker:
    """Draws the ids of one step, and keeps their distributions if asked to."""

    def __init__(self, controls: Controls) -> None:
        self.controls = controls
        self.trace: list[tuple[Tensor, Tensor]] = []

    def __call__(self, draw: int, logits: Tensor, allowed: Tensor | None = None) -> Tensor:
        sampler, noise, _, guidance, trace = self.controls
        if guidance is not None:
            prompt, contrast, weight = guidance
            logits = torch.lerp(logits[contrast].float(), logits[prompt].float(), weight)
        if allowed is not None:
            logits = logits.where(allowed, -torch.inf)
        candidates = sampler.candidates(logits)
        ids = sampler.draw(candidates, noise[draw])
        if trace:
            self.trace.append((ids, sampler.log_probabilities(candidates, logits.shape[1])))
        return ids


class Steps(ABC):
    """What the decode loop needs from a model. An output is [batch, 1 + codes]."""

    draws: int

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def advance(self, outputs: Tensor, view: CacheView) -> Tensor:
        """Feed the last outputs to the backbone, and return its states [batch, width]."""

    @abstractmethod
    def choose(self, states: Tensor, pick: Picker) -> Tensor:
        """Draw the next outputs."""

    @abstractmethod
    def ends(self, output: list[int]) -> bool: ...


class AudioSteps(Steps):
    """One frame a step: the backbone gives `c0`, and the predictor the rest."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.draws = model.layout.num_codebooks
        device = model.device
        self._with_end = model.layout.allowed(may_end=True).to(device)
        self._without_end = model.layout.allowed(may_end=False).to(device)

    def advance(self, outputs: Tensor, view: CacheView) -> Tensor:
        x = self.model.embed_frames(outputs[:, 1:])
        return self.model.step(x[:, None], outputs[:, :1], view)[:, 0]

    def choose(self, states: Tensor, pick: Picker) -> Tensor:
        layout, predictor = self.model.layout, self.model.predictor
        allowed = self._with_end.where(pick.controls.may_end, self._without_end)
        index = pick(0, self.model.output_rows(states), allowed)
        # A row that drew a marker is leaving; its codes only keep the shapes fixed.
        codes = (index - len(layout.markers)).clamp(min=0)
        if predictor is not None:
            size = layout.codebook_size
            codes = predictor.complete(states, codes, lambda k, logits: pick(k, logits[:, :size]))
        return torch.cat([index + layout.text_size, codes], 1)

    def ends(self, output: list[int]) -> bool:
        return self.model.layout.ends(output[0], output[1:])


class TextSteps(Steps):
    """One text token a step, from the text logits alone."""

    draws = 1

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._tokenizer = model.layout.tokenizer
        ids = torch.arange(self._tokenizer.size, device=model.device)
        self._goes_on = ids != self._tokenizer.end

    def advance(self, outputs: Tensor, view: CacheView) -> Tensor:
        return self.model.step(self.model.backbone.embed(outputs), outputs, view)[:, 0]

    def choose(self, states: Tensor, pick: Picker) -> Tensor:
        logits = self.model.backbone.text_logits(states)[:, : self._tokenizer.size]
        return pick(0, logits, pick.controls.may_end | self._goes_on)

    def ends(self, output: list[int]) -> bool:
        return output[0] == self._tokenizer.end
