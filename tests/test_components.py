"""Every built-in keeps its contract, and the checks catch those that do not."""

import pytest
import torch
import transformers
from helpers import backbone_spec, small_model, text_logits
from torch import nn

from stepaudio import Adaptor, Backbone, Predictor, StepAudio
from stepaudio.codecs.toy import ToyCodec
from stepaudio.errors import ConfigError
from stepaudio.layers import Codebooks
from stepaudio.layouts import ScriptLayout
from stepaudio.model import load_model, save_model
from stepaudio.predictors import DepthPredictor, MLPPredictor
from stepaudio.registry import build, installed
from stepaudio.testing import check_adaptor, check_backbone, check_layout, check_predictor
from stepaudio.tokenizer import TextTokenizer

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
FAMILIES = {
    "llama": {},
    "llama/scaled": {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": 4},
    "gemma2": {"head_dim": 16, "sliding_window": 4, "final_logit_softcapping": 0.3},
    "gemma3_text": {"head_dim": 16, "sliding_window": 4},
    "gpt2": {},
    "gpt_neox": {},
    "cohere": {},
    "granite": {"logits_scaling": 4.0, "embedding_multiplier": 3.0},
    "bloom": {},
    "mamba": {},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_families_conform_and_keep_their_logits(family):
    spec = backbone_spec(family.split("/")[0], initializer_range=0.1, **FAMILIES[family])
    backbone = build(Backbone, spec)
    check_backbone(backbone)

    config = transformers.AutoConfig.for_model(**spec["architecture"])
    theirs = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    theirs.load_state_dict(backbone.lm.state_dict())
    expected = theirs.eval()(torch.arange(20)[None]).logits
    for ours in (backbone, backbone.for_decoding()):
        torch.testing.assert_close(text_logits(ours), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", installed("adaptor"))
def test_adaptors_conform_and_start_as_the_identity(name):
    adaptor, frames = build(Adaptor, name, width=24), torch.randn(5, 24)
    check_adaptor(adaptor)
    assert torch.equal(adaptor(frames), frames)


@pytest.mark.parametrize(("tied", "free"), [(True, True), (True, False), (False, True)])
def test_predictors_conform(tied, free):
    codebooks = Codebooks(5, 32, torch.randn(5, 32, 8) if tied else None, free)
    check_predictor(DepthPredictor(24, codebooks, layers=2, width=16, feed_forward=40, heads=2))
    check_predictor(MLPPredictor(24, codebooks, width=16, feed_forward=40))


def test_script_layout_conforms():
    check_layout(ScriptLayout(TextTokenizer.of_bytes(), 260, 4, 64))


class Averager(Backbone):
    """A user's backbone, with the abstract methods alone."""

    width, text_size = 24, 257

    def __init__(self, leak=False):
        super().__init__()
        self.leak = leak
        self.rows = nn.Embedding(257, 24)

    def embed(self, ids):
        return self.rows(ids)

    def forward(self, x, positions, segments):
        sees = ((segments[:, :, None] == segments[:, None]) | self.leak).tril().to(x.dtype)
        return x + sees @ x / sees.sum(-1, keepdim=True)

    def text_logits(self, states):
        return states @ self.rows.weight.T


class Squash(Adaptor):
    def __init__(self, width, leak=False):
        super().__init__(width)
        self.leak = leak

    def forward(self, frames):
        return frames.tanh() + self.leak * frames.mean(0)


class Chain(Predictor):
    def __init__(self, backbone_width, codebooks, leak=False):
        super().__init__(backbone_width, codebooks)
        self.leak = leak
        self.rows = nn.Embedding(codebooks.size, backbone_width)

    def forward(self, states, codes):
        seen = codes[:, 1:] if self.leak else codes[:, :-1]
        return (states[:, None] + self.rows(seen)) @ self.rows.weight.T


@pytest.mark.parametrize(
    ("check", "make", "cause"),
    [
        (check_backbone, Averager, "segments see each other"),
        (check_adaptor, lambda leak: Squash(8, leak), "depends on other frames"),
        (check_predictor, lambda leak: Chain(8, Codebooks(3, 16), leak), "must be causal"),
    ],
)
def test_checks_name_a_planted_leak(check, make, cause):
    check(make(False))
    with pytest.raises(AssertionError, match=cause):
        check(make(True))


def test_check_layout_names_audio_that_cannot_end():
    class Endless(ScriptLayout):
        def allowed(self, may_end):
            return super().allowed(False)

    with pytest.raises(AssertionError, match="never stop"):
        check_layout(Endless(TextTokenizer.of_bytes(), 257, 4, 64))


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_minimal_subclasses_save_load_and_generate(toy, tmp_path, precision):
    names = {"adaptor": f"{__name__}.Squash", "predictor": f"{__name__}.Chain"}
    model = small_model(toy, f"{__name__}.Averager", **names)
    save_model(model, toy, tmp_path / "model")
    before, after = (
        StepAudio(*parts, precision=precision).generate("hi", seed=1, min_seconds=1, max_seconds=1)
        for parts in ((model, toy), load_model(tmp_path / "model"))
    )
    assert torch.equal(before.waveform, after.waveform)


def test_one_large_codebook_needs_no_predictor():
    codec = ToyCodec(num_codebooks=1, codebook_size=65536, frame_rate=25)
    model = small_model(codec, free_rows=False)
    assert model.predictor is None
    assert StepAudio(model, codec).generate("hi", min_seconds=1, max_seconds=1).seconds == 1


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("nonesuch", "use one of: identity, rvq"),
        ("nowhere.Adaptor", "failed to load"),
        ("torch.nn.Linear", "must subclass Adaptor"),
        ("stepaudio.adaptors.Adaptor", "Implement: forward"),
        ({"name": "rvq", "depth": 3}, "Its options: layers, expansion"),
        ({"layers": 3}, "has no `name`"),
    ],
)
def test_a_wrong_component_is_explained(spec, message):
    with pytest.raises(ConfigError, match=message):
        build(Adaptor, spec, width=8)
