"""Time every command and public call on a small input and on one ten times its size.

RECORDINGS is a manifest of 100 or more sentences, and TEXT has a paragraph on each line. The model
is that of the recipe `tiny`, with Mimi, so this times the library around a model. It needs Linux.
"""

import argparse
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from timing.calls import time_calls
from timing.commands import time_commands
from timing.inputs import Inputs, Row


def table(title: str, rows: Iterator[Row]) -> None:
    print(f"\n| {title} | Small input | Seconds | At 10× | Peak MB | At 10× |\n" + "|---" * 6 + "|")
    for name, size, runs in rows:
        seconds = [f"{seconds:.3g}" for seconds, _ in runs] + [""]
        peaks = [f"{peak:,.0f}" for _, peak in runs] + [""]
        print("|", " | ".join([f"`{name}`", size, *seconds[:2], *peaks[:2]]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--only", choices=["commands", "calls"])
    args = parser.parse_args()
    sources = args.recordings.resolve(), args.text.resolve()
    with TemporaryDirectory() as folder, chdir(folder):
        inputs = Inputs(*sources)
        if args.only != "calls":
            table("Command", time_commands(inputs))
        if args.only != "commands":
            table("Call", time_calls(inputs))


if __name__ == "__main__":
    main()
