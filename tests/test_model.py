"""The network, its losses and its folder."""

import json
import math
from dataclasses import replace

import pytest
import torch
import transformers
from helpers import (
    backbone_spec,
    forced_logits,
    mixed_examples,
    random_codes,
    small_model,
    text_logits,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from stepaudio import Prompt, StepAudio
from stepaudio.codecs.toy import ToyCodec
from stepaudio.errors import CodecMismatchError, ConfigError, StorageError
from stepaudio.generation import Request
from stepaudio.layers import PackedAttention, Sampling, causal_attention, softmax
from stepaudio.layers.softmax import cross_entropy
from stepaudio.layouts import Batch
from stepaudio.model import compute_losses, load_model, losses, save_model
from stepaudio.tokenizer import TextTokenizer


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def total(model, examples):
    found = compute_losses(model, Batch.pack(examples))
    return found.token.sum() + found.residual.sum()


def test_two_overfitted_clips_come_back_exactly_and_end(toy):
    model = small_model(toy, disturb=0)
    layout = model.layout
    clips = {"one": random_codes(layout, 6, seed=1), "two": random_codes(layout, 4, seed=2)}
    examples = [layout.speak(Prompt.parse(text), codes) for text, codes in clips.items()]
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3, fused=True)
    for _ in range(80):
        optimizer.zero_grad()
        total(model, examples).backward()
        optimizer.step()
    speaker = StepAudio(model, toy, precision="float32")
    for text, codes in clips.items():
        audio = speaker.generate(text, temperature=0)
        assert audio.finish_reason == "end"
        torch.testing.assert_close(audio.waveform, toy.decode(codes[None])[0])


def test_a_code_changes_no_logit_at_or_before_it(model):
    prompt, codes = Prompt.parse("hi"), random_codes(model.layout, 5)
    first, residual = forced_logits(model, model.layout.speak(prompt, codes))
    at = len(model.layout.speak(prompt)) + 2 - 1  # The position that predicts frame 2.
    for k in range(codes.shape[1]):
        changed = codes.clone()
        changed[2, k] ^= 1
        new_first, new_residual = forced_logits(model, model.layout.speak(prompt, changed))
        assert torch.equal(new_first[: at + 1], first[: at + 1])
        assert torch.equal(new_residual[:at], residual[:at])
        assert torch.equal(new_residual[at, :k], residual[at, :k])
        assert not torch.equal(new_first[at + 1], first[at + 1])


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_cached_steps_give_the_teacher_forced_probabilities(toy, family):
    model = small_model(toy, backbone_spec(family)).eval()
    layout, prompt = model.layout, Prompt.parse("ROLE: low\nSCRIPT: [rain] hello")
    request = Request(layout.speak(prompt), Sampling(1.0, 0), 0, 6, min_steps=6, trace=True)
    (job,) = StepAudio(model, toy, precision="float32").loop.run([request])
    codes = torch.tensor(job.outputs)[:, 1:]

    first, residual = forced_logits(model, layout.speak(prompt, codes, ended=False))
    logits = torch.cat([first[-6:, None, len(layout.markers) :], residual[-6:]], 1)
    forced = logits.log_softmax(-1).gather(2, codes[..., None])[..., 0]
    stepped = torch.tensor([[draw.log_probability for draw in frame] for frame in job.draws])
    torch.testing.assert_close(stepped, forced, atol=1e-4, rtol=1e-4)


def test_packed_loss_and_gradients_equal_those_of_examples_alone(model):
    examples = mixed_examples(model.layout)
    packed, alone = total(model, examples), sum(total(model, [one]) for one in examples)
    torch.testing.assert_close(packed, alone)
    torch.testing.assert_close(
        gradients(model, packed), gradients(model, alone), atol=1e-4, rtol=1e-3
    )


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=6))
def test_packed_attention_equals_attention_over_each_segment(lengths):
    query, key, value = torch.randn(3, 1, 2, sum(lengths), 4)
    segments = torch.repeat_interleave(torch.tensor(lengths))[None]
    parts = zip(*(x.split(lengths, 2) for x in (query, key, value)), strict=True)
    expected = torch.cat([causal_attention(0, *part) for part in parts], 2)
    torch.testing.assert_close(PackedAttention(segments)(0, query, key, value), expected)


