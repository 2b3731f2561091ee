from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pytest
import torch

from stepaudio.audio import Audio
from stepaudio.data.compose import Library, Options
from stepaudio.data.manifest import Record
from stepaudio.data.sources import open_source


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")


def test_every_case_says_words_that_training_excludes(tmp_path):
    from scene_check.cases import DIGITS, Cases, held_out

    Audio(torch.arange(800).sin(), 8000).save(tmp_path / "a.wav")
    records = [Record("a.wav", text=d, speaker=s) for d in DIGITS for s in ("ann", "bob")]
    records.append(Record("a.wav", caption="a beep"))
    (tmp_path / "clips.jsonl").write_text("\n".join(record.to_json() for record in records))
    with TemporaryFile() as scratch:
        cases = Cases(
            Library([open_source(tmp_path / "clips.jsonl")], scratch), np.random.default_rng(0)
        )
    strings, dialogues, cues = cases.strings(160), cases.dialogues(20), cases.cues(20)

    training = Options(exclude=map(" ".join, held_out()))
    assert all(training.excludes(scene.text) for scene in strings + dialogues + cues)
    assert len({scene.text for scene in strings}) == 150
    assert sum(str(scene.prompt).endswith("[a beep]") for scene in cues) == 10
    assert sum(scene.turns[0].name == "ann" for scene in dialogues) == 10
