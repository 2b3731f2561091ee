"""The `stepaudio` command: argument parsing and printing."""

from stepaudio.cli.entry import main, run

__all__ = ["main", "run"]