def test_cross_entropy_over_parts_equals_torchs_over_the_whole():
    logits = (5 * torch.randn(40, 20_000)).requires_grad_()
    targets, weights = torch.randint(20_000, (40,)), torch.rand(40)
    ours = cross_entropy(targets, *logits.split([15_000, 5_000], 1))
    theirs = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x @ weights, logits) for x in (ours, theirs)))


@pytest.mark.parametrize("at_once", [1, 2**26])
def test_cross_entropy_of_a_product_equals_torchs(at_once, monkeypatch):
    monkeypatch.setattr(softmax, "LOGITS_AT_ONCE", at_once)
    states, weight, more = (
        torch.randn(*s, requires_grad=True) for s in [(70, 8), (9000, 8), (70, 5)]
    )
    targets = torch.cat([torch.randint(9000, (67,)), torch.tensor([0, 8999, 9004])])
    ours = cross_entropy(targets, softmax.Product(states, weight), more)
    logits = torch.cat([states @ weight.T, more], 1)
    theirs = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(ours, theirs)
    weights = torch.rand(70)
    pulls = [torch.autograd.grad(x @ weights, [states, weight, more]) for x in (ours, theirs)]
    torch.testing.assert_close(*pulls, atol=1e-4, rtol=1e-4)


def test_scaled_logits_in_chunks_give_the_same_gradients(toy, monkeypatch):
    model = small_model(toy, backbone_spec("cohere"))
    assert model.backbone.text_weight() is None
    whole = gradients(model, total(model, mixed_examples(model.layout)))
    monkeypatch.setattr(losses, "LOGITS_AT_ONCE", 3000)
    chunked = gradients(model, total(model, mixed_examples(model.layout)))
    torch.testing.assert_close(chunked, whole, atol=1e-4, rtol=1e-3)


def test_frames_in_chunks_give_the_same_gradients(model, toy, monkeypatch):
    whole = gradients(model, total(model, mixed_examples(model.layout)))
    monkeypatch.setattr("stepaudio.predictors.stack.CPU_ACTIVATIONS", 700)
    chunked = small_model(toy)
    found = gradients(chunked, total(chunked, mixed_examples(model.layout)))
    torch.testing.assert_close(found, whole, atol=1e-4, rtol=1e-3)


def test_residual_loss_is_summed_over_codebooks():
    model = small_model(ToyCodec(num_codebooks=16, codebook_size=2048), disturb=0)
    residual = compute_losses(model, Batch.pack(mixed_examples(model.layout))).residual
    assert residual.shape == (8, 15)
    assert residual.sum(1).mean().item() == pytest.approx(15 * math.log(2048))


@pytest.mark.parametrize("family", ["llama", "cohere"])
@torch.no_grad()
def test_new_output_rows_start_at_the_mean_text_logit(toy, family):
    model = small_model(toy, backbone_spec(family), disturb=0)
    states = 10 * torch.randn(7, model.backbone.width)
    new, mean = model.output_rows(states), model.backbone.text_logits(states).mean(1, keepdim=True)
    assert mean.abs().min() > 1e-5
    torch.testing.assert_close(new, mean.expand_as(new), atol=1e-6, rtol=1e-3)


def test_codes_that_sound_alike_start_close_together(toy):
    model = small_model(toy, disturb=0)
    embedded = model.embeddings(torch.arange(toy.codebook_size)[:, None])[:, 0]
    distances = torch.stack([torch.pdist(embedded), torch.pdist(toy.codebook_vectors()[0])])
    assert distances.corrcoef()[0, 1] > 0.7


def test_text_without_audio_has_finite_losses(model):
    found = compute_losses(model, Batch.pack([model.layout.document(range(9))]))
    assert found.token.shape == (8,) and found.token.isfinite().all()
    assert found.residual.sum() == 0


