"""The `finetune` recipe, from a finished `tiny` run."""

import json

import pytest
import torch
from helpers import NOTES, edited_recipe, hum, text_logits, weights
from lightning import Callback

from stepaudio import Audio, StepAudio
from stepaudio.data.prepare import prepare
from stepaudio.data.store import TokenStore
from stepaudio.errors import ConfigError
from stepaudio.model import compute_losses, load_model
from stepaudio.workflows.fit import fit
from stepaudio.workflows.plan import plan

LORA = ["--model.lora_rank", 4]


@pytest.fixture(scope="module")
def newcomers(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("newcomers"), []
    for take in range(16):
        Audio(hum(100 + take), 8000).save(folder / f"{take}.wav")
        record = {"text": NOTES[take // 4], "speaker": ("7", "di")[take % 2]}
        lines.append(json.dumps({"audio": f"{take}.wav"} | record))
    (folder / "manifest.jsonl").write_text("\n".join(lines))
    prepare(folder / "manifest.jsonl", folder / "store", "toy")
    return folder / "store"


@pytest.fixture
def arguments(tiny_run, newcomers, tmp_path):
    def shorten(recipe):
        recipe["data"] |= {"rehearsal_tokens": 600, "replay_tokens": 64, "validation_tokens": 32}
        recipe["data"]["curriculum"][0] |= {"passes": 6, "learning_rate": 1e-3}

    def make(run, *options):
        given = [
            "--config",
            edited_recipe(tmp_path, shorten, "finetune"),
            "--data.train",
            newcomers,
        ]
        given += ["--model.init_from", tiny_run / "model", "--trainer.default_root_dir", run]
        exact = ["--trainer.accelerator", "cpu", "--trainer.precision", "32-true"]
        return [str(word) for word in (*given, *exact, *options)]

    return make


def test_new_voices_join_the_old_ones_which_are_rehearsed(arguments, tmp_path):
    trainer = fit(arguments(tmp_path))
    assert set(trainer.datamodule.mixture.names) == {
        "speech",
        "rehearsal",
        "text",
        "cloning",
        "recognition",
    }
    takes = TokenStore(tmp_path / "rehearsal")
    prompts = {takes.record(n).prompt for n in range(len(takes))}
    assert prompts <= {f"SCRIPT: <{name}> {note}" for name in ("ann", "bob") for note in NOTES}
    assert len(prompts) > 2
    model = StepAudio.from_pretrained(tmp_path / "model", device="cpu")
    assert model.profile.speakers == ["7", "ann", "bob", "di"] and model.profile.can("sound")
    assert model.generate("SCRIPT: <di> do", max_seconds=1).seconds > 0


def test_copies_have_other_codes_and_count_as_their_original(arguments, newcomers, tmp_path):
    prepare(newcomers.parent / "manifest.jsonl", tmp_path / "store", "toy", copies=3)
    store, plain = TokenStore(tmp_path / "store"), TokenStore(newcomers)
    assert len(store) == 4 * len(plain) and set(store.clip_keys) == set(plain.clip_keys)
    assert torch.equal(store.codes(0), plain.codes(0))
    assert [store.record(n).copy_delay for n in range(4)] == [None, 0.02, 0.04, 0.06]
    assert len({str(store.codes(n).tolist()) for n in range(4)}) == 4
    given = arguments(tmp_path)
    steps = plan(given).stages[0].steps
    given[given.index(str(newcomers))] = str(store.path)
    assert plan(given).stages[0].steps == pytest.approx(steps, abs=1)


def test_only_texts_that_recur_are_kept_with_a_model(tiny_run):
    profile = load_model(tiny_run / "model")[0].profile
    assert sorted(profile.phrases) == sorted(NOTES) and profile.sounds == []


class FirstLogits(Callback):
    def on_train_start(self, trainer, module):
        self.logits = text_logits(module.model.backbone)
        module.train()


def test_lora_starts_as_the_model_and_exports_what_it_trained(arguments, tiny_run, tmp_path):
    trainer = fit(arguments(tmp_path, *LORA, "--trainer.callbacks", f"{__name__}.FirstLogits"))
    (first,) = (c.logits for c in trainer.callbacks if isinstance(c, FirstLogits))
    assert torch.equal(first, text_logits(load_model(tiny_run / "model")[0].backbone))

    before, after = weights(tiny_run), weights(tmp_path)
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert before.keys() == after.keys() and {name.split(".")[0] for name in moved} == {
        "backbone",
        "predictor",
    }
    assert all(torch.linalg.matrix_rank(after[n] - before[n], rtol=1e-3) <= 4 for n in moved)
    batch = trainer.datamodule.step(0).batches[0]
    merged, trained = load_model(tmp_path / "model")[0], trainer.lightning_module.model
    torch.testing.assert_close(
        compute_losses(merged, batch), compute_losses(trained, batch), atol=1e-4, rtol=0
    )
    planned = plan(arguments(tmp_path, *LORA)).stages[0]
    saved = torch.load(tmp_path / "checkpoints/last.ckpt")["state_dict"]
    assert planned.trainable == sum(tensor.numel() for tensor in saved.values())


def test_lora_in_bfloat16_resumes_and_keeps_the_originals_digits(arguments, tiny_run, tmp_path):
    options = [*LORA, "--trainer.precision", "bf16-mixed"]
    fit(arguments(tmp_path / "whole", *options))
    fit(arguments(tmp_path / "parts", *options, "--trainer.max_steps", 2))
    fit(arguments(tmp_path / "parts", *options, "--ckpt_path", "last"))
    before, after = weights(tiny_run), weights(tmp_path / "parts")
    torch.testing.assert_close(after, weights(tmp_path / "whole"), rtol=0, atol=0)
    name = "backbone.lm.model.embed_tokens.weight"
    assert torch.equal(after[name], before[name])


def test_a_resume_takes_the_recipes_rates_and_a_new_start_samples_afresh(arguments, tmp_path):
    (tmp_path / "replay.jsonl").write_text("another model's")
    first = fit(arguments(tmp_path, *LORA, "--trainer.max_steps", 1))
    second = fit(arguments(tmp_path, *LORA, "--ckpt_path", "last", "--model.lora_gain", 2))
    before, after = (run.optimizers[0].param_groups[0]["gain"] for run in (first, second))
    assert after == pytest.approx(before / 5)


def test_it_needs_a_model(newcomers):
    with pytest.raises(ConfigError, match="init_from MODEL"):
        fit(["--config", "finetune", "--data.train", str(newcomers)])
