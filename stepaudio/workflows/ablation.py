"""`stepaudio ablate`: several recipes, each with several seeds, trained and measured alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepaudio.errors import ConfigError, StorageError, needing_extra
from stepaudio.files import atomic, read_json, require_vacant, sole_writer, write_json
from stepaudio.training.run_folder import last_checkpoint
from stepaudio.workflows.ablation_report import Arm, read_arm, write_report
from stepaudio.workflows.evaluation import Evaluation
from stepaudio.workflows.fit import fit
from stepaudio.workflows.recipes import find_recipe

FORMAT_VERSION = 1
PAPER_ARMS = [
    f"ablation/{arm}" for arm in ("full", "no-adaptor", "no-detach", "no-replay", "three-stage")
]


def ablate(
    evaluation: Evaluation,
    out: str | Path,
    fit_options: Sequence[str],
    recipes: Sequence[str] = PAPER_ARMS,
    seeds: int = 3,
    settings: object = None,
) -> list[Arm]:
    """Do what is not yet done in `out`, and write its report. The first recipe is the yardstick.

    `settings` describes the evaluation as JSON, so that a resume with another is refused.
    """
    with needing_extra("evaluate"):
        import matplotlib  # noqa: F401
    out, paths = Path(out), {Path(recipe).stem: find_recipe(recipe) for recipe in recipes}
    if seeds < 1 or len(paths) < len(recipes):
        raise ConfigError("Give --seeds of 1 or more, and recipes whose file names differ.")
    if not (out / "settings.json").exists():
        require_vacant(out, "Choose another --out.")
    if evaluation.materials.recordings or evaluation.materials.prompts:
        evaluation.panel.require("recogniser")
    with sole_writer(out / ".lock", f"Another process is writing to {out}. Wait for it."):
        _claim(out, {"fit": list(fit_options), "evaluation": settings})
        for seed in range(seeds):
            for name, recipe in paths.items():
                _finish(evaluation, out / name / f"seed-{seed}", recipe, seed, fit_options)
        arms = [read_arm(name, [out / name / f"seed-{n}" for n in range(seeds)]) for name in paths]
        write_report(arms, out)
    return arms


def _claim(out: Path, settings: dict[str, Any]) -> None:
    if not (path := out / "settings.json").exists() or not any(out.glob("*/*/checkpoints")):
        write_json(path, settings, FORMAT_VERSION)
    saved = read_json(path, "ablation", FORMAT_VERSION)
    if any(saved[name] != value for name, value in settings.items()):
        raise StorageError(
            f"{out} was begun with other options, which {path.name} lists. Repeat those, or choose "
            "another --out."
        )


def _finish(
    evaluation: Evaluation, run: Path, recipe: Path, seed: int, options: Sequence[str]
) -> None:
    kept = run / "recipe.yaml"
    if last_checkpoint(run).exists() and kept.read_bytes() != recipe.read_bytes():
        raise StorageError(f"{recipe} has changed since {run} was made. Delete {run.parent}.")
    if (run / "evaluation").exists():
        return
    print(f"{run.parent.name}, seed {seed}", flush=True)
    if not (run / "model").exists():
        with atomic(kept) as draft:
            draft.write_bytes(recipe.read_bytes())
        resume = ["--ckpt_path", "last"] if last_checkpoint(run).exists() else []
        own = ["--data.seed", str(seed), "--trainer.default_root_dir", str(run), *resume]
        fit(["--config", str(kept), *options, *own])
    evaluation.run(run / "model", run / "evaluation")
