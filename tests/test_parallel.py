"""Runs on 2 and 4 gloo ranks, against one process, through all four stages."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from helpers import (
    assert_nearly_equal,
    edited_recipe,
    free_port,
    launch,
    tiny_arguments,
    tiny_fit,
    weights,
)

from stepaudio.errors import StorageError
from stepaudio.model import load_model

FSDP2 = ["--trainer.strategy", "fsdp2"]
RESUME = ["--ckpt_path", "last"]


def stopped_at(step):
    return ["--trainer.callbacks", "ranks.SignalOneRank", "--trainer.callbacks.step", step]


class Runs:
    def __init__(self, folder, store, prose):
        self.folder, self.store, self.prose = folder, store, prose
        self.lora = ["--model", "stepaudio.training.Finetuning", "--model.lora_rank", 4]
        self.lora += ["--model.init_from", folder / "one/model", "--model.lora_gain", 1]

    def options(self, context_ranks=1, lora=False):
        def change(recipe):
            # Tied tables, and heads that neither 2 nor 4 ranks divide.
            architecture = recipe["model"]["init_args"]["backbone"]["architecture"]
            architecture |= {"tie_word_embeddings": True, "num_attention_heads": 6}
            stages = recipe["data"]["curriculum"]
            for stage in stages:
                stage |= {"tokens": 768, "tokens_per_step": 256, "length": 128}
            stages[3] |= {"tokens": 1536, "tokens_per_step": 512, "length": 256}
            for stage in (stages[0], stages[3]):
                stage["context_ranks"] = context_ranks
            # Most ranks get no audio here, and text cannot train the predictor.
            only = {"train": {"predictor": 1}, "mixture": {"text": 9, "speech": 1}}
            stages.append(stages[2] | only)
            stages[0]["train"] |= {"backbone": int(lora)}

        folder = self.folder / f"recipe-{context_ranks}-{lora}"
        folder.mkdir(exist_ok=True)
        return ["--config", edited_recipe(folder, change), "--data.text", self.prose]

    def alone(self, name, *options):
        tiny_fit(self.store, self.folder / name, *self.options(lora="--model" in options), *options)

    def launch(self, ranks, runs):
        """Make each (name, context ranks, options), and return every rank's errors by number."""
        common = ["--trainer.devices", ranks, "--data.micro_batch_tokens", 48]
        arguments = [
            tiny_arguments(
                self.store,
                self.folder / name,
                *self.options(context, "--model" in more),
                *common,
                *more,
            )
            for name, context, more in runs
        ]
        return launch(ranks, arguments, self.folder / f"{ranks}.json")


@pytest.fixture(scope="module")
def runs(hummed_store, prose, tmp_path_factory):
    runs = Runs(tmp_path_factory.mktemp("parallel"), hummed_store, prose)
    runs.alone("one")
    return runs


@pytest.fixture(scope="module")
def on_two(runs):
    """Each run's errors on both ranks."""
    runs.alone("one-then-fsdp2", "--trainer.max_steps", 4)
    mixed = [*FSDP2, "--trainer.precision", "bf16-mixed", "--model.recompute", "true"]
    mixed += ["--model.muon", "[predictor]"]
    poison = ["--trainer.callbacks", "ranks.PoisonOneRank"]
    planned = [
        ("ddp-2", 1, ["--trainer.callbacks", "ranks.CompareRanks"]),
        ("fsdp2-2", 1, FSDP2),
        ("context-2", 2, []),
        ("both-2", 2, FSDP2),
        ("one-then-fsdp2", 1, [*FSDP2, *RESUME]),
        ("ddp-stopped", 1, stopped_at(7)),
        ("fsdp2-stopped", 1, [*FSDP2, *stopped_at(3)]),
        ("fsdp2-for-4", 1, [*FSDP2, *stopped_at(8)]),
        ("ddp-poisoned", 1, poison),
        ("fsdp2-poisoned", 1, [*FSDP2, *poison]),
        ("mixed", 2, mixed),
        ("mixed-resumed", 2, [*mixed, *stopped_at(2)]),
        ("mixed-resumed", 2, [*mixed, *RESUME]),
        ("one", 1, []),
        ("lora-ddp", 1, runs.lora),
        ("lora-both", 2, [*runs.lora, *FSDP2, *stopped_at(5)]),
        ("lora-both", 2, [*runs.lora, *FSDP2, *RESUME]),
    ]
    errors = zip(*runs.launch(2, planned), strict=True)
    return dict(zip((name for name, *_ in planned), errors, strict=True))


