"""An evaluation's figures as JSON, as a table and as a page."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from markupsafe import Markup

from stepaudio.audio import Audio
from stepaudio.metrics import Estimate
from stepaudio.workflows import pages
from stepaudio.workflows.evaluation.findings import KINDS, Findings

WORST_SHOWN = 10


class Report:
    """`estimates` and `differences` go by system and figure. The latter is the model's lead."""

    def __init__(
        self, systems: dict[str, Findings], sources: dict[str, str], judges: dict[str, Any]
    ) -> None:
        self._systems, self._sources, self._judges = systems, sources, judges
        measured = {
            system: {n: f for n in KINDS if len(f := found.figures.get(n, ()))}
            for system, found in systems.items()
        }
        self.estimates: dict[str, dict[str, Estimate]] = {
            system: {name: systems[system].figures[name].estimate() for name in names}
            for system, names in measured.items()
        }
        ours = systems["model"].figures
        self.differences: dict[str, dict[str, Estimate]] = {
            system: {
                name: difference
                for name in names
                if name in ours and (difference := ours[name].minus(systems[system].figures[name]))
            }
            for system, names in measured.items()
            if system != "model"
        }

    def __str__(self) -> str:
        return "\n".join([pages.columns(self._rows()), *self._gaps()])

    def write(self, folder: Path) -> None:
        systems = {
            system: {
                "source": self._sources.get(system),
                "figures": {
                    name: _as_json(self.estimates[system].get(name)) | {"failed": figure.failed}
                    for name, figure in found.figures.items()
                },
                "not_measured": found.not_measured,
            }
            for system, found in self._systems.items()
        }
        differences = {
            system: {name: _as_json(estimate) for name, estimate in own.items()}
            for system, own in self.differences.items()
        }
        content = {"systems": systems, "model_minus": differences, "judges": self._judges}
        (folder / "metrics.json").write_text(json.dumps(content, indent=2) + "\n", "utf-8")
        headings, *rows = self._rows()
        parts = [
            *(pages.paragraph(f"{name}: {source}") for name, source in self._sources.items()),
            pages.table(headings, rows),
            pages.paragraph(
                "Brackets hold 95% intervals over the items. A difference is taken on the items "
                "that both sides have, and is not resolved while its interval holds 0."
            ),
            *map(pages.paragraph, self._gaps()),
            *self._worst(folder),
        ]
        (folder / "report.html").write_text(pages.page("Evaluation", parts), "utf-8")

    def _rows(self) -> list[list[str]]:
        rows = [["", "Items", *self.estimates, *(f"model − {name}" for name in self.differences)]]
        for name, kind in KINDS.items():
            found = [own.get(name) for own in self.estimates.values()]
            if counts := [estimate.items for estimate in found if estimate]:
                cells = [pages.cell(estimate, kind.form) for estimate in found]
                cells += [
                    pages.cell(own.get(name), f"+{kind.form}") for own in self.differences.values()
                ]
                rows.append([kind.title, str(counts[0]), *cells])
        return rows

    def _gaps(self) -> Iterator[str]:
        for system, found in self._systems.items():
            for part, reason in found.not_measured.items():
                yield f"Left out of {system}'s figures, {part}: {reason}"
            for name, figure in found.figures.items():
                if figure.failed:
                    yield f"{KINDS[name].title}: no verdict on {figure.failed} of {system}'s."

    def _worst(self, folder: Path) -> Iterator[Markup]:
        for system, found in self._systems.items():
            for part, remarks in found.remarks.items():
                rows = []
                worst = sorted(remarks, key=lambda remark: -remark.badness)[:WORST_SHOWN]
                for place, (_, clip, asked, heard) in enumerate(worst):
                    if isinstance(clip, Audio):
                        clip.save(folder / (path := f"{system}-misheard/{place}.wav"))
                        clip = path
                    rows.append([pages.player(clip), asked, heard])
                yield pages.heading(f"{part}: the worst of {system}")
                yield pages.table(["Clip", "Wanted", "Found"], rows)


def _as_json(estimate: Estimate | None) -> dict[str, float | None]:
    numbers = (estimate or Estimate(math.nan, math.nan, math.nan, 0))._asdict()
    return {name: number if math.isfinite(number) else None for name, number in numbers.items()}
