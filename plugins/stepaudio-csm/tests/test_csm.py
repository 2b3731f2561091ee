"""Random checkpoints of several shapes, written by transformers."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from stepaudio import Audio, Prompt, StepAudio
from stepaudio.data.prepare import prepare
from stepaudio.errors import PromptError
from stepaudio.model import load_model
from stepaudio.testing import check_backbone, check_layout, check_predictor
from stepaudio.workflows.fit import fit
from stepaudio_csm.cli import main
from stepaudio_csm.parity import compare
from stepaudio_csm.testing import write_random_checkpoint

LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 0.125}
LLAMA3 |= {"high_freq_factor": 0.5, "original_max_position_embeddings": 16}


def shape(codebooks, table, width, depth_width, rope=None, **more):
    def stack(width, heads, key_heads):
        sizes = {"hidden_size": width, "intermediate_size": width + 16, "num_hidden_layers": 2}
        heads = {"num_attention_heads": heads, "num_key_value_heads": key_heads}
        codes = {"num_codebooks": codebooks, "vocab_size": table, "initializer_range": 0.2}
        return sizes | heads | codes | {"rope_parameters": rope and dict(rope)}

    depth = stack(depth_width, 2, 1) | {"backbone_hidden_size": width}
    text = {"text_vocab_size": 300, "codebook_pad_token_id": table - 1}
    return stack(width, 4, 2) | text | {"depth_decoder_config": depth} | more


SHAPES = {
    "sesame's": shape(32, 2051, 48, 32, LLAMA3),
    "untied": shape(4, 2051, 32, 48, tie_codebooks_embeddings=False),
    "no spare rows": shape(8, 2048, 64, 16, head_dim=8),
}


def small_mimi(codebooks):
    config = transformers.MimiConfig(
        hidden_size=32,
        num_filters=4,
        num_hidden_layers=1,
        intermediate_size=32,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        codebook_dim=8,
        vector_quantization_hidden_dimension=8,
        upsample_groups=32,
        num_quantizers=codebooks,
    )
    torch.manual_seed(0)
    mimi = transformers.MimiModel(config)
    for name, buffer in mimi.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_(std=0.05)
    return mimi


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """For each shape, a folder with `checkpoint` and `model`."""
    folders = {}
    for name, options in SHAPES.items():
        folder = folders[name] = tmp_path_factory.mktemp("csm")
        write_random_checkpoint(
            folder / "checkpoint", small_mimi(options["num_codebooks"]), **options
        )
        assert main(["import", str(folder / "checkpoint"), "--out", str(folder / "model")]) == 0
    return folders


def tone(pitch):
    return Audio(0.3 * torch.sin(pitch * torch.linspace(0, 1, 14_000) ** 1.5), 24_000)


@pytest.mark.parametrize("name", SHAPES)
def test_inputs_logits_and_greedy_codes_equal_transformers(imported, name):
    for parity in compare(str(imported[name] / "checkpoint"), imported[name] / "model").values():
        assert parity.same_inputs and parity.same_codes and parity.logit_gap < 1e-4


def test_the_check_fails_on_another_model(imported, tmp_path):
    checkpoint, model = imported["untied"] / "checkpoint", tmp_path / "model"
    main(["import", str(checkpoint), "--out", str(model)])
    weights = load_file(model / "model.safetensors")
    weights["predictor.projection.weight"] = 1.05 * weights["predictor.projection.weight"]
    save_file(weights, tmp_path / "changed")
    (tmp_path / "changed").replace(model / "model.safetensors")
    assert main(["check", str(checkpoint), str(model)]) == 1


def test_the_components_conform_and_share_one_table(imported):
    model, _ = load_model(imported["sesame's"] / "model")
    check_backbone(model.backbone)
    check_predictor(model.predictor)
    check_layout(model.layout)
    assert model.predictor.embedding.rows is model.embeddings.rows
    assert sum(map(len, model.parts().values())) == len(list(model.parameters()))


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_it_streams_clones_and_draws_only_real_codes(imported, precision):
    model = StepAudio.from_pretrained(
        imported["untied"] / "model", device="cpu", precision=precision
    )
    options = {"seed": 0, "max_seconds": 2, "temperature": 50, "top_k": 0}
    voice = model.voice(tone(900), "A tone.")
    whole = model.generate("Hello.", voice=voice, **options)
    assert whole.seconds == 2 and whole.finish_reason == "length"
    assert torch.equal(
        Audio.join([*model.stream("Hello.", voice=voice, **options)]).waveform, whole.waveform
    )


def test_what_csm_cannot_do_is_refused(imported):
    model = StepAudio.from_pretrained(imported["untied"] / "model", device="cpu")
    for call in (lambda: model.transcribe(tone(900)), lambda: model.complete("Once")):
        with pytest.raises(PromptError, match="no text head"):
            call()
    for prompt in ("SCRIPT: (sadly) Hi.", "DIRECTOR: rain\nSCRIPT: Hi.", "SCRIPT: <0> Hi. <1> Hi."):
        with pytest.raises(PromptError, match="CSM"):
            model.generate(prompt)
    spelt = model.layout.speak(Prompt.literal("<|end_of_text|>")).tokens
    assert (spelt == model.layout.tokenizer.end).sum() == 1


@pytest.mark.parametrize("rank", [0, 8])
def test_it_fine_tunes_to_a_new_speaker_and_learns_to_end(imported, tmp_path, rank):
    model = imported["untied"] / "model"
    tone(900).save(tmp_path / "a.wav")
    record = {"audio": "a.wav", "text": "Hi.", "speaker": "ann", "style": "calm"}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    prepare(tmp_path / "a.jsonl", tmp_path / "store", str(model))
    stage = "name: a, tokens: 3200, passes: null"
    stage += ", mixture: {speech: 1, text: 1, rehearsal: 1, recognition: 1, cloning: 1}"
    stage += ", train: {backbone: 1, predictor: 1, embeddings: 1}, tokens_per_step: 40, length: 40"
    options = ["--data.curriculum", f"[{{{stage}, learning_rate: {2e-3 if rank else 1e-2}}}]"]
    options += [
        "--model.init_from",
        model,
        "--model.lora_rank",
        rank,
        "--data.train",
        tmp_path / "store",
    ]
    options += [
        "--data.frame_dropout",
        0,
        "--data.predictor_share",
        1,
        "--trainer.accelerator",
        "cpu",
    ]
    options += ["--model.reference_width", "null"]
    fit(["--config", "finetune", *map(str, options), "--trainer.default_root_dir", str(tmp_path)])
    tuned = StepAudio.from_pretrained(tmp_path / "model", device="cpu", precision="float32")
    audio = tuned.generate("SCRIPT: <ann> Hi.", temperature=0, max_seconds=2)
    assert audio.finish_reason == "end" and audio.seconds == 0.64


def test_other_checkpoints_are_explained(imported, tmp_path, capsys):
    transformers.LlamaConfig().save_pretrained(tmp_path / "llama")
    transformers.CsmConfig().save_pretrained(tmp_path / "bare")
    for name, cause in (("llama", "a llama model"), ("bare", "--tokenizer")):
        assert main(["import", str(tmp_path / name), "--out", str(tmp_path / "model")]) == 1
        assert cause in capsys.readouterr().err
