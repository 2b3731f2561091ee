from argparse import ArgumentParser
from importlib.metadata import version
from pathlib import Path

from stepaudio.cli.compose import add_compose_options
from stepaudio.cli.evaluate import add_ablate_options, add_evaluate_options
from stepaudio.cli.prepare import add_prepare_options
from stepaudio.cli.serve import add_serve_options


def make_parser() -> ArgumentParser:
    parser = ArgumentParser("stepaudio", description="Teach an LLM to hear and generate audio.")
    parser.add_argument("--version", action="version", version=version("stepaudio"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "Train a small model that speaks, and hear it.")
    demo.add_argument("--out", type=Path, default=Path("demo"), help="a new folder (default: demo)")

    prepare = command("prepare", "Encode recordings into a token store.")
    add_prepare_options(prepare)
    _add_loading_options(prepare)

    add_compose_options(command("compose", "Make scenes with exact prompts from clips."))

    compare = command("compare-codecs", "Measure codecs on your own audio, with clips to hear.")
    compare.add_argument("source", type=Path, help="recordings, as for prepare")
    compare.add_argument(
        "--codec", dest="codecs", action="append", required=True, help="as for prepare; repeat it"
    )
    compare.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    compare.add_argument(
        "--codebooks", type=int, nargs="*", default=[1, 4], help="beside all (default: 1 4)"
    )
    compare.add_argument("--limit", type=int, default=50, help="clips (default: 50)")
    compare.add_argument(
        "--whisper", default="openai/whisper-base", help="for the error rate; '' for none"
    )
    _add_loading_options(compare)

    recipes = command("recipes", "List the bundled recipes, or print one to edit.")
    recipes.add_argument("name", nargs="?")

    command("plan", "Print a recipe's steps, parameters, passes and memory, without training.")
    command("fit", "Train with a recipe.")

    generate = command("generate", "Make audio from a prompt.")
    _add_model_options(generate)
    prompts = generate.add_mutually_exclusive_group(required=True)
    prompts.add_argument("prompt", nargs="?", help="plain text, or ROLE / DIRECTOR / SCRIPT")
    prompts.add_argument(
        "--prompts", type=Path, metavar="FILE", help="run a file of prompts as a batch"
    )
    prompts.add_argument("--text-file", type=Path, metavar="FILE", help="read a long text aloud")
    generate.add_argument(
        "--out",
        required=True,
        help="an audio file; - to stream WAV to standard output; with --prompts, a new folder",
    )
    generate.add_argument(
        "--voice",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a clip or saved voice to speak in; in a dialogue, repeat it with each speaker's name",
    )
    generate.add_argument("--voice-text", help="what the one --voice clip says")
    generate.add_argument("--speaker", help="with --text-file, the trained speaker who reads")
    generate.add_argument("--continue-from", type=Path, metavar="CLIP", help="a clip to go on from")
    generate.add_argument("--seed", type=int)
    generate.add_argument("--min-seconds", type=float, default=0.0)
    generate.add_argument("--max-seconds", type=float)
    generate.add_argument("--temperature", type=float, help="0 is greedy")
    generate.add_argument("--top-k", type=int, help="0 is no limit")
    generate.add_argument("--top-p", type=float)
    generate.add_argument("--guidance", type=float, help="1 is none")

    transcribe = command("transcribe", "Print the words of each clip, one line for each.")
    _add_model_options(transcribe)
    transcribe.add_argument("audio", type=Path, nargs="+")

    evaluate = command("evaluate", "Measure a model, or compare two, with clips to hear.")
    _add_model_options(evaluate)
    add_evaluate_options(evaluate)

    ablate = command("ablate", "Train and measure several recipes, with several seeds. It resumes.")
    add_ablate_options(ablate)
    _add_loading_options(ablate)

    arena = command("arena", "Print win rates and Elo ratings from a listening test.")
    arena.add_argument("votes", type=Path, help="a table of model_a, model_b and winner")

    serve = command("serve", "Serve a model over HTTP, as OpenAI's audio API, with a playground.")
    _add_model_options(serve)
    add_serve_options(serve)

    command("plugins", "List the installed components, and those that fail to load.")
    return parser


def _add_model_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a model folder, a hub name, or starter")
    parser.add_argument(
        "--precision", default="auto", choices=["auto", "float32", "bfloat16", "int8"]
    )
    _add_loading_options(parser)


def _add_loading_options(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="by default cuda, then mps, then cpu")
    parser.add_argument(
        "--trust-code", action="store_true", help="import the classes that a folder names"
    )
