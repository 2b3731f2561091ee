"""The commands, as users type them."""

import io
import json
import subprocess
import sys
import wave

import pytest
import torch
import yaml
from helpers import tiny_arguments

from stepaudio import StepAudio
from stepaudio.audio import read_audio
from stepaudio.cli import main
from stepaudio.cli.parser import make_parser
from stepaudio.codecs.toy import ToyCodec
from stepaudio.data.prepare import prepare
from stepaudio.data.store import write_store


def test_from_recordings_to_sound_and_back(run, hummed, tmp_path):
    store, model, clip = tmp_path / "store", tmp_path / "run/model", tmp_path / "do.flac"
    assert run("prepare", hummed, "--out", store, "--codec", "toy")[0] == 0
    assert json.loads((store / "info.json").read_text())["records"] == 60
    # The option comes before the recipe, and still overrides it.
    words = ["--trainer.default_root_dir", tmp_path / "run", "--config", "tiny"]
    assert run("fit", *words, "--data.train", store)[0] == 0

    limits = ["--min-seconds", 0.8, "--max-seconds", 0.8]
    status, _, err = run("generate", model, "SCRIPT: <ann> do", "--out", clip, "--seed", 1, *limits)
    assert status == 0 and "length limit" in err
    expected = StepAudio.from_pretrained(model).generate(
        "SCRIPT: <ann> do", seed=1, min_seconds=0.8, max_seconds=0.8
    )
    torch.testing.assert_close(read_audio(clip, 8000), expected.waveform, atol=1e-4, rtol=0)
    status, out, _ = run("transcribe", model, clip, clip)
    first, second, _ = out.split("\n")
    assert status == 0 and first == second


def test_generate_streams_wav_to_standard_output(tiny_run, capsysbinary):
    words = ["generate", str(tiny_run / "model"), "do", "--out", "-", "--seed", "2"]
    assert main([*words, "--max-seconds", "2"]) == 0
    with wave.open(io.BytesIO(capsysbinary.readouterr().out)) as stream:
        samples = stream.readframes(10**6)
    model = StepAudio.from_pretrained(tiny_run / "model")
    assert samples == model.generate("do", seed=2, max_seconds=2).pcm()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("prompts.txt", "\ufeffdo\r\n\r\nSCRIPT: <bob> re\r\n"),
        ("prompts.jsonl", '{"prompt": "do"}\n{"prompt": "SCRIPT:\\n<bob> re"}'),
    ],
)
def test_a_file_of_prompts_runs_as_a_batch(run, tiny_run, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    options = ["--seed", 3, "--max-seconds", 1, "--precision", "float32"]
    words = ["--prompts", tmp_path / name, "--out", tmp_path / "out", *options]
    assert run("generate", tiny_run / "model", *words)[0] == 0
    model = StepAudio.from_pretrained(tiny_run / "model", precision="float32")
    second = model.generate("SCRIPT: <bob> re", seed=4, max_seconds=1).waveform
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["00001.wav", "00002.wav"]
    written = read_audio(tmp_path / "out/00002.wav", 8000)
    torch.testing.assert_close(written, second, atol=1e-4, rtol=0)


def test_a_printed_recipe_can_be_edited(run):
    assert {"tiny", "digits", "pretrain"} <= {
        line.split()[0] for line in run("recipes")[1].splitlines()
    }
    assert len(yaml.safe_load(run("recipes", "pretrain")[1])["data"]["curriculum"]) == 4


def test_a_broken_plugin_is_listed_and_breaks_nothing(run, refused, hummed, tmp_path, monkeypatch):
    info = tmp_path / "broken-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[stepaudio.codecs]\nbroken = no_such_module:Codec\n")
    monkeypatch.syspath_prepend(tmp_path)
    lines = {line.split()[1]: line for line in run("plugins")[1].splitlines()}
    assert "FAILED" in lines.pop("broken") and "mimi" in lines
    assert not any("FAILED" in line for line in lines.values())
    assert "failed to load" in refused("prepare", hummed, "--out", tmp_path / "a", "--codec=broken")
    assert run("prepare", hummed, "--out", tmp_path / "b", "--codec", "toy")[0] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--data.train", "nowhere"], "no token store at nowhere"),
        (["--data.text", "nowhere.txt"], "nowhere.txt"),
        (["--config", "nonesuch"], "neither a file nor a bundled recipe"),
        (["--model.adaptor", "nonesuch"], "no adaptor named 'nonesuch'"),
        (["--model.predictor.widht", "8"], "Its options: layers, width"),
        (["--model.predictor.width", "wide"], "width"),
        (["--model.class_path", "nonesuch"], "nonesuch"),
        (["--model.init_from", "/nowhere"], "no model folder"),
        (["--trainer.max_stepz", "3"], "max_stepz"),
        (["--trainer.precision", "bf16-true"], "loses small updates"),
        (["--trainer.accumulate_grad_batches", "2"], "tokens_per_step"),
        (["--trainer.accelerator", "quantum"], "quantum"),
        (["--seed_everything", "1"], "--data.seed"),
        (["--data.seed", "-1"], "data.seed is -1"),
        (["--data.tasks", "{speach: speech}"], "speach"),
        (["--ckpt_path", "nowhere.ckpt"], "no checkpoint"),
    ],
)
def test_fit_explains_a_wrong_option(refused, hummed_store, tmp_path, options, cause):
    assert cause in refused("fit", *tiny_arguments(hummed_store, tmp_path, *options))


