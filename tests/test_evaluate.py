import json
import math
import re

import pytest
import torch
import transformers as hf
import yaml
from helpers import SHAPE, edited_recipe, hum, small_model
from judging import judge_server, said

from stepaudio import Audio, StepAudio
from stepaudio.model import load_model, save_model
from stepaudio.tokenizer import TextTokenizer
from stepaudio.workflows.ablation import PAPER_ARMS
from stepaudio.workflows.ablation_report import verdict
from stepaudio.workflows.evaluation import Evaluation, Materials, Panel
from stepaudio.workflows.recipes import find_recipe

JUDGES = ["--recogniser", "judging.Parrot"]
JUDGES += ["--speaker-judge", "judging.Spectrum", "--sound-judge", "judging.Spectrum"]


def lines(path, *rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def figures_in(folder, system="model"):
    return json.loads((folder / "metrics.json").read_text())["systems"][system]["figures"]


@pytest.fixture
def any_skill(model, toy, tmp_path):
    save_model(model, toy, tmp_path / "any")
    return tmp_path / "any"


def test_the_data_decides_what_is_measured(run, tiny_run, hummed, tmp_path):
    out = tmp_path / "out"
    status, printed, _ = run("evaluate", tiny_run / "model", hummed, "--out", out, *JUDGES)
    figures = figures_in(out)
    assert status == 0 and "Speech: word error rate" in printed
    assert {name.partition("/")[0] for name in figures} == {
        "speech",
        "sound",
        "generation",
        "recognition",
    }
    # A quarter of the 56 spoken clips say "do".
    words = figures["speech/word_error_rate"]
    assert words["low"] < words["value"] == 0.75 < words["high"] and words["items"] == 56
    assert figures["sound/frechet_distance"]["items"] == 4
    assert figures_in(out, "recordings")["speech/word_error_rate"] == words
    clips = re.findall('src="([^"]+)"', (out / "report.html").read_text())
    assert len(clips) > 10 and all((out / clip).is_file() for clip in clips)
    assert len((out / "model/manifest.jsonl").read_text().splitlines()) == 60


def test_two_models_are_compared_on_the_same_items(run, tiny_run, any_skill, tmp_path):
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("<script>do</script>\n" + "on and on and on.\n" * 19)
    options = ["--prompts", prompts, "--text", prompts, "--max-seconds", 1, *JUDGES]
    for name, other in (("same", tiny_run / "model"), ("other", any_skill)):
        run("evaluate", tiny_run / "model", "--against", other, "--out", tmp_path / name, *options)
    same, other = (
        json.loads((tmp_path / name / "metrics.json").read_text())["model_minus"]["against"]
        for name in ("same", "other")
    )
    assert {(found["low"], found["high"]) for found in same.values()} == {(0, 0)}
    assert other["text/perplexity"]["high"] < 0
    assert "<script>" not in (tmp_path / "same/report.html").read_text()


def test_text_skill_is_measured_beside_the_original_llms(toy, tmp_path):
    torch.manual_seed(0)
    llm = hf.LlamaForCausalLM(hf.LlamaConfig(**SHAPE, initializer_range=0.3)).eval()
    llm.save_pretrained(tmp_path / "llm")
    backend, encode = TextTokenizer.of_bytes().backend, TextTokenizer.of_bytes().encode
    hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>").save_pretrained(
        tmp_path / "llm"
    )
    backbone = {"name": "transformers", "pretrained": str(tmp_path / "llm")}
    save_model(small_model(toy, backbone, disturb=0.3), toy, tmp_path / "model")
    assert load_model(tmp_path / "model")[0].backbone.origin is None

    def loss(text, scored):
        ids = torch.tensor([encode(text)])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < ids.shape[1] - scored, -100)
        return llm(ids, labels=labels).loss.item() * scored

    rows = []
    for number in range(12):
        choices = [f"{letter}{number}" * (1 + number % 3) for letter in "xyz"]
        best = min(choices, key=lambda c: loss(f"Question: q{number}\nAnswer: {c}", len(c) + 1))
        spellings = [best, choices.index(best), "ABC"[choices.index(best)]]
        rows.append({"question": f"q{number}", "choices": choices, "answer": spellings[number % 3]})
    (tmp_path / "text.txt").write_text("some words\nand more")
    materials = Materials.read(
        text=tmp_path / "text.txt", choices=lines(tmp_path / "q.jsonl", *rows)
    )
    evaluation = Evaluation(materials, original=str(tmp_path / "llm"), precision="float32")
    found = evaluation.run(tmp_path / "model", tmp_path / "out").estimates
    perplexity = math.exp((loss("some words", 9) + loss("and more", 7)) / 16)
    assert found["original"]["text/perplexity"].value == pytest.approx(perplexity, rel=1e-4)
    assert found["original"]["text/accuracy"].value == 1 > found["model"]["text/accuracy"].value


def test_translations_and_questions_are_scored_against_the_models_answers(any_skill, tmp_path):
    Audio(hum(0), 8000).save(tmp_path / "a.wav")
    answer = StepAudio.from_pretrained(any_skill).ask(tmp_path / "a.wav", "Who?")
    asked = {"audio": "a.wav", "question": "Who?"}
    source = lines(tmp_path / "m.jsonl", asked | {"answer": "nobody", "translation": "a b c d"})
    choices = [asked | {"choices": ["a", "a very long one"], "answer": n} for n in (0, 0, 1)]
    materials = Materials.read(source, choices=lines(tmp_path / "q.jsonl", *choices))
    found = Evaluation(materials).run(any_skill, tmp_path / "out").estimates["model"]
    assert answer != "nobody"
    assert {name: round(estimate.value, 2) for name, estimate in found.items()} == {
        "translation/bleu": 0,
        "questions/accuracy": 0,
        "choices/accuracy": 0.67,
    }


