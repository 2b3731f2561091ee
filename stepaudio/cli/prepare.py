"""`stepaudio prepare`: its arguments, and the call."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from stepaudio.cli.columns import add_column_options, take_columns

DEFAULT_RECOGNISER = "openai/whisper-small"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        help="a folder, an audio file, or a JSON Lines, CSV, Parquet or tar file",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="STORE", help="a store to make, resume or add to"
    )
    parser.add_argument(
        "--codec", default="mimi", help="a name, NAME:WEIGHTS, a codec folder or a model"
    )
    add_column_options(parser)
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


def prepare(transcribe: bool, whisper: str | None, **options: Any) -> None:
    from stepaudio.data.prepare import prepare

    columns = take_columns(options)
    recogniser = whisper or (DEFAULT_RECOGNISER if transcribe else None)
    print(prepare(columns=columns, transcribe=recogniser, **options))
