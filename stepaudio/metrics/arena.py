"""Listening tests, in which a person prefers one of two systems, or neither."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

MEAN_ELO, ELO_PER_NAT = 1000, 400 / math.log(10)
PRIOR = 0.01
"""Pulls ratings together a little, so that a system that never loses still has a finite one."""


class Arena(Metric):
    """For each of `systems`: its `wins`, `ties`, `losses`, `win_rate` and `elo`.

    The win rate is wins over all votes, ties included, as in the report. Elo is the Bradley-Terry
    fit with a tie as half a win, so the order of the votes does not matter.
    """

    wins: Tensor
    ties: Tensor

    def __init__(self, systems: Sequence[str]) -> None:
        super().__init__()
        self.systems = list(systems)
        for name in ("wins", "ties"):
            self.add_state(name, torch.zeros(len(systems), len(systems)), "sum")

    def update(self, preferred: str, other: str, tie: bool = False, votes: int = 1) -> None:
        table = self.ties if tie else self.wins
        table[self.systems.index(preferred), self.systems.index(other)] += votes

    def compute(self) -> dict[str, Tensor]:
        return standings_of(self.wins, self.ties)


def standings_of(won: Tensor, tied: Tensor) -> dict[str, Tensor]:
    """`Arena`'s figures, from counts of votes [preferred, other]."""
    tied = tied + tied.T
    wins, ties, losses = won.sum(1), tied.sum(1), won.sum(0)
    return {
        "wins": wins,
        "ties": ties,
        "losses": losses,
        "win_rate": wins / (wins + ties + losses),
        "elo": MEAN_ELO + ELO_PER_NAT * _strengths((won + tied / 2).cpu().double()),
    }


def _strengths(points: Tensor) -> Tensor:
    """Newton's method on the likelihood of `points` [winner, loser]."""
    games, strengths = points + points.T, points.new_zeros(len(points))
    for _ in range(100):
        expected = (strengths[:, None] - strengths).sigmoid()
        slope = (points - games * expected).sum(1) - PRIOR * strengths
        spread = games * expected * expected.T
        step = torch.linalg.solve((spread.sum(1) + PRIOR).diag() - spread, slope)
        strengths += step / step.abs().max().clamp(min=1)
        if step.abs().max() < 1e-6:
            break
    return strengths - strengths.mean()
