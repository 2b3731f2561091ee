"""Whole runs of the `tiny` recipe."""

from copy import deepcopy

import pytest
import torch
import yaml
from helpers import assert_nearly_equal, edited_recipe, text_logits, tiny_fit, weights
from lightning import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepaudio.errors import StorageError, TrainingError
from stepaudio.model import compute_losses, load_model
from stepaudio.workflows.fit import fit
from stepaudio.workflows.recipes import bundled_recipes

STAGE_STARTS = (0, 4, 8, 14)
STEPS = 20


class Witness(Callback):
    """Records the model, and the residual loss's pull on the backbone, as each stage starts."""

    def __init__(self):
        self.models, self.pulls = [], []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if trainer.global_step in STAGE_STARTS and optimizer is trainer.optimizers[0]:
            self.models.append(deepcopy(module.model))

    def on_train_batch_end(self, trainer, module, outputs, step, index):
        if trainer.global_step - 2 in STAGE_STARTS[2:]:
            losses = compute_losses(module.model, step.batches[0], module.detach)
            backbone = module.model.parts()["backbone"]
            pull = torch.autograd.grad(losses.residual.sum(), backbone, materialize_grads=True)
            self.pulls.append(sum(gradient.abs().sum() for gradient in pull))


class Kill(Callback):
    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            raise RuntimeError("killed")


@pytest.fixture(scope="module")
def witness(hummed_store, prose, tmp_path_factory):
    options = ["--data.text", prose, "--trainer.callbacks", f"{__name__}.Witness"]
    trainer = tiny_fit(hummed_store, tmp_path_factory.mktemp("witnessed"), *options)
    return next(callback for callback in trainer.callbacks if isinstance(callback, Witness))


def test_stage_one_trains_only_the_new_inputs(witness):
    start, aligned, understood, _ = witness.models
    moved = {
        part
        for part, parameters in aligned.parts().items()
        if not all(map(torch.equal, parameters, start.parts()[part]))
    }
    assert moved == {"embeddings", "adaptor", "input_rows"}
    assert torch.equal(text_logits(aligned.backbone), text_logits(start.backbone))
    assert not torch.equal(text_logits(understood.backbone), text_logits(start.backbone))


def test_the_residual_loss_reaches_the_backbone_in_stage_four_alone(witness):
    detached, attached = witness.pulls
    assert detached == 0 and attached > 0


@pytest.mark.parametrize("step", [8, 11])
def test_a_killed_run_resumes_to_the_same_weights(hummed_store, prose, tmp_path, step):
    def add_dropout(recipe):
        architecture = recipe["model"]["init_args"]["backbone"]["architecture"]
        architecture |= {"model_type": "gpt2", "resid_pdrop": 0.2}

    options = ["--config", edited_recipe(tmp_path, add_dropout), "--data.text", prose]
    tiny_fit(hummed_store, tmp_path / "whole", *options)
    kill = ["--trainer.callbacks", f"{__name__}.Kill", "--trainer.callbacks.step", step]
    with pytest.raises(RuntimeError, match="killed"):
        tiny_fit(hummed_store, tmp_path / "broken", *options, *kill, "--checkpoint_minutes", 0)
    tiny_fit(hummed_store, tmp_path / "broken", *options, "--ckpt_path", "last")
    torch.testing.assert_close(
        weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0
    )


def test_max_steps_writes_a_model_and_the_run_goes_on_with_its_own_replay(hummed_store, tmp_path):
    tiny_fit(hummed_store, tmp_path / "whole")
    tiny_fit(hummed_store, tmp_path / "parts", "--trainer.max_steps", 6)
    assert load_model(tmp_path / "parts/model")[0].profile.steps == 6
    for _ in range(2):
        tiny_fit(hummed_store, tmp_path / "parts", "--ckpt_path", "last")
        torch.testing.assert_close(
            weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0
        )


def test_micro_batches_do_not_change_the_result(hummed_store, prose, tiny_run, tmp_path):
    tiny_fit(hummed_store, tmp_path, "--data.text", prose, "--data.micro_batch_tokens", 150)
    assert_nearly_equal(tmp_path, tiny_run)


def test_recomputed_blocks_do_not_change_the_result(hummed_store, prose, tiny_run, tmp_path):
    tiny_fit(hummed_store, tmp_path, "--data.text", prose, "--model.recompute", "true")
    assert_nearly_equal(tmp_path, tiny_run)


