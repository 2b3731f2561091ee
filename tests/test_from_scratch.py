"""The character backbone, the aligned layout, and the recipe that trains them."""

import pytest
import torch
from helpers import (
    PREDICTOR,
    backbone_spec,
    edited_recipe,
    mixed_examples,
    random_codes,
    small_model,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from stepaudio import Predictor, Prompt, StepAudio
from stepaudio.backbones.characters import CharacterBackbone
from stepaudio.errors import ConfigError, PromptError, TrainingError
from stepaudio.generation import AudioSteps, DecodeLoop, Request, for_decoding
from stepaudio.layers import Sampling
from stepaudio.layouts import Batch, Reference
from stepaudio.model import compute_losses, load_model
from stepaudio.normalizers import PlainEnglish
from stepaudio.testing import check_backbone, check_layout
from stepaudio.workflows.fit import fit

CHARACTERS = {"name": "characters", "layers": 2, "width": 48, "feed_forward": 64, "heads": 2}
CHARACTERS |= {"text_head": True}
ALIGNED = {"name": "aligned", "pace": 1.5}
MLP = {"name": "mlp", "width": 32, "feed_forward": 40}


@pytest.fixture(
    params=[(CHARACTERS, MLP), (backbone_spec(), PREDICTOR)], ids=["characters", "llama"]
)
def aligned(toy, request):
    backbone, predictor = request.param
    return small_model(toy, backbone, disturb=0.2, layout=ALIGNED, predictor=predictor)


def test_both_keep_their_contracts(toy):
    check_backbone(CharacterBackbone(2, 48, 64, 2))
    check_layout(small_model(toy, CHARACTERS, layout=ALIGNED).layout)


def test_each_clip_starts_again_at_its_own_words(toy):
    layout = small_model(toy, CHARACTERS, layout=ALIGNED).layout
    codes = random_codes(layout, 2)
    examples = [
        layout.speak(Prompt.parse("SCRIPT: <a> b"), codes),
        layout.speak(Prompt.parse("SCRIPT: a (b) c"), codes, [Reference(codes, "d")]),
    ]
    batch = Batch.pack(examples)
    first, second = layout.clock(batch.tokens, batch.positions)[0].split([*map(len, examples)])
    assert first.tolist() == [*range(6), 4.5, 6, 7.5, 9]
    assert second.tolist() == [*range(4), 1.5, 3, *range(6, 15), 7.5, 9, 10.5, 18]


def test_packed_examples_equal_lone_ones(aligned):
    examples = mixed_examples(aligned.layout)
    alone = [compute_losses(aligned, Batch.pack([example])).token for example in examples]
    torch.testing.assert_close(
        compute_losses(aligned, Batch.pack(examples)).token, torch.cat(alone)
    )


@torch.no_grad()
def test_decoding_keeps_the_time_of_training(aligned):
    layout = aligned.layout
    voice = [Reference(random_codes(layout, 5), "hum")]
    asked = [(Prompt.literal("a longer text"), voice), (Prompt.parse("SCRIPT: <ann> do"), [])]
    jobs = DecodeLoop(AudioSteps(for_decoding(aligned, "float32"))).run(
        Request(layout.speak(prompt, references=own), Sampling(1.0, 0), 0, 6, 6, trace=True)
        for prompt, own in asked
    )
    for (prompt, own), job in zip(asked, jobs, strict=True):
        codes = torch.tensor(job.outputs)[:, 1:]
        taught = compute_losses(aligned, Batch.pack([layout.speak(prompt, codes, own)])).residual
        drawn = torch.tensor([[draw.log_probability for draw in step[1:]] for step in job.draws])
        torch.testing.assert_close(-taught, drawn, atol=1e-4, rtol=0)


def test_learnt_positions_are_refused(toy):
    with pytest.raises(ConfigError, match="sets its own positions"):
        small_model(toy, backbone_spec("gpt2"), layout=ALIGNED)


def test_leading_codebooks_score_as_they_do_in_whole_frames(aligned):
    model = aligned
    batch = Batch.pack(mixed_examples(model.layout))
    whole = compute_losses(model, batch).residual
    thinned = batch._replace(predicted=torch.zeros_like(batch.predicted))
    torch.testing.assert_close(compute_losses(model, thinned, leading=2).leading, whole[:, :2])
    states, codes = torch.randn(3, 48), random_codes(model.layout, 3)[:, :2]
    default = Predictor.leading(model.predictor, states, codes)
    torch.testing.assert_close(model.predictor.leading(states, codes), default)


@pytest.fixture(scope="module")
def trained(hummed_store, tmp_path_factory):
    run = tmp_path_factory.mktemp("from-scratch")
    options = ["--data.train", hummed_store, "--trainer.default_root_dir", run]
    fit(["--config", "from-scratch", *map(str, options)])
    return run / "model"


def test_the_recipe_measures_its_pace_and_its_model_speaks(trained):
    model = StepAudio.from_pretrained(trained)
    # Two letters, a space and a marker, for clips of 0.3 to 0.54 s.
    assert model.layout.pace == pytest.approx(4 / 5.7, rel=0.1)
    lower, upper = (model.generate(text, seed=0, max_seconds=1).waveform for text in ("do", "DO"))
    assert torch.equal(lower, upper)


def test_a_models_own_guidance_is_the_default(trained):
    model = StepAudio.from_pretrained(trained)
    usual, same, unguided = (
        model.generate("do", seed=0, min_seconds=1, max_seconds=1, guidance=weight).waveform
        for weight in (None, model.profile.guidance, 1)
    )
    assert torch.equal(usual, same) and not torch.equal(usual, unguided)


def test_a_resume_refuses_to_stop_teaching_guidance(trained, hummed_store):
    options = ["--data.train", hummed_store, "--trainer.default_root_dir", trained.parent]
    options += ["--ckpt_path", "last", "--model.guidance", 1]
    with pytest.raises(TrainingError, match=r"model\.guidance"):
        fit(["--config", "from-scratch", *map(str, options)])


def test_guidance_that_no_task_teaches_is_refused(hummed_store, tmp_path):
    def only_listen(recipe):
        recipe["data"]["tasks"] = {}
        recipe["data"]["curriculum"] = [recipe["data"]["curriculum"][0]]
        recipe["data"]["curriculum"][0]["mixture"] = {"recognition": 1}

    options = ["--config", edited_recipe(tmp_path, only_listen, "from-scratch")]
    options += ["--data.train", hummed_store, "--trainer.default_root_dir", tmp_path]
    with pytest.raises(ConfigError, match="can teach guidance"):
        fit([*map(str, options), "--model.backbone.text_head", "true"])


@pytest.mark.parametrize("recipe", ["finetune", "finetune-starter"])
def test_fine_tuning_a_guided_model_still_drops_prompts(trained, hummed_store, tmp_path, recipe):
    options = ["--model.init_from", trained, "--data.train", hummed_store]
    options += ["--trainer.default_root_dir", tmp_path, "--trainer.max_steps", 1]
    data = fit(["--config", recipe, *map(str, options)]).datamodule
    examples = [slot.make() for step in range(2) for _, slot in data.mixture.slots(step)]
    promptless = [e for e in examples if data.layout.marker("words") not in e.tokens]
    assert 0 < len(promptless) < len(examples) / 4
    assert load_model(tmp_path / "model")[0].profile.guidance > 1


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("The train leaves at 9, so don’t be late.", "the train leaves at nine, so don't be late."),
        ("“Well…” said Dr. Zoë (a well-known vet)", "well. said doctor zoe, a well-known vet."),
        ("Wait — 2+2=4?!", "wait, two plus two equals four?"),
    ],
)
def test_plain_english_keeps_to_a_few_characters(text, plain):
    assert PlainEnglish()(text) == plain


@settings(derandomize=True, deadline=None)
@given(st.text("aDrmé 5'-.,?()“—&😀\n", max_size=20))
def test_plain_english_is_settled_at_once(text):
    plain = PlainEnglish()(text)
    assert PlainEnglish()(plain) == plain and set(plain) <= set(
        "abcdefghijklmnopqrstuvwxyz '-,;:.?!"
    )


def test_plain_english_refuses_other_scripts():
    with pytest.raises(PromptError, match="only English letters"):
        PlainEnglish()("Say 你好")
