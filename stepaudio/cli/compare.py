"""`stepaudio compare-codecs`: its arguments, and the call."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from stepaudio.cli.columns import add_column_options, take_columns


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="recordings, as for prepare")
    parser.add_argument(
        "--codec", dest="codecs", action="append", required=True, help="as for prepare; repeat it"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--codebooks", type=int, nargs="*", default=[1, 4], help="beside all (default: 1 4)"
    )
    parser.add_argument("--limit", type=int, default=50, help="clips (default: 50)")
    parser.add_argument(
        "--whisper", default="openai/whisper-base", help="for the error rate; '' for none"
    )
    add_column_options(parser)


def compare_codecs(out: Path, **options: Any) -> None:
    from stepaudio.workflows import compare_codecs, pages

    columns = take_columns(options)
    rows = compare_codecs.compare_codecs(out=out, columns=columns, **options)
    headings = [heading for heading, _ in compare_codecs.COLUMNS.values()]
    print(pages.columns([headings, *(row.cells() for row in rows)]))
    print(f"Wrote {out / 'report.html'}")
