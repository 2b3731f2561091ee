"""Random weights at the published shape, saved as the publisher saves them."""

import pytest
import torch
from encodec import EncodecModel

from stepaudio.codecs import load_codec
from stepaudio.errors import ConfigError
from stepaudio.testing import check_codec, check_pipeline

NAME = "encodec_24khz-d7cc33bc.th"


@pytest.fixture(scope="module")
def theirs():
    torch.manual_seed(0)
    model = EncodecModel.encodec_model_24khz(pretrained=False)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.detach().zero_()
    # Codebooks at the scale of the latents, so that different sounds get different codes.
    scale = model.encoder(0.3 * torch.randn(1, 1, 24_000)).std().item()
    for layer in model.quantizer.vq.layers:
        layer.codebook.normal_(std=0.2 * scale)
    model.set_target_bandwidth(6.0)
    return model


@pytest.fixture(scope="module")
def path(theirs, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("torch") / "hub/checkpoints").mkdir(parents=True)
    torch.save(theirs.state_dict(), folder / NAME)
    return folder / NAME


@torch.no_grad()
def test_it_conforms_and_equals_the_package(theirs, path):
    codec = load_codec(f"encodec:{path}")
    check_codec(codec, long_seconds=15)
    clip = 0.3 * torch.randn(1, 15_001)
    frames, codes = theirs.encode(clip[None]), codec.encode(clip)
    assert torch.equal(codes, frames[0][0].mT)
    assert torch.equal(codec.decode(codes), theirs.decode(frames)[:, 0])

    stream = codec.stream()
    streamed = torch.cat([stream.decode(part) for part in codes[0].split(3)])
    torch.testing.assert_close(streamed, codec.decode(codes)[0], atol=1e-5, rtol=0)


def test_a_name_loads_the_publishers_download(path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(path.parents[2]))
    assert load_codec("encodec").fingerprint == load_codec(f"encodec:{path}").fingerprint


def test_untrained_weights_are_an_error(tmp_path):
    torch.save(EncodecModel.encodec_model_24khz(pretrained=False).state_dict(), tmp_path / NAME)
    with pytest.raises(ConfigError, match="all zeros"):
        load_codec(f"encodec:{tmp_path / NAME}")


def test_the_tiny_recipe_runs_on_it(path):
    check_pipeline(f"encodec:{path}")
