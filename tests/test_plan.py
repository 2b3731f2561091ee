import pytest
import transformers
from helpers import backbone_spec

from stepaudio.cli import main
from stepaudio.model import load_model
from stepaudio.workflows.plan import plan


def planned(*options):
    return plan([str(option) for option in options])


def test_the_plan_counts_what_a_run_does(hummed_store, prose, tiny_run, tmp_path):
    data = ["--data.train", hummed_store, "--data.text", prose]
    found = planned("--config", "tiny", *data, "--trainer.default_root_dir", tmp_path)
    model, _ = load_model(tiny_run / "model")
    sizes = {name: sum(p.numel() for p in part) for name, part in model.parts().items()}
    assert [stage.steps for stage in found.stages] == [4, 4, 6, 6]
    assert found.parameters == found.stages[1].trainable == sum(sizes.values())
    assert found.stages[0].trainable == sizes["embeddings"] + sizes["adaptor"] + sizes["input_rows"]
    tokens = sum(len(line) + 1 for line in prose.read_text().splitlines())
    assert found.stages[1].passes["the text"] == pytest.approx(2048 / tokens)


def test_a_budget_in_passes_comes_back_as_passes(hummed_store, tiny_run):
    stage = "name: a, passes: 40, mixture: {speech: 1}, train: {predictor: 1}, learning_rate: 1"
    stage = f"{{{stage}, tokens: null, tokens_per_step: 128, length: 64}}"
    options = ["--data.curriculum", f"[{stage}]", "--model.init_from", tiny_run / "model"]
    (found,) = planned("--config", "tiny", "--data.train", hummed_store, *options).stages
    assert found.passes[str(hummed_store)] == pytest.approx(40, rel=0.1)


@pytest.fixture
def weightless(tmp_path, model):
    """A large LLM's folder with no weights in it."""
    shape = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
    options = shape | {"num_attention_heads": 32, "max_position_embeddings": 32768}
    transformers.AutoConfig.for_model(**backbone_spec(**options)["architecture"]).save_pretrained(
        tmp_path
    )
    backend = model.layout.tokenizer.backend
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<end>"
    ).save_pretrained(tmp_path)
    return ["--config", "paper/pretrain", "--model.backbone.pretrained", str(tmp_path)]


def test_the_papers_run_is_planned_with_no_weights_data_or_gpus(weightless, capsys):
    assert main(["plan", *weightless]) == 0
    printed = capsys.readouterr().out
    assert "256 devices with FSDP2" in printed and "127,157" in printed


def test_memory_answers_to_the_settings(weightless):
    def gigabytes(*options):
        return planned(*weightless, *options).stages[-1].gigabytes

    usual = gigabytes()
    assert gigabytes("--model.recompute", "false") > 2 * usual
    assert gigabytes("--trainer.strategy", "ddp") > usual + 100
