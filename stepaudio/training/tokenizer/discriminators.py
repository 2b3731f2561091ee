"""Discriminators, and the hinge and feature-matching losses over them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from stepaudio.layers.spectra import spectrogram
from stepaudio.registry import Component


class Discriminator(Component, nn.Module, ABC):
    kind = "discriminator"

    @abstractmethod
    def forward(self, waveform: Tensor) -> list[list[Tensor]]:
        """For each of its views of [batch, samples]: the feature maps, and last the scores."""


class _Stack(nn.ModuleList):
    def forward(self, x: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        for layer in self:
            maps.append(x := layer(F.leaky_relu(x, 0.1) if maps else x))
        return maps


class MultiPeriod(Discriminator):
    """Looks at every p-th sample, as in HiFi-GAN (arXiv 2010.05646)."""

    def __init__(
        self,
        periods: Sequence[int] = (2, 3, 5, 7, 11),
        widths: Sequence[int] = (32, 128, 512, 1024),
    ) -> None:
        super().__init__()
        self.periods = list(periods)

        def stack() -> _Stack:
            layers = [nn.Conv1d(a, b, 5, 3, 2) for a, b in pairwise([1, *widths])]
            layers += [
                nn.Conv1d(widths[-1], widths[-1], 5, 1, 2),
                nn.Conv1d(widths[-1], 1, 3, 1, 1),
            ]
            return _Stack(map(weight_norm, layers))

        self.stacks = nn.ModuleList(stack() for _ in periods)

    def forward(self, waveform: Tensor) -> list[list[Tensor]]:
        return [
            stack(waveform.unfold(1, period, period).mT.flatten(0, 1)[:, None])
            for period, stack in zip(self.periods, self.stacks, strict=True)
        ]


class MultiResolution(Discriminator):
    """Looks at complex spectrograms of several window lengths, with compressed magnitudes."""

    def __init__(self, windows: Sequence[int] = (2048, 1024, 512), width: int = 32) -> None:
        super().__init__()
        self.windows = list(windows)

        def stack() -> _Stack:
            layers = [nn.Conv2d(a, width, (3, 9), (1, 2), (1, 4)) for a in (2, width, width, width)]
            layers += [nn.Conv2d(width, width, 3, 1, 1), nn.Conv2d(width, 1, 3, 1, 1)]
            return _Stack(map(weight_norm, layers))

        self.stacks = nn.ModuleList(stack() for _ in windows)

    def forward(self, waveform: Tensor) -> list[list[Tensor]]:
        views = []
        for size, stack in zip(self.windows, self.stacks, strict=True):
            window = torch.hann_window(size, device=waveform.device)
            parts = torch.view_as_real(spectrogram(waveform, window, size // 4)).permute(0, 3, 1, 2)
            views.append(stack(10 * parts * (parts.square().sum(1, True) + 1e-8) ** -0.25))
        return views


class Contest(NamedTuple):
    discriminator: Tensor
    adversarial: Tensor
    feature: Tensor


def contest(discriminators: nn.ModuleList, made: Tensor, real: Tensor) -> Contest:
    """Both sides' losses. Each reaches only its own side, so one backward pass serves both."""

    def judge(waveform: Tensor) -> list[list[Tensor]]:
        return [[m.float() for m in view] for d in discriminators for view in d(waveform)]

    of_real, of_copy = judge(real), judge(made.detach())
    discriminators.requires_grad_(False)
    # Autocast would reuse its casts of the weights, and their gradients with them.
    torch.clear_autocast_cache()
    of_made = judge(made)
    discriminators.requires_grad_(True)
    hinges = [
        (1 - r[-1]).relu().mean() + (1 + c[-1]).relu().mean()
        for r, c in zip(of_real, of_copy, strict=True)
    ]
    fooled = [(1 - view[-1]).relu().mean() for view in of_made]
    gaps = [
        F.l1_loss(ours, theirs.detach())
        for made_view, real_view in zip(of_made, of_real, strict=True)
        for ours, theirs in zip(made_view[:-1], real_view[:-1], strict=True)
    ]
    return Contest(*(torch.stack(losses).mean() for losses in (hinges, fooled, gaps)))