def test_tensorboard_shows_the_whole_run(tiny_run):
    board = EventAccumulator(str(tiny_run / "logs")).Reload()

    def values(tag):
        return [event.value for event in board.Scalars(tag)]

    assert set(board.Tags()["scalars"]) >= {
        *("loss/token", "loss/residual", "task/speech", "task/recognition", "task/text"),
        *("codebook/00", "codebook/03", "speed/tokens_per_second"),
    }
    assert values("schedule/stage") == [1] * 4 + [2] * 4 + [3] * 6 + [4] * 6
    assert values("schedule/lambda")[-6:] == pytest.approx([1, 0.82, 0.64, 0.46, 0.28, 0.1])
    assert values("learning_rate/backbone")[3:5] == pytest.approx([0, 3e-3])
    assert values("learning_rate/input_rows")[:4:3] == pytest.approx([3e-4, 3e-5])
    first, *_, last = values("held_out_task/text")
    assert last < first
    assert "generated/speech" in board.Tags()["audio"]


def test_init_from_takes_the_weights_and_no_step(hummed_store, prose, tiny_run, tmp_path):
    options = ["--data.text", prose, "--model.init_from", tiny_run / "model"]
    assert tiny_fit(hummed_store, tmp_path, *options, "--trainer.max_steps", 2).global_step == 2
    name = "backbone.lm.model.norm.weight"
    assert torch.equal(weights(tmp_path)[name], weights(tiny_run)[name])
    assert (weights(tmp_path)[name] != 1).all()


def test_a_finished_run_is_not_overwritten(hummed_store, tiny_run):
    with pytest.raises(StorageError, match="--ckpt_path last"):
        tiny_fit(hummed_store, tiny_run)


def test_a_resume_replaces_only_its_own_model(hummed_store, prose, tmp_path):
    tiny_fit(hummed_store, tmp_path / "run", "--data.text", prose, "--trainer.max_steps", 1)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/mine.py").touch()
    with pytest.raises(StorageError, match="already exists"):
        tiny_fit(hummed_store, tmp_path, "--ckpt_path", tmp_path / "run/checkpoints/last.ckpt")


def test_a_resume_needs_a_checkpoint(hummed_store, tmp_path):
    with pytest.raises(StorageError, match="no checkpoint"):
        tiny_fit(hummed_store, tmp_path, "--ckpt_path", "last")


def test_a_resume_refuses_changes_unless_they_are_accepted(hummed_store, prose, tmp_path):
    run = tmp_path / "run"
    tiny_fit(hummed_store, run, "--data.text", prose, "--trainer.max_steps", 2)
    longer = edited_recipe(tmp_path, lambda r: r["data"]["curriculum"][0].update(tokens=5000))
    resume = ["--data.text", prose, "--ckpt_path", "last"]
    with pytest.raises(TrainingError, match=r"another data\.curriculum"):
        tiny_fit(hummed_store, run, *resume, "--config", longer)
    with pytest.raises(TrainingError, match=r"another model\.predictor"):
        tiny_fit(hummed_store, run, *resume, "--model.predictor.heads", 4)
    trainer = tiny_fit(hummed_store, run, *resume, "--config", longer, "--data.accept_changes=true")
    assert trainer.global_step == STEPS + 1


class SecondWriter(Callback):
    def on_train_start(self, trainer, module):
        with pytest.raises(StorageError, match="Another run is writing"):
            tiny_fit(module.data.corpus.stores[0].path, trainer.default_root_dir)


def test_two_runs_cannot_share_a_folder(hummed_store, prose, tmp_path):
    options = ["--trainer.callbacks", f"{__name__}.SecondWriter", "--trainer.max_steps", 1]
    assert tiny_fit(hummed_store, tmp_path, "--data.text", prose, *options).global_step == 1


class Poison(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        module.model.input_scale.fill_(torch.nan)


def test_a_loss_that_is_not_finite_stops_the_run(hummed_store, prose, tmp_path):
    options = ["--data.text", prose, "--trainer.callbacks", f"{__name__}.Poison"]
    with pytest.raises(TrainingError, match="not finite at step 1"):
        tiny_fit(hummed_store, tmp_path, *options)
    assert not (tmp_path / "model").exists()


def test_a_full_disk_leaves_the_last_checkpoint_whole(hummed_store, prose, tmp_path, monkeypatch):
    tiny_fit(hummed_store, tmp_path, "--data.text", prose, "--trainer.max_steps", 1)
    checkpoint = tmp_path / "checkpoints/last.ckpt"
    before = checkpoint.read_bytes()

    def fill_up(content, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_up)
    with pytest.raises(OSError, match="No space"):
        tiny_fit(hummed_store, tmp_path, "--data.text", prose, "--ckpt_path", "last")
    assert list(checkpoint.parent.iterdir()) == [checkpoint] and checkpoint.read_bytes() == before


@pytest.mark.parametrize("name", bundled_recipes())
def test_every_recipe_parses(name, hummed_store, capsys):
    with pytest.raises(SystemExit, match="0"):
        fit(["--config", name, "--data.train", str(hummed_store), "--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["data"]["train"] == [str(hummed_store)]