def test_fit_explains_unusable_stores(run, refused, hummed, hummed_store, tiny_run, tmp_path):
    def fit(store, *options):
        return refused("fit", *tiny_arguments(store, tmp_path / "run", *options))

    write_store(tmp_path / "empty", ToyCodec(), [])
    prepare(hummed, tmp_path / "other", ToyCodec(codebook_size=32))
    (tmp_path / "bare.jsonl").write_text(json.dumps({"audio": str(hummed.parent / "0.wav")}))
    run("prepare", tmp_path / "bare.jsonl", "--out", tmp_path / "bare", "--codec", "toy")

    assert "is empty" in fit(tmp_path / "empty")
    assert "Prepare it again" in fit(hummed_store, "--data.train", tmp_path / "other")
    assert "prepare` again" in fit(tmp_path / "other", "--model.init_from", tiny_run / "model")
    assert "'align' cannot be fed" in fit(tmp_path / "bare")
    assert "also in the validation" in fit(hummed_store, "--data.validation", hummed_store)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["generate", "/nowhere", "hi", "--out", "a.wav"], "no model folder"),
        (["generate", "/nowhere", "SCRIPT: [rain", "--out", "a.wav"], "column 9"),
        (["generate", "/nowhere", "hi", "--out", "a.txt"], "no known audio format"),
        (["generate", "/nowhere", "hi", "--out", "a.wav", "--voice", "me.wav"], "me.wav"),
        (["generate", "/nowhere", "hi", "--out", "a.wav", "--device", "tpu"], "no device"),
        (["transcribe", "/nowhere", "a.wav"], "no audio file"),
        (["recipes", "nonesuch"], "Use one of"),
        (["fit"], "--config RECIPE"),
        (["fit", "--config", "tiny"], "--data.train STORE"),
        (["demo", "--out", "/"], "already exists"),
    ],
)
def test_mistakes_get_one_line(refused, words, cause):
    assert cause in refused(*words)


def test_running_out_of_memory_gets_one_line(refused, hummed_store, tmp_path):
    too_wide = ["--model.adaptor.expansion", 10**12]
    assert "Out of memory" in refused("fit", *tiny_arguments(hummed_store, tmp_path, *too_wide))


def test_help_does_not_wait_for_torch():
    script = (
        "import sys, stepaudio.cli; stepaudio.cli.main(['recipes']);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("command", ["generate", "evaluate"])
def test_an_option_may_stand_between_positionals(command):
    parse = make_parser().parse_args
    usual = parse([command, "starter", "words", "--out", "a"])
    assert parse([command, "starter", "--out", "a", "words"]) == usual