@pytest.mark.parametrize("hears", [True, False])
def test_instructions_are_judged_and_nonsense_is_counted(any_skill, tmp_path, hears):
    def respond(path, body):
        found = re.search(r'instruction\\?": \\?"(\w+)', json.dumps(body))
        return said(found[1] if found else "a low voice")

    items = lines(
        tmp_path / "items.jsonl",
        {"id": "a", "text": "do", "APS": "yes", "DSD": "no", "RP": "banana"},
        {"id": "b", "text": "re", "APS": {"instruction": "no"}, "DSD": "no", "RP": "yes"},
    )
    with judge_server(respond) as (url, _):
        judge = {"name": "endpoint", "url": url, "model": "ear", "hears": hears}
        panel = Panel(judge=judge, captioner=judge)
        Evaluation(Materials.read(instructions=items), panel, {"max_seconds": 1}).run(
            any_skill, tmp_path / "out"
        )
    figures = figures_in(tmp_path / "out")
    assert [figures[f"instructions/{k}"]["value"] for k in ("APS", "DSD", "RP", "score")] == [
        0.5,
        0,
        1,
        0.5,
    ]
    assert figures["instructions/RP"]["failed"] == 1
    assert url not in (tmp_path / "out/metrics.json").read_text()
    first = json.loads((tmp_path / "out/model-instructions.jsonl").read_text().splitlines()[0])
    assert (
        first["RP"]["instruction"] == "banana"
        and (tmp_path / "out" / first["RP"]["gen_path"]).is_file()
    )


def test_what_a_model_cannot_do_is_said_and_the_rest_is_measured(run, tiny_run, hummed, tmp_path):
    row = {"audio": str(hummed.parent / "0.wav"), "text": "do", "translation": "C"}
    options = ["--out", tmp_path / "out", "--recogniser", "none", "--speaker-judge", "none"]
    printed = run("evaluate", tiny_run / "model", lines(tmp_path / "m.jsonl", row), *options)[1]
    assert "never trained for translation" in printed and "It needs --recogniser" in printed
    assert "recognition/word_error_rate" in figures_in(tmp_path / "out")


def test_one_overlong_prompt_spoils_no_other(any_skill, tmp_path):
    (tmp_path / "prompts.txt").write_text("la " * 400 + "\ndo")
    materials, panel = (
        Materials.read(prompts=tmp_path / "prompts.txt"),
        Panel(recogniser="judging.Parrot"),
    )
    report = Evaluation(materials, panel, {"max_seconds": 1}).run(any_skill, tmp_path / "out")
    assert report.estimates["model"]["speech/word_error_rate"].items == 1
    assert "Split it into parts" in str(report)


def test_mistakes_are_found_before_any_work(refused, tiny_run, prose, tmp_path):
    def error(*options, model=tiny_run / "model"):
        return refused("evaluate", model, "--out", tmp_path / "out", *options)

    bad = lines(tmp_path / "q.jsonl", {"question": "q", "choices": ["a", "b"], "answer": 2})
    assert "nothing to measure" in error()
    assert "line 1: The `answer` is 2" in error("--choices", bad)
    assert "no judge named 'wisper'" in error("--text", prose, "--recogniser", "wisper")
    assert "no model folder" in error("--text", prose, model=tmp_path / "gone")
    assert not (tmp_path / "out").exists()


def test_an_ablation_resumes_and_plots_text_loss_even_without_replay(
    run, refused, hummed, hummed_store, prose, tmp_path
):
    def no_text(recipe):
        for stage in recipe["data"]["curriculum"]:
            stage["mixture"].pop("text", None)

    words = ["ablate", hummed, "--train", hummed_store, "--replay", prose, "--text", prose, *JUDGES]
    words += ["--recipe", "tiny", "--recipe", edited_recipe(tmp_path, no_text), "--limit", 4]
    words += ["--out", out := tmp_path / "out"]
    assert "not resolved" in run(*words, "--seeds", 1)[1]
    first = (out / "tiny/seed-0/model/model.safetensors").stat().st_mtime_ns
    table = run(*words, "--seeds", 2)[1]
    assert (out / "tiny/seed-0/model/model.safetensors").stat().st_mtime_ns == first
    assert table.splitlines()[-2].endswith("higher")
    with_text, without = json.loads((out / "metrics.json").read_text())
    assert [*without["text_loss"][1]] == ["0", "9", "19"] and with_text["stage_starts"] == [
        4,
        8,
        14,
    ]
    assert "edited" in (out / "text-loss.svg").read_text()
    assert "other options" in refused(*words, "--seed", 5)


def test_a_difference_within_the_seeds_range_is_not_resolved():
    assert verdict([3, 4, 5], [1, 2.5, 2.5]) == "not resolved"
    assert (verdict([4, 4, 5], [1, 2, 2]), verdict([1, 2, 2], [4, 4, 5])) == ("higher", "lower")


def test_the_papers_arms_have_equal_budgets_and_each_its_own_change():
    def traits(arm):
        recipe = yaml.safe_load(find_recipe(arm).read_text())
        stages = recipe["data"].pop("curriculum")
        own = {
            "adaptor": recipe["model"]["init_args"].pop("adaptor") != "identity",
            "detach": any(stage.get("detach") for stage in stages),
            "replay": any("text" in stage["mixture"] for stage in stages),
            "understand": len(stages) == 4,
        }
        return [name for name in own if not own[name]], (recipe, sum(s["tokens"] for s in stages))

    lacking, rest = zip(*map(traits, PAPER_ARMS), strict=True)
    assert lacking == ([], ["adaptor"], ["detach"], ["replay"], ["adaptor", "detach", "understand"])
    assert all(other == rest[0] for other in rest)
