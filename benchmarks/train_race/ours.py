"""`stepaudio fit` at the reference shape, on speech synthesis alone, with a stopwatch."""

import tempfile
import time
from pathlib import Path

import yaml
from lightning import Callback

from stepaudio.curriculum import PARTS
from stepaudio.workflows.fit import fit
from train_race.terms import LENGTH, LLM, WARM_UP, Outcome, Terms


class Stopwatch(Callback):
    """Times everything from one step's end to the next one's, but for validation."""

    def __init__(self):
        self.outcome = Outcome()

    def on_train_epoch_start(self, trainer, module):
        self.started = time.perf_counter()

    def on_train_batch_end(self, trainer, module, outputs, step, index):
        first = module.model.layout.first_code
        frames = sum(int((batch.tokens >= first).sum()) for batch in step.batches)
        self.outcome.steps.append((time.perf_counter() - self.started, frames))
        self.started = time.perf_counter()

    def on_validation_epoch_end(self, trainer, module):
        figures = trainer.callback_metrics
        loss = sum(float(figures[key]) for key in figures if key.startswith("held_out_codebook"))
        self.outcome.curve.append((self.outcome.seconds, loss))

    def on_validation_end(self, trainer, module):
        self.started = time.perf_counter()


def recipe_for(terms: Terms) -> dict:
    rates = dict.fromkeys(PARTS, 1.0) | {"backbone": terms.backbone_rate / terms.learning_rate}
    stage = {
        "name": "speak",
        "tokens": terms.steps * terms.tokens_per_step,
        "mixture": {"speech": 1},
        "train": rates,
        "learning_rate": terms.learning_rate,
        "final_learning_rate": terms.learning_rate / 20,
        "residual_weight": 0.2,
        "warmup": WARM_UP,
        "tokens_per_step": terms.tokens_per_step,
        "length": LENGTH,
    }
    model = {
        "backbone": {"name": "transformers", "pretrained": LLM},
        "muon": ["adaptor", "output_rows", "predictor"] if terms.muon else [],
        "free_rows": terms.free_rows,
        "compile": terms.compile,
    }
    data = {
        "train": [terms.train],
        "validation": [terms.validation],
        "tasks": {"speech": {"name": "speech", "described": 0, "anonymous": 0}},
        "predictor_share": terms.predictor_share,
        "micro_batch_tokens": terms.micro_batch_tokens,
        "validation_tokens": 10**6 if terms.scores else 1,
        "curriculum": [stage],
    }
    trainer = {
        "accelerator": "cpu",
        "val_check_interval": terms.steps // terms.scores if terms.scores else terms.steps + 1,
        "callbacks": [{"class_path": f"{__name__}.Stopwatch"}],
        "enable_progress_bar": False,
        "enable_checkpointing": False,
        # Without TensorBoard, validation generates no audio.
        "logger": not terms.scores,
    }
    module = {"class_path": "stepaudio.training.Pretraining", "init_args": model}
    return {"trainer": trainer, "model": module, "data": data}


def train(terms: Terms) -> dict:
    with tempfile.TemporaryDirectory() as run:
        (recipe := Path(run) / "recipe.yaml").write_text(yaml.safe_dump(recipe_for(terms)))
        trainer = fit(["--config", str(recipe), "--trainer.default_root_dir", run])
    (stopwatch,) = (callback for callback in trainer.callbacks if isinstance(callback, Stopwatch))
    return stopwatch.outcome.summary()
