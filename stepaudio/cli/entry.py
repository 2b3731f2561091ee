"""Runs a command, and prints whatever the user can mend as one line."""

import logging
import os
import sys
from collections.abc import Callable, Sequence

from stepaudio.allocator import keep_freed_memory
from stepaudio.cli import commands
from stepaudio.cli.parser import make_parser
from stepaudio.errors import StepAudioError, Stopped


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    return run(lambda: _dispatch(words))


def _dispatch(words: list[str]) -> None:
    if words[:1] in (["fit"], ["plan"]):
        # LightningCLI parses these itself.
        getattr(commands, words[0])(words[1:])
    else:
        options = vars(make_parser().parse_args(words))
        options.pop("run")(**options)


def run(command: Callable[[], None]) -> int:
    """Run a command, a plugin's too, and return its exit status."""
    _quieten_libraries()
    keep_freed_memory()
    try:
        command()
    except KeyboardInterrupt:
        return 130
    except Stopped as stop:
        print(f"stepaudio: {stop}", file=sys.stderr)
        return 143
    except BrokenPipeError:
        # The reader has gone. Python would fail again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if (line := _explain(error)) is None:
            raise
        print("stepaudio: error:", *line.split(), file=sys.stderr)
        return 1
    return 0


def _explain(error: BaseException | None) -> str | None:
    """The line for an error that is no bug of ours, also where a library has wrapped it."""
    while error is not None:
        if isinstance(error, StepAudioError):
            return str(error)
        if isinstance(error, OSError):
            return f"{error}. Check the path, its permissions and the free space."
        words = str(error).lower()
        if isinstance(error, MemoryError) or "out of memory" in words or "t allocate" in words:
            return (
                "Out of memory. In training, lower --data.micro_batch_tokens or a stage's "
                "`length`; otherwise use a smaller batch or model."
            )
        error = error.__cause__ or error.__context__
    return None


def _quieten_libraries() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.rank_zero"):
        logging.getLogger(name).setLevel(logging.WARNING)
