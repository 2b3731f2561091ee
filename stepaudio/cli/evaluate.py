"""`stepaudio evaluate` and `stepaudio ablate`: their arguments, and the calls."""

from argparse import ArgumentParser
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepaudio.allocator import limit_kernel_cache
from stepaudio.cli.columns import add_column_options, take_columns
from stepaudio.errors import ConfigError
from stepaudio.files import require_vacant
from stepaudio.registry import Spec

if TYPE_CHECKING:
    from stepaudio.workflows.evaluation import Evaluation

FILES = {
    "prompts": "prompts to generate, one a line; they need no recordings",
    "text": "documents for perplexity; take them from another source than the replay text",
    "choices": "multiple-choice questions, about text or about audio",
    "instructions": "InstructTTSEval's items",
}
JUDGES = {
    "recogniser": "hears the words (default: whisper, which is Whisper-base)",
    "speaker_judge": "compares voices (default: xvector)",
    "sound_judge": "compares sounds with captions and with each other (default: clap)",
    "judge": "says whether an instruction was followed",
    "captioner": "describes clips to a --judge that cannot hear",
}
SAMPLING = {
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "guidance": float,
    "max_seconds": float,
}


def add_evaluation_options(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, nargs="?", help="held-out recordings, as for prepare")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_column_options(parser)
    for name, purpose in FILES.items():
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help=purpose)
    parser.add_argument("--limit", type=int, default=200, help="items from each (default: 200)")
    parser.add_argument("--language", help="of what names none, such as en")
    parser.add_argument("--seed", type=int, default=0, help="of the clips")
    for name, kind in SAMPLING.items():
        parser.add_argument(_flag(name), type=kind, help="as for generate")
    judges = parser.add_argument_group(
        "judges", "Each is NAME, NAME:PRETRAINED, '{name: NAME, option: value}' or none."
    )
    for name, purpose in JUDGES.items():
        judges.add_argument(_flag(name), metavar="JUDGE", help=purpose)


def add_evaluate_options(parser: ArgumentParser) -> None:
    add_evaluation_options(parser)
    parser.add_argument("--against", metavar="MODEL", help="a second model to compare with")
    parser.add_argument("--original", metavar="LLM", help="by default the one that MODEL names")
    parser.add_argument(
        "--no-baselines",
        dest="baselines",
        action="store_false",
        help="leave out the original LLM, and the recordings through the codec",
    )


def add_ablate_options(parser: ArgumentParser) -> None:
    add_evaluation_options(parser)
    parser.add_argument("--train", action="append", required=True, metavar="STORE")
    parser.add_argument("--replay", metavar="FILE", required=True, help="text to train on")
    parser.add_argument(
        "--recipe", dest="recipes", action="append", help="an arm (default: the paper's five)"
    )
    parser.add_argument("--seeds", type=int, default=3, help="runs of each arm (default: 3)")


def evaluate(model: str, out: Path, against: str | None, **options: Any) -> None:
    require_vacant(out, "Choose another --out.")
    limit_kernel_cache()
    from stepaudio.model.folder import require_model

    for source in filter(None, (model, against)):
        require_model(source)
    print(_evaluation(**options).run(model, out, against))
    print(f"Wrote {out / 'report.html'}")


def ablate(
    out: Path, train: list[str], replay: str, recipes: list[str] | None, seeds: int, **options: Any
) -> None:
    limit_kernel_cache()
    from stepaudio.data.store import TokenStore
    from stepaudio.data.text import require_text_files
    from stepaudio.devices import choose_device
    from stepaudio.workflows import ablation, ablation_report, pages

    require_text_files([Path(replay)])
    for store in train:
        TokenStore(store)
    fit_options = [*(f"--data.train={store}" for store in train), f"--data.text={replay}"]
    settings = {name: str(value) for name, value in options.items() if value is not None}
    # A judge's address may hold a secret.
    settings |= {
        name: sha256(settings[name].encode()).hexdigest() for name in JUDGES & settings.keys()
    }
    if options["device"]:
        device = choose_device(options["device"])
        fit_options.append(f"--trainer.accelerator={device.type}")
        fit_options += [f"--trainer.devices=[{device.index}]"] * bool(device.index)
    fit_options += ["--data.trust_code=true", "--model.trust_code=true"] * options["trust_code"]
    evaluation = _evaluation(baselines=False, **options)
    arms = ablation.ablate(
        evaluation, out, fit_options, recipes or ablation.PAPER_ARMS, seeds, settings
    )
    print(pages.columns(ablation_report.rows_of(arms)))
    print(f"Wrote {out / 'report.html'}")


def _evaluation(source: Path | None, limit: int, **options: Any) -> "Evaluation":
    from stepaudio.workflows.evaluation import Evaluation, Materials, Panel

    judges = {name: _spec(options.pop(name)) for name in JUDGES}
    sampling: Any = {name: value for name in SAMPLING if (value := options.pop(name)) is not None}
    files = {name: options.pop(name) for name in FILES}
    materials = Materials.read(source, columns=take_columns(options), limit=limit, **files)
    return Evaluation(materials, Panel(options["device"], **judges), sampling, **options)


def _spec(written: str | None) -> Spec | None:
    import yaml

    if written is None or not written.lstrip().startswith("{"):
        name, _, pretrained = (written or "").partition(":")
        return {"name": name, "pretrained": pretrained} if pretrained else written
    try:
        return yaml.safe_load(written)
    except yaml.YAMLError as error:
        raise ConfigError("Write a judge as '{name: NAME, option: \"value\"}'.") from error


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
