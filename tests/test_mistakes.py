"""A mistyped path or option is one line, and comes before any weights are read."""

import shlex
from contextlib import chdir

import pytest
from transformers import AutoModelForAudioXVector, Wav2Vec2Config, Wav2Vec2Model

from stepaudio.codecs.toy import ToyCodec
from stepaudio.errors import StorageError
from stepaudio.files import require_vacant
from stepaudio.hub import load_pretrained
from stepaudio.model import Model

FIT = "--config tiny --data.train store --trainer.default_root_dir new"
ABLATE = "ablate --text text --recipe tiny --out new"
MISTAKES = {
    "generate rum/model hi --out a.wav": "no model folder",
    "generate model hi --out a.wav --top-p 2": "top_p",
    "generate model hi --out a.wav --guidance 99": "guidance",
    "generate model hi --out a.wav --min-seconds 2 --max-seconds 1": "min_seconds",
    "generate model hi --out a.wav --device cpu:x": "no device",
    "generate model --prompts text --out text/new": "not a folder",
    "transcribe model typo.wav": "typo.wav",
    "prepare clips --out new --codec tyo": "no codec named",
    "prepare clips --out new --codec toy --whisper ./typo": "typo",
    "compose clips typo --out new": "typo",
    "compare-codecs clips --out new --codec toy --codec tyo --whisper ''": "no codec named",
    "compare-codecs clips --out text/new --codec toy": "not a folder",
    "evaluate model --text text --out new --temperature -1": "temperature",
    "evaluate model --text text --out new --device cuda:99": "no device",
    "evaluate model --text text --out new --original ./typo": "typo",
    "evaluate model clips --out new --where 'speaker=nobody'": "no usable audio",
    f"{ABLATE} --train typo --replay text": "typo",
    f"{ABLATE} --train store --replay typo": "typo",
    f"{ABLATE} --train store --replay text --top-p 2": "top_p",
    f"fit {FIT} --model.adaptor rqv": "no adaptor named",
    f"fit {FIT} --model.predictor.depth 3": "depth",
    f"fit {FIT} --model.muon [predicter]": "predicter",
    f"fit {FIT} --data.text typo": "typo",
    "fit --config grpo --model.init_from model --data.train text --model.rewards [typo]": "typo",
}


@pytest.fixture
def desk(tmp_path, tiny_run, hummed, hummed_store, prose):
    links = {"model": tiny_run / "model", "store": hummed_store, "text": prose}
    for name, target in (links | {"clips": hummed.parent}).items():
        (tmp_path / name).symlink_to(target)
    with chdir(tmp_path):
        yield


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_found_before_weights_load(line, desk, refused, monkeypatch):
    for loader in ((Model, "assemble"), (ToyCodec, "__init__")):
        monkeypatch.setattr(*loader, lambda *_, **__: pytest.fail("Weights were loaded first."))
    assert MISTAKES[line] in refused(*shlex.split(line))


def test_plan_refuses_zero_devices(refused):
    assert "1 or more" in refused("plan", "--config", "tiny", "--trainer.devices", 0)


def test_a_batch_with_one_bad_prompt_writes_nothing(desk, refused, tmp_path):
    (tmp_path / "prompts").write_text("do\n" * 200 + "SCRIPT: <nobody> do")
    assert "nobody" in refused("generate", "model", "--prompts", "prompts", "--out", "new")
    assert not (tmp_path / "new").exists()


def test_a_model_of_the_wrong_kind_gets_no_random_head(tmp_path):
    shape = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 8}
    config = Wav2Vec2Config(num_hidden_layers=1, conv_dim=[8] * 7, **shape)
    Wav2Vec2Model(config).save_pretrained(tmp_path)
    with pytest.raises(StorageError, match="tensors are missing"):
        load_pretrained(AutoModelForAudioXVector, tmp_path, "the judge")


def test_a_read_only_parent_refuses_a_new_folder_but_not_an_empty_one(tmp_path, monkeypatch):
    (tmp_path / "volume").mkdir()
    monkeypatch.setattr("os.access", lambda path, _: path != tmp_path)
    require_vacant(tmp_path / "volume", "")
    with pytest.raises(StorageError, match="read-only"):
        require_vacant(tmp_path / "new", "")
