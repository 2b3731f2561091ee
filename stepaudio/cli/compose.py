"""The `compose` command."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from stepaudio.cli.columns import add_column_options, take_columns
from stepaudio.files import expecting_utf8


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources", type=Path, nargs="+", metavar="SOURCE", help="clips with `text` or a `caption`"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--scenes", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--weights",
        type=_weight,
        nargs="+",
        metavar="KIND=WEIGHT",
        help="of speech, dialogue, cue, ambience and sounds; a kind left out is not made "
        "(default: all that the sources allow)",
    )
    parser.add_argument(
        "--cue-seconds",
        type=float,
        nargs=2,
        default=(0.6, 1.2),
        metavar=("MIN", "MAX"),
        help="the length of a cue (default: %(default)s)",
    )
    parser.add_argument(
        "--exclude", type=Path, metavar="FILE", help="words that no scene may say, a string a line"
    )
    add_column_options(parser)


def compose(
    sources: list[Path],
    out: Path,
    scenes: int,
    seed: int,
    weights: list[tuple[str, float]] | None,
    cue_seconds: tuple[float, float],
    exclude: Path | None,
    **reading: Any,
) -> None:
    with expecting_utf8(str(exclude)):
        excluded = exclude.read_text("utf-8-sig").splitlines() if exclude else []
    from stepaudio.data.compose import Options, compose

    options = Options(dict(weights) if weights else None, cue_seconds, excluded)
    print(compose(sources, out, scenes, seed, options, take_columns(reading)))


def _weight(text: str) -> tuple[str, float]:
    kind, _, weight = text.partition("=")
    try:
        return kind, float(weight)
    except ValueError as error:
        raise ArgumentTypeError(f"{text!r} is not of the form KIND=WEIGHT, as in cue=2") from error
