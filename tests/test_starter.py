"""The bundled model, with the real Mimi and a real recogniser."""

import shutil
from contextlib import chdir

import pytest
from openai import OpenAI
from serving import served

from stepaudio import Audio, StepAudio
from stepaudio.audio import read_audio
from stepaudio.codecs import load_codec
from stepaudio.hub import STARTER
from stepaudio.judges.whisper import Whisper
from stepaudio.metrics import ErrorRate

SENTENCE = "The train leaves at 9, so don't be late."


@pytest.fixture(scope="module")
def error_rate():
    whisper = Whisper()

    def of(path, said):
        heard = whisper.transcribe([Audio(read_audio(path, 16_000), 16_000)], "en")
        return float(ErrorRate()(heard, [said], "en"))

    return of


def test_it_is_small():
    assert sum(path.stat().st_size for path in STARTER.rglob("*")) < 20_000_000


def test_it_says_a_sentence(run, error_rate, tmp_path):
    assert run("generate", "starter", SENTENCE, "--out", tmp_path / "a.wav", "--seed", 0)[0] == 0
    assert error_rate(tmp_path / "a.wav", SENTENCE) < 0.35


def test_it_reads_a_file(run, error_rate, tmp_path):
    text = f"{SENTENCE}\n\nWhere did you put the money?"
    (tmp_path / "a.txt").write_text(text)
    options = ["--text-file", tmp_path / "a.txt", "--out", tmp_path / "a.wav", "--seed", 0]
    assert run("generate", "starter", *options)[0] == 0
    assert error_rate(tmp_path / "a.wav", text) < 0.35


def test_it_is_served(error_rate, tmp_path):
    with served(StepAudio.from_pretrained("starter")) as address:
        speech = OpenAI(base_url=f"{address}/v1", api_key="none").audio.speech
        asked = {"model": "stepaudio", "voice": "john", "input": SENTENCE}
        speech.create(**asked, extra_body={"seed": 0}).write_to_file(tmp_path / "a.mp3")
    assert error_rate(tmp_path / "a.mp3", SENTENCE) < 0.35


def test_only_a_model_or_codec_of_ones_own_takes_its_name(tiny_run, toy, tmp_path):
    with chdir(tmp_path):
        (tmp_path / "starter").mkdir()
        assert load_codec("starter").sample_rate == 24_000
        shutil.copytree(tiny_run / "model", "starter", dirs_exist_ok=True)
        assert StepAudio.from_pretrained("starter").profile.speakers == ["ann", "bob"]
        assert load_codec("starter").fingerprint == toy.fingerprint
