"""The options that say how to read a corpus, for every command that reads one."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepaudio.data.sources import Columns


def add_column_options(parser: ArgumentParser) -> None:
    for flag, kind, metavar, summary in (
        ("--column", _pair, "FIELD=COLUMN", "take a field from this column"),
        ("--set", _pair, "FIELD=VALUE", "set a field in all records"),
        ("--where", str, "CONDITION", "keep the rows that meet it, as in 'up_votes>=2'"),
    ):
        parser.add_argument(flag, type=kind, metavar=metavar, help=summary, action="append")


def take_columns(options: dict[str, Any]) -> "Columns":
    """Remove these options from a command's, and return what they mean."""
    from stepaudio.data.sources import Columns

    mapping, constants, filters = (options.pop(name) or [] for name in ("column", "set", "where"))
    return Columns(dict(mapping), dict(constants), filters)


def _pair(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign:
        raise ArgumentTypeError(f"{text!r} has no `=`. Write it as in text=sentence.")
    return name, value
