import json
import os

import pytest
import torch
from helpers import NOTES, SPEAKERS, hum, small_model, tiny_fit

from stepaudio import Audio, StepAudio
from stepaudio.cli import main
from stepaudio.codecs.toy import ToyCodec
from stepaudio.data.prepare import prepare

# Tiny tensors gain nothing from threads, and lose much on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def toy():
    return ToyCodec()


@pytest.fixture(scope="session")
def hummed(tmp_path_factory):
    """A manifest of two speakers who hum four notes, and a few noises."""
    folder = tmp_path_factory.mktemp("hummed")
    records = []
    for take in range(60):
        speaker, note = SPEAKERS[take % 2], NOTES[take // 2 % 4]
        record = {"text": note, "speaker": speaker, "voice": f"sounds like {speaker}"}
        records.append({"audio": f"{take}.wav"} | (record if take < 56 else {"caption": "a hum"}))
        Audio(hum(take), 8000).save(folder / f"{take}.wav")
    (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, records)))
    return folder / "manifest.jsonl"


@pytest.fixture(scope="session")
def hummed_store(hummed):
    prepare(hummed, hummed.parent / "store", "toy")
    return hummed.parent / "store"


@pytest.fixture(scope="session")
def prose(tmp_path_factory):
    path = tmp_path_factory.mktemp("prose") / "prose.txt"
    path.write_text("\n".join(f"Line {n} counts {'on and ' * (n % 9)}on." for n in range(200)))
    return path


@pytest.fixture(scope="session")
def tiny_run(hummed_store, prose, tmp_path_factory):
    """The folder of a finished `tiny` run."""
    run = tmp_path_factory.mktemp("tiny") / "run"
    tiny_fit(hummed_store, run, "--data.text", prose)
    return run


@pytest.fixture
def model(toy):
    return small_model(toy)


@pytest.fixture
def speaker(model, toy):
    return StepAudio(model, toy, device="cpu", precision="float32")


@pytest.fixture
def run(capsys):
    def run(*words):
        status = main([str(word) for word in words])
        return (status, *capsys.readouterr())

    return run


@pytest.fixture
def refused(run):
    def refused(*words):
        status, _, err = run(*words)
        assert status == 1 and err.count("\n") == 1 and err.startswith("stepaudio: error: ")
        return err

    return refused
