"""The commands and their options. Nothing here imports torch, so that `--help` is quick."""

from argparse import Action, ArgumentParser
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from stepaudio.cli import commands, compare, compose, evaluate, prepare, serve


class _AnyOrder(ArgumentParser):
    """Lets an optional positional follow an option, which Python 3.11 refuses."""

    def _match_arguments_partial(self, actions: Sequence[Action], pattern: str) -> list[int]:
        counts = super()._match_arguments_partial(actions, pattern)
        # "O" is an option, after which the missing positionals may yet come.
        while counts and not counts[-1] and pattern[sum(counts) :].startswith("O"):
            counts.pop()
        return counts


def make_parser() -> ArgumentParser:
    """Parsed arguments hold the command's function as `run`, beside its options."""
    parser = _AnyOrder("stepaudio", description="Teach an LLM to hear and generate audio.")
    parser.add_argument("--version", action="version", version=version("stepaudio"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        run: Callable[..., None], summary: str, *options: Callable[[ArgumentParser], None]
    ) -> ArgumentParser:
        name = run.__name__.replace("_", "-")
        own = subparsers.add_parser(name, help=summary, description=summary)
        own.set_defaults(run=run)
        for add in options:
            add(own)
        return own

    command(commands.demo, "Train a small model that speaks, and hear it.").add_argument(
        "--out", type=Path, default=Path("demo"), help="a new folder (default: demo)"
    )
    command(
        prepare.prepare,
        "Encode recordings into a token store.",
        prepare.add_options,
        _add_loading_options,
    )
    command(compose.compose, "Make scenes with exact prompts from clips.", compose.add_options)
    command(
        compare.compare_codecs,
        "Measure codecs on your own audio, with clips to hear.",
        compare.add_options,
        _add_loading_options,
    )
    command(commands.recipes, "List the bundled recipes, or print one to edit.").add_argument(
        "name", nargs="?"
    )
    command(commands.plan, "Print a recipe's steps, passes and memory, without training.")
    command(commands.fit, "Train with a recipe.")
    command(
        commands.generate, "Make audio from a prompt.", _add_model_options, _add_generate_options
    )
    command(
        commands.transcribe, "Print the words of each clip, one line for each.", _add_model_options
    ).add_argument("audio", type=Path, nargs="+")
    command(
        evaluate.evaluate,
        "Measure a model, or compare two, with clips to hear.",
        _add_model_options,
        evaluate.add_evaluate_options,
    )
    command(
        evaluate.ablate,
        "Train and measure several recipes, with several seeds. It resumes.",
        evaluate.add_ablate_options,
        _add_loading_options,
    )
    command(commands.arena, "Print win rates and Elo ratings from a listening test.").add_argument(
        "votes", type=Path, help="a table of model_a, model_b and winner"
    )
    command(
        serve.serve,
        "Serve a model over HTTP, as OpenAI's audio API, with a playground.",
        _add_model_options,
        serve.add_options,
    )
    command(commands.plugins, "List the installed components, and those that fail to load.")
    return parser


def _add_generate_options(parser: ArgumentParser) -> None:
    prompts = parser.add_mutually_exclusive_group(required=True)
    prompts.add_argument("prompt", nargs="?", help="plain text, or ROLE / DIRECTOR / SCRIPT")
    prompts.add_argument(
        "--prompts", type=Path, metavar="FILE", help="run a file of prompts as a batch"
    )
    prompts.add_argument("--text-file", type=Path, metavar="FILE", help="read a long text aloud")
    parser.add_argument(
        "--out",
        required=True,
        help="an audio file; - to stream WAV to standard output; with --prompts, a new folder",
    )
    parser.add_argument(
        "--voice",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a clip or saved voice to speak in; in a dialogue, repeat it with each speaker's name",
    )
    parser.add_argument("--voice-text", help="what the one --voice clip says")
    parser.add_argument("--speaker", help="with --text-file, the trained speaker who reads")
    parser.add_argument("--continue-from", type=Path, metavar="CLIP", help="a clip to go on from")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--min-seconds", type=float, default=0.0)
    parser.add_argument("--max-seconds", type=float)
    parser.add_argument("--temperature", type=float, help="0 is greedy")
    parser.add_argument("--top-k", type=int, help="0 is no limit")
    parser.add_argument("--top-p", type=float)
    parser.add_argument("--guidance", type=float, help="1 is none")


def _add_model_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="`starter`, a model folder, or a hub name")
    parser.add_argument(
        "--precision", default="auto", choices=["auto", "float32", "bfloat16", "int8"]
    )
    _add_loading_options(parser)


def _add_loading_options(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="by default cuda, then mps, then cpu")
    parser.add_argument(
        "--trust-code", action="store_true", help="import the classes that a folder names"
    )
