"""The commands with few options. Each imports what it needs, so that `--help` is quick."""

from pathlib import Path
from typing import Any

from stepaudio.allocator import limit_kernel_cache
from stepaudio.errors import AudioError
from stepaudio.registry import KINDS, installed
from stepaudio.workflows.recipes import bundled_recipes, find_recipe


def demo(out: Path) -> None:
    limit_kernel_cache()
    from stepaudio.workflows.demo import run_demo

    run_demo(out, lambda line: print(line, flush=True))


def arena(votes: Path) -> None:
    from stepaudio.workflows.arena import standings, standings_as_text

    print(standings_as_text(standings(votes)))


def recipes(name: str | None) -> None:
    if name is not None:
        print(find_recipe(name).read_text("utf-8"), end="")
        return
    for bundled, path in bundled_recipes().items():
        summary = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{bundled:20} {summary}")


def plan(arguments: list[str]) -> None:
    from stepaudio.workflows.plan import plan

    print(plan(arguments))


def fit(arguments: list[str]) -> None:
    limit_kernel_cache()
    from stepaudio.workflows.fit import fit

    trainer = fit(arguments)
    if trainer.is_global_zero:
        print(f"Wrote {Path(trainer.default_root_dir) / str(trainer.lightning_module.product)}")


def generate(**options: Any) -> None:
    from stepaudio.cli.generate import generate

    generate(**options)


def transcribe(model: str, audio: list[Path], **loading: Any) -> None:
    for path in audio:
        if not path.is_file():
            raise AudioError(f"There is no audio file at {path}. Check the path.")
    from stepaudio.generation import StepAudio

    listener = StepAudio.from_pretrained(model, **loading)
    for start in range(0, len(audio), listener.loop.max_batch):
        for text in listener.transcribe(audio[start : start + listener.loop.max_batch]):
            print(*text.split(), flush=True)


def plugins() -> None:
    for kind in KINDS:
        for name, point in sorted(installed(kind).items()):
            status = f"{point.dist.name} {point.dist.version}" if point.dist else ""
            try:
                point.load()
            except Exception as error:
                status += f"  FAILED to load: {error!r}"
            print(f"{kind:13} {name:16} {status}")
