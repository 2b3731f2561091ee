"""`stepaudio arena`: win rates and Elo ratings from a file of votes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stepaudio.data.rows import read_items
from stepaudio.errors import DataError
from stepaudio.metrics import Estimate
from stepaudio.metrics.arena import standings_of
from stepaudio.metrics.intervals import ENDS, wilson
from stepaudio.workflows.pages import cell, columns

SIDES = (("model_a", "system_a", "a"), ("model_b", "system_b", "b"))
TIES = ("tie", "draw", "both", "neither", "tie_(bothbad)")
RESAMPLES = 200
MOST_SYSTEMS = 200

Vote = tuple[str, str, bool]
"""The preferred system, the other, and whether they tied instead."""


@dataclass
class Standing:
    system: str
    wins: int
    ties: int
    losses: int
    win_rate: Estimate
    elo: Estimate


def standings(path: str | Path) -> list[Standing]:
    """Best first, with 95% intervals over the votes."""
    votes = Counter(read_items(Path(path), [*SIDES[0], *SIDES[1], "winner"], _vote))
    systems = sorted({system for vote in votes for system in vote[:2]})
    if len(systems) > MOST_SYSTEMS:
        raise DataError(f"{path} names {len(systems)} systems; the limit is {MOST_SYSTEMS}.")
    _require_one_league(systems, votes)

    number = {system: place for place, system in enumerate(systems)}
    places = torch.tensor([(tie, number[first], number[second]) for first, second, tie in votes])

    def tally(counts: np.ndarray) -> dict[str, torch.Tensor]:
        tables = torch.zeros(2, len(systems), len(systems))
        tables[tuple(places.T)] = torch.from_numpy(counts).float()
        return standings_of(*tables)

    counts = np.array([*votes.values()])
    found = tally(counts)
    redrawn = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), RESAMPLES)
    ends = np.percentile([tally(drawn)["elo"].numpy() for drawn in redrawn], ENDS, 0)
    table = []
    for n, system in enumerate(systems):
        outcomes = [int(found[name][n]) for name in ("wins", "ties", "losses")]
        rate = wilson(outcomes[0] / sum(outcomes), sum(outcomes))
        elo = Estimate(float(found["elo"][n]), ends[0, n], ends[1, n], rate.items)
        table.append(Standing(system, outcomes[0], outcomes[1], outcomes[2], rate, elo))
    return sorted(table, key=lambda standing: -standing.elo.value)


def standings_as_text(table: list[Standing]) -> str:
    rows = [
        [
            s.system,
            *map(str, (s.wins, s.ties, s.losses)),
            cell(s.win_rate, ".1%"),
            cell(s.elo, ".0f"),
        ]
        for s in table
    ]
    return columns([["System", "Wins", "Ties", "Losses", "Win rate", "Elo"], *rows])


def _vote(row: dict[str, Any]) -> Vote:
    pair = [next((str(row[n]).strip() for n in side if n in row), None) for side in SIDES]
    first, second = pair
    if first is None or second is None or first == second or "winner" not in row:
        raise DataError("Give two different systems as `model_a` and `model_b`, and a `winner`.")
    winner = "_".join(str(row["winner"]).lower().split())
    meant = {
        (system, other, False)
        for system, other, side in ((first, second, SIDES[0]), (second, first, SIDES[1]))
        if winner in (*side, "_".join(system.lower().split()))
    } | ({(first, second, True)} if winner in TIES else set())
    if len(meant) != 1:
        raise DataError(
            f"The `winner` {row['winner']!r} is unclear. Write model_a, model_b or tie."
        )
    return meant.pop()


def _require_one_league(systems: list[str], votes: Counter[Vote]) -> None:
    met = {systems[0]}
    while new := {s for vote in votes if met.intersection(vote[:2]) for s in vote[:2]} - met:
        met |= new
    if apart := sorted(set(systems) - met):
        raise DataError(
            f"No chain of votes links {systems[0]!r} with {apart[0]!r}, so their ratings cannot be "
            "compared. Give each group of systems its own file."
        )
