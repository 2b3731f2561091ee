"""`stepaudio prepare`: its arguments, and the call."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

DEFAULT_RECOGNISER = "openai/whisper-small"


def add_prepare_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        help="a folder, an audio file, or a JSON Lines, CSV, Parquet or tar file",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="STORE", help="a store to make, resume or add to"
    )
    parser.add_argument(
        "--codec", default="mimi", help="a name, NAME:WEIGHTS, a codec folder or a model folder"
    )
    for flag, name, kind, metavar, summary in (
        ("--column", "mapping", _pair, "FIELD=COLUMN", "take a field from this column"),
        ("--set", "constants", _pair, "FIELD=VALUE", "set a field in all records"),
        ("--where", "filters", str, "CONDITION", "keep the rows that meet it, as in 'up_votes>=2'"),
    ):
        parser.add_argument(
            flag, dest=name, type=kind, metavar=metavar, help=summary, action="append", default=[]
        )
    parser.add_argument(
        "--transcribe", action="store_true", help="write missing texts with Whisper"
    )
    parser.add_argument(
        "--whisper",
        metavar="MODEL",
        help=f"transcribe with this hub name or folder (default: {DEFAULT_RECOGNISER})",
    )
    parser.add_argument(
        "--max-seconds",
        type=float,
        default=30,
        help="cut audio that has no text or caption at pauses, to this length (default: 30)",
    )
    parser.add_argument(
        "--copies",
        type=int,
        default=0,
        help="encode each clip this many more times, a little later; 7 suits a small corpus",
    )
    parser.add_argument(
        "--workers", type=int, default=1, help="processes; they take the GPUs in turn (default: 1)"
    )


def prepare(
    mapping: list[tuple[str, str]],
    constants: list[tuple[str, str]],
    filters: list[str],
    transcribe: bool,
    whisper: str | None,
    **options: Any,
) -> None:
    from stepaudio.data.prepare import prepare
    from stepaudio.data.sources import Columns

    columns = Columns(dict(mapping), dict(constants), filters)
    recogniser = whisper or (DEFAULT_RECOGNISER if transcribe else None)
    print(prepare(columns=columns, transcribe=recogniser, **options))


def _pair(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign:
        raise ArgumentTypeError(f"{text!r} has no `=`. Write it as in text=sentence.")
    return name, value
