"""What the finished runs of an ablation show: a table over the seeds, and a plot."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepaudio.workflows import pages
from stepaudio.workflows.evaluation.findings import KINDS

SHOWN = (
    "recognition/word_error_rate",
    "speech/word_error_rate",
    "text/perplexity",
    "text/accuracy",
)


@dataclass
class Arm:
    """A recipe's results, with one entry for each seed."""

    name: str
    figures: dict[str, list[float]]
    text_loss: list[dict[int, float]]
    """On held-out text, by step."""
    stage_starts: list[int]


def rows_of(arms: Sequence[Arm]) -> list[list[str]]:
    """Each figure's mean and range over the seeds, and how it compares with the first arm's."""
    names = [name for name in SHOWN if all(name in arm.figures for arm in arms)]
    rows = [["Arm", *(KINDS[name].title for name in names)]]
    for arm in arms:
        cells = []
        for name in names:
            own, form = arm.figures[name], KINDS[name].form
            spread = f"{fmean(own):{form}} ({min(own):{form}} to {max(own):{form}})"
            spread += f" from {len(own)} seeds" * (len(own) < len(arm.text_loss))
            cells.append(
                spread if arm is arms[0] else f"{spread}, {verdict(own, arms[0].figures[name])}"
            )
        rows.append([arm.name, *cells])
    return rows


def verdict(own: Sequence[float], yardstick: Sequence[float]) -> str:
    """A difference of means counts only if it is larger than each side's range over seeds."""
    difference = fmean(own) - fmean(yardstick)
    noise = max(max(side) - min(side) if len(side) > 1 else math.inf for side in (own, yardstick))
    return "not resolved" if abs(difference) <= noise else "higher" if difference > 0 else "lower"


def read_arm(name: str, runs: list[Path]) -> Arm:
    arm = Arm(name, {}, [], [])
    for run in runs:
        found = json.loads((run / "evaluation" / "metrics.json").read_bytes())
        for figure, estimate in found["systems"]["model"]["figures"].items():
            if estimate["value"] is not None:
                arm.figures.setdefault(figure, []).append(estimate["value"])
        logs = EventAccumulator(str(run / "logs"), {"scalars": 0}).Reload()
        arm.text_loss.append(_curve(logs, "held_out_task/text"))
        stages = _curve(logs, "schedule/stage")
        arm.stage_starts = [step for step in stages if stages.get(step - 1) != stages[step]][1:]
    return arm


def _curve(logs: Any, tag: str) -> dict[int, float]:
    events = logs.Scalars(tag) if tag in logs.Tags()["scalars"] else []
    return dict(sorted({event.step: event.value for event in events}.items()))


def write_report(arms: list[Arm], out: Path) -> None:
    headings, *rows = rows_of(arms)
    note = (
        f"Means over the seeds, with their range. Each arm is compared with {arms[0].name}. A "
        "difference within either range is not resolved."
    )
    _plot(arms, out / "text-loss.svg")
    parts = [pages.paragraph(note), pages.table(headings, rows), pages.image("text-loss.svg")]
    (out / "report.html").write_text(pages.page("Ablation", parts), "utf-8")
    (out / "metrics.json").write_text(json.dumps([asdict(arm) for arm in arms], indent=2) + "\n")


def _plot(arms: list[Arm], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for arm in arms:
        steps = sorted(set.intersection(*map(set, arm.text_loss)))
        losses = [[curve[step] for curve in arm.text_loss] for step in steps]
        axes.plot(steps, list(map(fmean, losses)), label=arm.name)
        axes.fill_between(steps, list(map(min, losses)), list(map(max, losses)), alpha=0.2)
    for step in arms[0].stage_starts:
        axes.axvline(step, color="grey", linestyle=":")
    axes.set(xlabel=f"Step (dotted: the stages of {arms[0].name})", ylabel="Held-out text loss")
    # An arm that forgets its text would flatten all the others.
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}")
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
