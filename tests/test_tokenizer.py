"""The codec `stepaudio`, and its training, at a tiny size."""

import subprocess
import sys

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from stepaudio.codecs import load_codec
from stepaudio.codecs.paper import StepAudioCodec
from stepaudio.codecs.paper.quantizer import Quantizer
from stepaudio.errors import ConfigError, DataError
from stepaudio.metrics import CodebookUse
from stepaudio.testing import check_codec, check_pipeline
from stepaudio.training.tokenizer import MultiPeriod, MultiResolution
from stepaudio.training.tokenizer.discriminators import contest
from stepaudio.workflows.fit import fit

SSL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
SSL |= {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
SPECTRAL = {"mel_bands": 16, "widths": [16, 16], "strides": [2], "dilations": [1]}
WAVEFORM = {"widths": [4, 8, 8, 16], "strides": [4, 5, 8], "dilations": [1, 3]}
DECODER = {"width": 64, "layers": 1, "fine_width": 64, "fine_layers": 1, "window": 5, "hop": 80}
CODEC = {"ssl_layers": 1, "latent_width": 32, "num_codebooks": 4, "codebook_size": 32}
CODEC |= {"sample_rate": 8000, "encoder": SPECTRAL, "decoder": DECODER}


def tiny_codec(**options):
    torch.manual_seed(0)
    return StepAudioCodec(**{"ssl": SSL | {"model_type": "wav2vec2"}} | CODEC | options)


@pytest.mark.parametrize(
    ("family", "encoder"), [("wav2vec2", SPECTRAL), ("hubert", WAVEFORM), ("wavlm", SPECTRAL)]
)
def test_it_conforms_on_each_family_of_ssl_encoder(family, encoder, tmp_path):
    theirs = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **SSL))
    theirs.save_pretrained(tmp_path)
    codec = tiny_codec(ssl=str(tmp_path), encoder=encoder)
    assert all(
        torch.equal(p, theirs.get_parameter(n)) for n, p in codec.ssl.model.named_parameters()
    )
    check_codec(codec)


def test_a_long_stream_equals_the_whole_decode():
    codec = tiny_codec()
    codes = codec.encode(0.1 * torch.randn(1, 8000 * 17))
    stream = codec.stream()
    streamed = torch.cat([stream.decode(part) for part in codes[0].split([1, 7, 100, 2, 103])])
    torch.testing.assert_close(streamed, codec.decode(codes)[0], atol=1e-5, rtol=0)


def test_without_weights_it_says_how_to_get_them():
    with pytest.raises(ConfigError, match="fit --config tokenizer"):
        load_codec("stepaudio")


def test_dropout_keeps_each_rows_first_codebooks():
    quantizer, latents = Quantizer(32, 4, 16, 4), torch.randn(2, 9, 32)
    found = quantizer(latents, torch.tensor([[1], [3]]))
    for row, depth in enumerate((1, 3)):
        torch.testing.assert_close(
            found.latents[row], quantizer.latents_of(found.codes[row, :, :depth])
        )
    torch.testing.assert_close(quantizer(5 * latents).codes[..., 0], found.codes[..., 0])


def test_dead_codes_come_back_to_life():
    torch.manual_seed(0)
    quantizer, random = Quantizer(16, 1, 64, 4), torch.Generator().manual_seed(0)
    latents = 1 + 0.1 * torch.randn(512, 16)

    def perplexity():
        return CodebookUse(1, 64)(quantizer(latents).codes)["perplexity"]

    assert perplexity() < 8
    for _ in range(400):
        found = quantizer(latents)
        quantizer.update(found.queries.detach(), found.codes, random)
    assert perplexity() > 40


def test_each_sides_loss_reaches_only_its_own_side():
    judges = nn.ModuleList([MultiPeriod([2, 3], [4, 4]), MultiResolution([64], 4)])
    made, real = torch.randn(2, 800, requires_grad=True), torch.randn(2, 800)
    with torch.autocast("cpu"):
        losses = contest(judges, made, real)
    for name, loss in losses._asdict().items():
        of_made, *of_judges = torch.autograd.grad(
            loss, [made, *judges.parameters()], retain_graph=True, allow_unused=True
        )
        assert (of_made is None) == (name == "discriminator")
        assert all((pull is None) != (name == "discriminator") for pull in of_judges)


