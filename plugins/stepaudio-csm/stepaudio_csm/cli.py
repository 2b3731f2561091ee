"""The `stepaudio-csm` command."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from stepaudio.cli import run
from stepaudio.errors import StepAudioError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser("stepaudio-csm", description="Use CSM checkpoints in stepaudio.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    importing = commands.add_parser("import", help="Make a model folder from a checkpoint.")
    checking = commands.add_parser("check", help="Compare an imported model with transformers.")
    for command, function in ((importing, _import), (checking, _check)):
        command.add_argument("checkpoint", help="a hub name or a folder, in transformers' format")
        command.set_defaults(function=function)
    importing.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a new folder")
    importing.add_argument("--tokenizer", help="a hub name or a folder, if the checkpoint has none")
    checking.add_argument("model", type=Path, help="the folder that `import` wrote")
    options = parser.parse_args(arguments)
    return run(lambda: options.function(options))


def _import(options: Namespace) -> None:
    from stepaudio_csm.importing import import_csm

    import_csm(options.checkpoint, options.out, options.tokenizer)
    print(f"Wrote {options.out}")


def _check(options: Namespace) -> None:
    from stepaudio_csm.parity import compare

    found = compare(options.checkpoint, options.model)
    for name, parity in found.items():
        print(f"{name}: {parity}")
    if not all(found.values()):
        raise StepAudioError(
            "The model differs from the checkpoint. Import it again, or report this."
        )
