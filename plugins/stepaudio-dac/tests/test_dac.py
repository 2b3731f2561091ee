"""Small random models, saved as the publisher saves them."""

import dac
import pytest
import torch

from stepaudio.codecs import load_codec
from stepaudio.errors import StorageError
from stepaudio.testing import check_codec, check_pipeline

STRIDES = {44_100: [2, 4, 8, 8], 24_000: [2, 4, 5, 8]}


def publish(path, sample_rate=44_100):
    torch.manual_seed(0)
    options = {"encoder_dim": 4, "decoder_dim": 32, "n_codebooks": 4, "codebook_size": 64}
    rates = {"encoder_rates": STRIDES[sample_rate], "decoder_rates": STRIDES[sample_rate][::-1]}
    model = dac.DAC(**options, **rates, sample_rate=sample_rate)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(str(path), package=False)
    return path


@pytest.mark.parametrize("sample_rate", STRIDES)
@torch.no_grad()
def test_it_conforms_and_equals_the_package(tmp_path, sample_rate):
    path = publish(tmp_path / "weights.pth", sample_rate)
    codec, theirs = load_codec(f"dac:{path}"), dac.DAC.load(str(path)).eval()
    check_codec(codec, long_seconds=15)
    clip = 0.3 * torch.randn(1, 30_001)
    expected = theirs(clip[None], sample_rate)
    codes = codec.encode(clip)
    assert torch.equal(codes, expected["codes"].mT)
    torch.testing.assert_close(
        codec.decode(codes)[:, :30_001], expected["audio"][0], atol=1e-5, rtol=0
    )

    stream = codec.stream()
    chunks = [stream.decode(part) for part in codes[0].split(5)]
    assert sum(map(len, chunks)) == (codes.shape[1] - codec.reach) * codec.frame_size
    torch.testing.assert_close(
        torch.cat([*chunks, stream.flush()]), codec.decode(codes)[0], atol=1e-5, rtol=0
    )


def test_a_name_loads_the_publishers_download(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    publish(tmp_path / ".cache/descript/dac/weights_44khz_8kbps_0.0.1.pth")
    assert load_codec("dac").frame_rate == 44_100 / 512


def test_missing_weights_are_an_error(tmp_path):
    saved = torch.load(path := publish(tmp_path / "weights.pth"))
    del saved["state_dict"]["quantizer.quantizers.0.codebook.weight"]
    torch.save(saved, path)
    with pytest.raises(StorageError, match="codebook"):
        load_codec(f"dac:{path}")


def test_the_tiny_recipe_runs_on_it(tmp_path):
    check_pipeline(f"dac:{publish(tmp_path / 'weights.pth')}")