@pytest.fixture(scope="module")
def arguments(hummed, tmp_path_factory):
    small = [{"name": "multi_period", "periods": [2], "widths": [4, 4]}]
    small += [{"name": "multi_resolution", "windows": [64], "width": 4}]
    options = {"codec": CODEC | {"name": "stepaudio", "ssl": SSL | {"model_type": "wav2vec2"}}}
    options |= {"discriminators": small, "steps": 12, "learning_rate": 2e-3}
    options |= {"adversarial_from": 0.25, "decoder_only_from": 0.75}
    recipe = {
        "trainer": {"val_check_interval": 3, "accelerator": "cpu", "precision": "32-true"},
        "model": {"class_path": "stepaudio.training.TokenizerTraining", "init_args": options},
        "data": {"batch_size": 4, "frames": 4, "validation_size": 4, "cache_features": True},
    }
    (path := tmp_path_factory.mktemp("recipe") / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return lambda run, *more: [
        str(word)
        for word in (
            "--config",
            path,
            "--data.train",
            hummed,
            "--trainer.default_root_dir",
            run,
            *more,
        )
    ]


@pytest.fixture(scope="module")
def run(arguments, tmp_path_factory):
    fit(arguments(folder := tmp_path_factory.mktemp("tokenizer")))
    return folder


def weights(run):
    return load_file(run / "codec/codec.safetensors")


def test_training_lowers_the_loss_and_logs_everything(run):
    board = EventAccumulator(str(run / "logs")).Reload()
    first, *_, last = (event.value for event in board.Scalars("held_out/mel"))
    losses = ("mel", "commitment", "distillation", "adversarial", "feature", "discriminator")
    assert last < first and "reconstructed" in board.Tags()["audio"]
    assert {*(f"loss/{name}" for name in losses), "perplexity/00", "used/03"} <= {
        *board.Tags()["scalars"]
    }


def test_a_run_resumes_exactly_and_its_last_phase_keeps_the_codes(arguments, run, tmp_path):
    fingerprints = []
    for stop in (5, 9, 12):
        fit(
            arguments(
                tmp_path, "--trainer.max_steps", stop, *(["--ckpt_path", "last"] * (stop > 5))
            )
        )
        fingerprints.append(load_codec(tmp_path).fingerprint)
        if stop == 9:
            head = weights(tmp_path)["decoder.head.weight"].clone()
    assert fingerprints[0] != fingerprints[1] == fingerprints[2]
    assert not torch.equal(head, weights(tmp_path)["decoder.head.weight"])
    torch.testing.assert_close(weights(tmp_path), weights(run), rtol=0, atol=0)


def test_a_decoder_can_be_trained_further_without_cached_features(arguments, run, tmp_path):
    options = ["--model.init_from", run / "codec", "--model.decoder_only_from", 0]
    fit(arguments(tmp_path, *options, "--model.steps", 2, "--data.cache_features", "false"))
    assert load_codec(tmp_path).fingerprint == load_codec(run).fingerprint


def test_two_ranks_match_one(arguments, run, tmp_path):
    command = [
        sys.executable,
        "-m",
        "stepaudio",
        "fit",
        *arguments(tmp_path, "--trainer.devices", 2),
    ]
    subprocess.run(command, check=True, timeout=300)
    for name, theirs in weights(run).items():
        assert (weights(tmp_path)[name] - theirs).norm() <= 0.02 * theirs.norm() + 1e-4, name


def test_the_exported_codec_serves_the_tiny_recipe(run):
    check_pipeline(str(run / "codec"))


def test_a_token_store_is_no_source(hummed_store):
    with pytest.raises(DataError, match="trains on the recordings"):
        fit(
            [
                "--config",
                "tokenizer-small",
                "--data.train",
                str(hummed_store),
                "--trainer.devices",
                "1",
            ]
        )