@pytest.fixture(scope="module")
def on_four(runs, on_two):
    planned = [
        ("ddp-4", 1, []),
        ("fsdp2-4", 1, FSDP2),
        ("context-4", 4, []),
        ("both-4", 2, FSDP2),
        ("fsdp2-for-4", 1, [*FSDP2, *RESUME]),
    ]
    assert runs.launch(4, planned) == [[None] * len(planned)] * 4


@pytest.mark.parametrize("name", ["ddp-2", "fsdp2-2", "context-2", "both-2", "one-then-fsdp2"])
def test_two_ranks_match_one(runs, on_two, name):
    assert on_two[name] == (None, None)
    assert_nearly_equal(runs.folder / name, runs.folder / "one")


@pytest.mark.parametrize("name", ["ddp-4", "fsdp2-4", "context-4", "both-4", "fsdp2-for-4"])
def test_four_ranks_match_one(runs, on_four, name):
    assert_nearly_equal(runs.folder / name, runs.folder / "one")


def test_every_rank_hears_that_a_folder_is_taken(on_two):
    assert all("already exists" in error for error in on_two["one"])


def test_lora_on_two_ranks_matches_one(runs, on_two):
    runs.alone("lora", *runs.lora)
    for name in ("lora-ddp", "lora-both"):
        assert_nearly_equal(runs.folder / name, runs.folder / "lora")


def test_a_sharded_run_exports_an_ordinary_folder(runs, on_two):
    model, _ = load_model(runs.folder / "both-2/model")
    assert model.profile.steps == 15
    assert model.backbone.lm.lm_head.weight is model.backbone.lm.model.embed_tokens.weight


@pytest.mark.parametrize(("name", "step"), [("ddp-stopped", 7), ("fsdp2-stopped", 3)])
def test_a_signal_to_one_rank_saves_a_checkpoint_that_one_process_resumes(runs, on_two, name, step):
    assert all(f"stopped the run after step {step}." in error for error in on_two[name])
    shutil.copytree(runs.folder / name, runs.folder / f"{name}-resumed")
    runs.alone(f"{name}-resumed", *RESUME)
    assert_nearly_equal(runs.folder / f"{name}-resumed", runs.folder / "one")
    kept = (runs.folder / f"{name}-resumed/checkpoints").iterdir()
    assert [path.name for path in kept] == ["last.ckpt"]


def test_a_missing_shard_is_an_error(runs, on_two):
    shutil.copytree(runs.folder / "fsdp2-stopped", runs.folder / "holed")
    min((runs.folder / "holed").rglob("shard*.safetensors")).unlink()
    with pytest.raises(StorageError, match="needs 2 shards"):
        runs.alone("holed", *RESUME)


def test_a_sharded_bfloat16_run_resumes_within_its_frozen_stage(runs, on_two):
    assert on_two["mixed"] == on_two["mixed-resumed"] == (None, None)
    assert_nearly_equal(runs.folder / "mixed-resumed", runs.folder / "mixed", tolerance=0)
    name = "backbone.lm.model.layers.0.mlp.up_proj.weight"
    ours, exact = (weights(runs.folder / run)[name] for run in ("mixed", "one"))
    assert 0 < (ours - exact).norm() < 0.2 * exact.norm()


@pytest.mark.parametrize("name", ["ddp-poisoned", "fsdp2-poisoned"])
def test_a_loss_that_is_not_finite_on_one_rank_stops_both(on_two, name):
    assert all("not finite at step 1" in error for error in on_two[name])


def test_slurm_tasks_survive_a_kill_during_a_write(runs):
    run = runs.folder / "slurm"
    options = [*runs.options(), *FSDP2, "--trainer.devices", 2, "--checkpoint_minutes", 0]
    job = {"JOB_NAME": "fit", "JOB_ID": "1", "NTASKS": "2", "NTASKS_PER_NODE": "2", "NODEID": "0"}
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    tasks = [
        subprocess.Popen(
            [sys.executable, "-m", "stepaudio", "fit", *tiny_arguments(runs.store, run, *options)],
            env=os.environ
            | meeting
            | {f"SLURM_{k}": v for k, v in (job | {"PROCID": rank, "LOCALID": rank}).items()},
        )
        for rank in "01"
    ]
    try:
        # A second folder of shards exists only while a checkpoint is being replaced.
        while len(list(run.glob("checkpoints/*-shards-*"))) < 2:
            assert tasks[0].poll() is None
            time.sleep(0.005)
    finally:
        for task in tasks:
            task.send_signal(signal.SIGKILL)
            task.wait()
    runs.alone("slurm", *RESUME)
    assert_nearly_equal(run, runs.folder / "one")
