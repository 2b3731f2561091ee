import json
import math

import jiwer
import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import random_codes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from stepaudio.errors import DataError
from stepaudio.layouts import Batch, Example
from stepaudio.metrics import (
    Arena,
    Bleu,
    CharacterErrorRate,
    ErrorRate,
    Figure,
    FrechetDistance,
    InstructionScore,
    Share,
)
from stepaudio.metrics.likelihood import answer_likelihoods
from stepaudio.workflows.arena import standings

words = st.lists(st.sampled_from(["a", "cat", "cats", "sat", "on"]), max_size=8).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(words, words.filter(bool)), min_size=1, max_size=4))
def test_error_rates_equal_jiwers(pairs):
    heard, said = map(list, zip(*pairs, strict=True))
    assert float(ErrorRate()(heard, said)) == pytest.approx(jiwer.wer(said, heard))
    assert float(CharacterErrorRate()(heard, said)) == pytest.approx(jiwer.cer(said, heard))


@pytest.mark.parametrize(
    ("heard", "said", "rate"),
    [
        ("It's $5, Ann!", "its five dollars ann", 0),
        ("742.", "Seven four two", 0),
        ("7-4.2", "seven four one", 1 / 3),
        ("Room 42", "room forty two", 0),
        ("今天 天气好。", "今天天气真好", 1 / 6),
        ("안녕 하세요", "안녕하세오", 1 / 5),
    ],
)
def test_spelling_is_no_error(heard, said, rate):
    assert float(ErrorRate()([heard], [said])) == pytest.approx(rate)


def test_chinese_has_one_rate_by_word_and_by_character():
    assert float(CharacterErrorRate()(["今天 天气好。"], ["今天天气真好"])) == pytest.approx(1 / 6)


def test_bleu_counts_cjk_characters_as_words():
    expected = (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25
    assert float(Bleu()(["今天天气真坏"], ["今天天气真好"])) == pytest.approx(expected)
    assert float(Bleu()(["a b c d e x"], ["a b c d e f"])) == pytest.approx(expected)


@pytest.mark.parametrize(("counts", "percent"), [((410, 39, 51), 82.0), ((148, 9, 39), 75.5)])
def test_win_rates_are_the_published_ones(counts, percent, tmp_path):
    winners = ["model_a"] * counts[0] + ["tie"] * counts[1] + ["model_b"] * counts[2]
    votes = [{"model_a": "ours", "model_b": "theirs", "winner": winner} for winner in winners]
    (tmp_path / "votes.jsonl").write_text("\n".join(map(json.dumps, votes)))
    ours, theirs = standings(tmp_path / "votes.jsonl")
    assert (ours.wins, ours.ties, ours.losses) == counts
    assert round(100 * ours.win_rate.value, 1) == percent
    odds = (counts[0] + counts[1] / 2) / (counts[2] + counts[1] / 2)
    assert ours.elo.value - theirs.elo.value == pytest.approx(400 * math.log10(odds), abs=0.2)
    assert ours.elo.low < ours.elo.value < ours.elo.high


def test_the_instruction_score_is_the_published_unweighted_mean():
    score = InstructionScore()
    for kind, yes, asked in (("APS", 177, 200), ("DSD", 915, 1000), ("RP", 302, 400)):
        score.update(kind, [True] * yes + [False] * (asked - yes))
    assert round(100 * float(score.compute()), 1) == 85.2


def test_an_unbeaten_system_has_a_finite_rating():
    arena = Arena(["a", "b", "c"])
    arena.update("a", "b", votes=5000)
    arena.update("b", "c", votes=3)
    elo = arena.compute()["elo"]
    assert elo.isfinite().all() and elo[0] > elo[1] > elo[2]


def test_votes_are_read_as_a_spreadsheet_saves_them(tmp_path, run):
    saved = "\ufeffListening test\n\nModel A;Model B;Winner\nx;y;Model A\n;;\ny;x;X\nx;y;Tie\n"
    (tmp_path / "votes.CSV").write_text(saved)
    assert run("arena", tmp_path / "votes.CSV")[1].splitlines()[1].split()[:4] == ["x", *"210"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("x,y,z", "line 2.*unclear"),
        ("b,a,a", "unclear"),
        ("x,y,a\nv,w,b", "No chain"),
        ("", "no rows"),
    ],
)
def test_unusable_votes_are_refused(rows, cause, tmp_path):
    (tmp_path / "votes.csv").write_text(f"model_a,model_b,winner\n{rows}\n")
    with pytest.raises(DataError, match=cause):
        standings(tmp_path / "votes.csv")


@pytest.mark.parametrize("count", [4, 60])
def test_the_frechet_distance_is_that_of_the_formula(count):
    random = np.random.default_rng(0)
    made, real = random.normal(size=(count, 6)) * 2 + 1, random.normal(size=(count, 6)).cumsum(1)
    ours, theirs = np.cov(made.T), np.cov(real.T)
    shared = np.sqrt(scipy.linalg.eigvals(ours @ theirs).real.clip(0)).sum()
    expected = np.square(made.mean(0) - real.mean(0)).sum() + (ours + theirs).trace() - 2 * shared
    found = FrechetDistance()(torch.tensor(made), torch.tensor(real))
    assert float(found) == pytest.approx(expected, rel=1e-5)


def test_a_share_has_wilsons_interval():
    figure = Figure(Share())
    for item in range(40):
        figure.add(item, [item < 3])
    expected = binomtest(3, 40).proportion_ci(method="wilson")
    assert figure.estimate() == pytest.approx((3 / 40, *expected, 40))


def test_pairing_resolves_what_separate_intervals_cannot():
    worse, better, said = Figure(ErrorRate()), Figure(ErrorRate()), ["a"] * 20
    errors = np.random.default_rng(0).integers(1, 20, 50)
    for item, wrong in enumerate(errors):
        worse.add(item, [" ".join(said[wrong:])], [" ".join(said)])
        better.add(item, [" ".join(said[wrong - 1 :])], [" ".join(said)])
    better.add("only here", [""], ["a"])
    value, low, high, _ = worse.estimate()
    assert value == pytest.approx(errors.mean() / 20)
    assert high - low == pytest.approx(2 * 1.96 * errors.std() / 20 / 50**0.5, rel=0.15)
    assert better.estimate().high > low
    assert worse.minus(better) == pytest.approx((0.05, 0.05, 0.05, 50), abs=1e-6)


@torch.no_grad()
def test_answers_that_share_a_question_score_as_they_do_alone(model):
    layout = model.layout
    questions = [
        [layout.listen(random_codes(layout, 7), "What?", answer) for answer in ("a dog", "rain")],
        [Example.join([layout.tokens([5, 6]), layout.tokens(ids, True)]) for ids in ([1], [2, 3])],
    ]

    def alone(example):
        logs = model.backbone.text_logits(model(Batch.pack([example]))[0, :-1]).log_softmax(-1)
        scored = example.supervised[1:]
        return logs[scored].gather(1, example.tokens[1:][scored, None]).sum()

    for examples, found in zip(questions, answer_likelihoods(model, questions), strict=True):
        torch.testing.assert_close(found, torch.stack([*map(alone, examples)]))
