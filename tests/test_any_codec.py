"""One recipe for codecs of any geometry, and the commands that users choose and write one with."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import small_model

from stepaudio import Audio, Codec, StepAudio
from stepaudio.cli import main
from stepaudio.codecs import OverlapStream, measure_reach
from stepaudio.codecs.toy import ToyCodec
from stepaudio.metrics import ErrorRate
from stepaudio.testing import check_codec, check_pipeline

ROOT = Path(__file__).parent.parent


class OneLargeCodebook(ToyCodec):
    def __init__(self):
        super().__init__(num_codebooks=1, codebook_size=65_536)


class MultiRate(Codec):
    """Codes at 10, 20 and 40 Hz, folded into seven for each slow frame. Its decoder adds noise."""

    sample_rate, frame_rate, num_codebooks, codebook_size = 8000, 10, 7, 32
    deterministic = False

    def __init__(self):
        super().__init__()
        self.levels = torch.nn.ModuleList(ToyCodec(8000, 10 * n, 1, 32) for n in (1, 2, 4))

    def encode(self, waveform, lengths=None):
        def fold(clip):
            clip = self.whole_frames(clip)[None]
            return torch.cat(
                [level.encode(clip).view(clip.shape[1] // 800, -1) for level in self.levels], 1
            )

        return self.encode_each(waveform, lengths, fold)

    def decode(self, codes):
        parts = zip(self.levels, codes.split([1, 2, 4], 2), strict=True)
        sound = sum(level.decode(part.flatten(1)[..., None]) for level, part in parts)
        return sound + 0.01 * torch.randn_like(sound)


class Blurred(ToyCodec):
    """Each frame's sound reaches two frames each way."""

    causal = False

    def decode(self, codes):
        return torch.nn.functional.avg_pool1d(super().decode(codes).abs(), 2001, 1, 1000)


@pytest.mark.parametrize("codec", [OneLargeCodebook, MultiRate])
def test_unusual_codecs_conform_and_serve_the_tiny_recipe(codec):
    check_codec(codec())
    check_pipeline(f"{__name__}.{codec.__name__}")


def test_mimi_serves_the_tiny_recipe():
    check_pipeline("mimi")


def test_a_codec_that_cannot_stream_says_so(caplog):
    model = StepAudio(small_model(Blurred()), Blurred(), "cpu", "float32")
    assert len(list(model.stream("do", min_seconds=2, max_seconds=2))) == 1
    assert "cannot stream" in caplog.text


@pytest.mark.parametrize("size", [1, 4, 30])
def test_a_measured_overlap_streams_exactly(size):
    codec, codes = Blurred(), torch.randint(64, (20, 4), generator=torch.Generator().manual_seed(0))
    stream = OverlapStream(codec.decode, codec.device, reach := measure_reach(codec.decode, codes))
    chunks = [*map(stream.decode, codes.split(size)), stream.flush()]
    assert reach == 3 and len(chunks[-1]) == 3 * 640
    torch.testing.assert_close(torch.cat(chunks), codec.decode(codes[None])[0])


def test_codecs_are_compared_by_number_of_codebooks(tmp_path, capsys):
    time = torch.arange(16_000) / 8000
    sound = torch.sin(2 * torch.pi * 500 * time) * (1.2 + torch.sin(9 * time)) / 4
    Audio(sound, 8000).save(tmp_path / "<b>.wav")
    codecs = ["--codec", "toy", "--codec", "example", "--codebooks", "1", "2"]
    assert main(["compare-codecs", str(tmp_path), *codecs, "--out", str(tmp_path / "out")]) == 0
    _, *toy, example = json.loads((tmp_path / "out/metrics.json").read_text())["rows"]
    assert [(row["codebooks"], row["bits_per_second"]) for row in toy] == [
        (1, 75),
        (2, 150),
        (4, 300),
    ]
    assert (
        example["si_sdr"] > 10 > toy[-1]["si_sdr"]
        and example["mel_distance"] < toy[-1]["mel_distance"]
    )
    page = (tmp_path / "out/report.html").read_text()
    clips = re.findall('src="(.*?)"', page)
    assert len(clips) == 5 and all((tmp_path / "out" / clip).is_file() for clip in clips)
    assert "<b>" not in page and "STOI" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("heard", "said", "rate"),
    [
        ("It's 9, Tom!", "its nine tom", 0),
        ("a b d", "a b c d", 0.25),
        ("今天 天器好。", "今天天气好", 0.2),
    ],
)
def test_error_rates_pass_over_spelling(heard, said, rate):
    assert ErrorRate()([heard], [said]) == pytest.approx(rate)


def test_the_contributors_steps_lead_to_a_trained_model(tmp_path):
    steps = re.search(r"```sh\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)[1]
    leftovers = shutil.ignore_patterns("*.egg-info", "__pycache__")
    shutil.copytree(
        ROOT / "plugins/stepaudio-example", tmp_path / "plugins/stepaudio-example", ignore=leftovers
    )
    shutil.copytree(ROOT / "docs/clips", tmp_path / "docs/clips")
    # The plugin goes into a folder of the test's own, and not into this environment.
    site = {"PIP_TARGET": str(tmp_path / "site"), "PYTHONPATH": str(tmp_path / "site")}
    local = {"PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_INDEX": "1"}
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["bash", "-ec", steps], cwd=tmp_path, env=os.environ | site | local | path, check=True
    )
    assert (
        json.loads((tmp_path / "run/model/codec/codec.json").read_text())["spec"]["name"] == "mine"
    )
    assert (tmp_path / "hello.wav").is_file()
