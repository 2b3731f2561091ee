"""What earlier releases stored opens whole. Each fixture ends in its format's version.

The release that brought a version wrote its fixture, from `clips` and `recipe.yaml`, and computed
the figures here. `model-3` has the components and guidance of `from-scratch` in place of the
recipe's. A fixture is never made again: a new version gets a new one.
"""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch

from stepaudio import Prompt, StepAudio, Voice
from stepaudio.audio import read_audio
from stepaudio.codecs import load_codec
from stepaudio.data.prepare import prepare
from stepaudio.data.store import TokenStore
from stepaudio.generation import read_aloud
from stepaudio.layouts import Batch
from stepaudio.model import load_model
from stepaudio.workflows.fit import fit

CODES = {"do": [[7, 5], [6, 6], [2, 2]], "re": [[4, 6]] * 3, "mi": [[4, 4]] * 3}
LOGIT_SPREADS = {1: (0.36291, 0.5675), 2: (0.27774, 0.66356), 3: (0.23870, 0.63241)}


@pytest.fixture(autouse=True)
def among_copies(tmp_path):
    with chdir(shutil.copytree(Path(__file__).with_name("fixtures"), tmp_path / "fixtures")):
        yield


def contents(store):
    return {store.record(n).text: store.codes(n).tolist() for n in range(len(store))}


def test_a_store_and_its_codec():
    store = TokenStore("store-1")
    assert contents(store) == CODES and store.has("speaker").all()
    assert load_codec("store-1/codec").fingerprint == store.fingerprint
    assert prepare("clips/manifest.jsonl", "store-1", "store-1").added == 0


def test_an_unfinished_store_is_finished_without_encoding_again():
    codec = load_codec("store-1")
    codec.encode_many = lambda *_: pytest.fail("The clips were encoded again.")
    prepare("clips/manifest.jsonl", "unfinished-store-1", codec)
    assert contents(TokenStore("unfinished-store-1")) == CODES


@pytest.mark.parametrize("version", LOGIT_SPREADS)
@torch.no_grad()
def test_a_model_computes_what_it_did(version):
    model, _ = load_model(f"model-{version}")
    codes = torch.tensor(CODES["do"])
    example = model.layout.speak(Prompt.parse("SCRIPT: <ann> do"), codes)
    state = model.eval()(Batch.pack([example]))[0, -2:-1]
    spreads = model.output_rows(state).std(), model.predictor(state, codes[-1:]).std()
    assert spreads == pytest.approx(LOGIT_SPREADS[version], abs=1e-4)
    assert model.profile.speakers == ["ann"]


def test_a_model_has_guidance_from_version_3_on():
    assert [load_model(f"model-{n}")[0].profile.guidance for n in LOGIT_SPREADS] == [1, 1, 2]


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_holds_its_model_and_resumes(version):
    arguments = ["--config", "recipe.yaml", "--data.train", "store-1"]
    arguments += ["--ckpt_path", f"checkpoint-{version}.ckpt", "--trainer.default_root_dir"]
    fit([*arguments, "same", "--trainer.max_steps", "2"])
    stored, _ = load_model(f"model-{version}")
    torch.testing.assert_close(load_model("same/model")[0].state_dict(), stored.state_dict())
    assert fit([*arguments, "further"]).global_step == 4


def test_a_voice():
    voice = Voice.load("voice-1.voice")
    assert (voice.text, voice.codes.tolist()) == ("do", CODES["do"])
    assert StepAudio.from_pretrained("model-2").generate("re", voice=voice, max_seconds=0.2).seconds


def test_an_unfinished_reading_is_finished_from_its_parts():
    part = read_audio("reading-1.wav.parts/000000.wav", 8000)
    read_aloud(StepAudio.from_pretrained("model-2"), "do", "reading-1.wav", max_seconds=0.16)
    torch.testing.assert_close(read_audio("reading-1.wav", 8000), part, rtol=0, atol=1e-4)