def test_a_pretrained_llm_keeps_its_logits_in_float32_and_train_mode(toy, tmp_path):
    config = transformers.AutoConfig.for_model(**backbone_spec()["architecture"])
    original = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    original.save_pretrained(tmp_path)
    backend = TextTokenizer.of_bytes().backend
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "README.md").write_text("---\nlicense: mit\n---\n")

    model = small_model(toy, {"name": "transformers", "pretrained": str(tmp_path)}, disturb=0)
    assert all(module.training for module in model.modules())
    assert model.backbone.licence.startswith("mit")
    expected = original.float()(torch.arange(20)[None]).logits
    torch.testing.assert_close(text_logits(model.backbone), expected, atol=1e-5, rtol=1e-4)

    weight = model.backbone.lm.model.layers[0].mlp.up_proj.weight
    before = weight.clone()
    total(model, mixed_examples(model.layout)).backward()
    torch.optim.AdamW([weight], 1e-6).step()
    assert weight.dtype == torch.float32 and (weight != before).float().mean() > 0.99


def test_the_spelling_of_a_special_token_stays_text(model, toy, tmp_path):
    save_model(model, toy, tmp_path / "model")
    tokenizer = load_model(tmp_path / "model")[0].layout.tokenizer
    ids = tokenizer.encode("a <end> b")
    assert tokenizer.end not in ids and tokenizer.decode(ids) == "a <end> b"


@pytest.mark.parametrize(
    "options", [{"tie_word_embeddings": True}, {"tie_word_embeddings": False}, {"vocab_size": 320}]
)
def test_a_moved_folder_gives_equal_logits(toy, tmp_path, options):
    model = small_model(toy, backbone_spec(**options))
    model.profile = replace(model.profile, speakers=["ann"], sampling=Sampling(0.4, 7))
    save_model(model, toy, tmp_path / "here")
    loaded, _ = load_model((tmp_path / "here").rename(tmp_path / "there"))

    example, lm = mixed_examples(model.layout)[0], loaded.backbone.lm
    assert torch.equal(text_logits(loaded.backbone), text_logits(model.backbone))
    assert all(map(torch.equal, forced_logits(loaded, example), forced_logits(model, example)))
    is_tied = lm.lm_head.weight is lm.model.embed_tokens.weight
    assert is_tied == options.get("tie_word_embeddings", False)
    assert loaded.profile == model.profile


class TestDamagedFolder:
    @pytest.fixture
    def folder(self, model, toy, tmp_path):
        save_model(model, toy, tmp_path / "model")
        return tmp_path / "model"

    def edit(self, folder, change):
        config = json.loads((folder / "config.json").read_text())
        change(config)
        (folder / "config.json").write_text(json.dumps(config))

    def test_truncated_weights(self, folder):
        weights = folder / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-100])
        with pytest.raises(StorageError, match="Cannot load the weights"):
            load_model(folder)

    def test_newer_format(self, folder):
        self.edit(folder, lambda config: config.update(format_version=99))
        with pytest.raises(StorageError, match="Upgrade stepaudio"):
            load_model(folder)

    def test_another_codec(self, folder):
        ToyCodec(codebook_size=32).save(folder / "codec")
        with pytest.raises(CodecMismatchError, match="Restore its `codec`"):
            load_model(folder)

    def test_a_named_module_runs_only_with_trust(self, folder, tmp_path, monkeypatch):
        ran = tmp_path / "ran"
        source = f"open({str(ran)!r}, 'w').close()\nfrom stepaudio.adaptors import RVQAdaptor"
        (tmp_path / "stranger.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        self.edit(folder, lambda c: c["components"]["adaptor"].update(name="stranger.RVQAdaptor"))
        with pytest.raises(ConfigError, match="trust_code"):
            load_model(folder)
        assert not ran.exists()
        load_model(folder, trust_code=True)
        assert ran.exists()

    def test_distrust_reaches_the_parts_of_a_component(self, folder):
        self.edit(folder, lambda c: c["components"]["layout"].update(normalizer="this.Normalizer"))
        with pytest.raises(ConfigError, match="trust_code"):
            load_model(folder)

    def test_saving_over_it_is_refused(self, folder, model, toy):
        with pytest.raises(StorageError, match="already exists"):
            save_model(model, toy, folder)
