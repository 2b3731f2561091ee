"""Tables for the terminal, and reports as HTML. Text is escaped unless it is `Markup`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from markupsafe import Markup

if TYPE_CHECKING:
    from stepaudio.metrics import Estimate

STYLE = """
body { font: 15px system-ui, sans-serif; margin: 2em }
table { border-collapse: collapse; margin: 1.5em 0 }
td, th { border-bottom: 1px solid #ccc; padding: .3em .8em; text-align: left }
"""


def cell(estimate: "Estimate | None", form: str) -> str:
    if estimate is None or not math.isfinite(estimate.value):
        return ""
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


def columns(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows
    )


def page(title: str, parts: Sequence[Markup]) -> str:
    head = Markup(
        '<!doctype html><meta charset="utf-8"><title>{0}</title><style>{1}</style><h1>{0}</h1>'
    )
    return head.format(title, Markup(STYLE)) + Markup("\n").join(parts)


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def heading(text: str) -> Markup:
    return Markup("<h2>{}</h2>").format(text)


def image(path: str) -> Markup:
    return Markup('<img src="{}" alt="">').format(path)


def player(path: str) -> Markup:
    return Markup('<audio controls preload="none" src="{}"></audio>').format(path)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Markup:
    def line(tag: str, cells: Sequence[str]) -> Markup:
        return Markup("<tr>") + Markup().join(
            Markup("<{0}>{1}</{0}>").format(tag, c) for c in cells
        )

    lines = [line("th", headings), *(line("td", row) for row in rows)]
    return Markup("<table>{}</table>").format(Markup("\n").join(lines))
