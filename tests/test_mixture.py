"""Curricula, mixtures and packing."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stepaudio.codecs.toy import ToyCodec
from stepaudio.curriculum import Schedule, Stage
from stepaudio.data.corpus import Corpus, split
from stepaudio.data.feeds import Cycle, Slot, TextFeed
from stepaudio.data.manifest import Record
from stepaudio.data.mixture import Mixture, token_shares
from stepaudio.data.packing import Step, deal
from stepaudio.data.shard import Clip
from stepaudio.data.store import TokenStore, write_store
from stepaudio.data.tasks import Task
from stepaudio.data.text import TextCorpus
from stepaudio.errors import ConfigError, DataError
from stepaudio.layouts import ScriptLayout
from stepaudio.registry import build
from stepaudio.tokenizer import TextTokenizer

LAYOUT = ScriptLayout(TextTokenizer.of_bytes(), 257, 4, 64)
TASKS = {name: build(Task, name) for name in ("recognition", "speech", "cloning", "sound")}
PROPERTY = settings(max_examples=50, derandomize=True, deadline=None)


def made(mixture, step):
    return [(number, slot.make()) for number, slot in mixture.slots(step)]


def stage(mixture, **options):
    defaults = {"tokens_per_step": 8000, "length": 400, "learning_rate": 1.0}
    budget = {} if "passes" in options else {"tokens": 80_000}
    return Stage("s", mixture, {"backbone": 1}, **defaults | budget | options)


def synthetic_store(folder, numbers):
    def clip(number):
        random = np.random.default_rng(number)
        frames = int(random.integers(10, 60))
        text = f"{number:04} " + "la " * int(frames // 5 + random.integers(3))
        return Clip(
            Record("a.wav", text=text, speaker=f"s{number % 7}"),
            random.integers(64, size=(frames, 4)),
            None,
        )

    write_store(folder, ToyCodec(), map(clip, numbers))
    return TokenStore(folder)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return synthetic_store(tmp_path_factory.mktemp("synthetic") / "store", range(700))


@pytest.fixture
def mix(store, prose, tmp_path):
    def mix(*stages, seed=0):
        corpus = Corpus([store])
        shares = [token_shares(one, TASKS, corpus, ["sound"]) for one in stages]
        mixture = Mixture(stages, shares, TASKS, corpus, LAYOUT, seed)
        text = TextCorpus([prose], LAYOUT.tokenizer, tmp_path)
        mixture.supply("text", partial(TextFeed, text, range(200), LAYOUT, seed=seed))
        return mixture

    return mix


def tokens(examples):
    return [example.tokens.tolist() for _, example in examples]


def test_every_step_has_its_shares_and_they_change_at_the_boundary(mix):
    first = stage({"recognition": 1}, tokens=16_000)
    mixture = mix(first, stage({"text": 6, "speech": 2, "cloning": 1, "sound": 3}))
    totals = Counter()
    for step in range(len(mixture.schedule)):
        sizes = Counter()
        for number, example in made(mixture, step):
            sizes[mixture.names[number]] += len(example) / 8000
        # No record suits `sound`, so its share goes to the other audio.
        expected = (
            {"recognition": 1} if step < 2 else {"text": 0.5, "speech": 1 / 3, "cloning": 1 / 6}
        )
        assert sizes == pytest.approx(expected, abs=0.05)
        totals.update(sizes)
    assert totals["text"] == pytest.approx(5)
    assert (totals["speech"] / 10, totals["cloning"] / 10) == pytest.approx(
        (1 / 3, 1 / 6), abs=0.01
    )


def test_a_step_depends_on_its_number_and_the_seed_alone(mix):
    stages = stage({"text": 1, "cloning": 1})
    in_order = mix(stages)
    steps = [tokens(made(in_order, step)) for step in range(10)]
    assert tokens(made(mix(stages), 7)) == steps[7] != steps[6]
    assert tokens(made(mix(stages, seed=1), 7)) != steps[7]


def test_a_budget_of_two_passes_shows_each_record_twice(mix):
    mixture = mix(stage({"recognition": 1}, passes=2, tokens_per_step=400))
    steps = range(len(mixture.schedule))
    seen = Counter(tuple(ids) for step in steps for ids in tokens(made(mixture, step)))
    assert len(seen) == 700 and min(seen.values()) == 2 and seen.total() < 1400 + 10


def test_records_over_the_length_are_left_out_aloud(mix, caplog):
    mixture = mix(stage({"speech": 1}, length=70))
    assert "leaves out" in caplog.text
    assert max(len(example) for _, example in made(mixture, 0)) <= 70
    with pytest.raises(DataError, match="Raise it"):
        mix(stage({"speech": 1}, length=10))


def test_held_out_and_validation_clips_never_train(store, tmp_path, caplog):
    train, held_out = split([store], [])
    assert held_out.members.sum() == 14 and not (train.members & held_out.members).any()
    random = np.random.default_rng(0)
    for index in np.flatnonzero(train.members)[:200]:
        other = train.another_clip(index, random)
        assert other != index and train.members[other]
        assert train.record(other).speaker == train.record(index).speaker

    train, _ = split([store], [synthetic_store(tmp_path / "validation", range(690, 720))])
    assert np.flatnonzero(~train.members).tolist() == list(range(690, 700))
    assert "10 clips are left out" in caplog.text


@PROPERTY
@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 30))
def test_a_cycle_covers_each_position_once_a_pass(sizes, stride):
    cycle, total = Cycle(np.array(sizes), [0]), sum(sizes)
    seen = Counter(
        (lap, item, position)
        for start in range(0, 3 * total, stride)
        for lap, item, first, last in cycle.spans(start, min(start + stride, 3 * total))
        for position in range(first, last)
    )
    items = [(item, n) for item, size in enumerate(sizes) for n in range(size)]
    assert seen == Counter((lap, *item) for lap in range(3) for item in items)


@PROPERTY
@given(st.lists(st.integers(2, 40), max_size=12), st.integers(1, 4), st.integers(8, 100))
def test_dealing_loses_nothing_pads_nothing_and_keeps_ranks_in_step(lengths, ranks, size):
    slots = [(n, Slot(k, partial(LAYOUT.document, [n] * k))) for n, k in enumerate(lengths)]
    steps = [Step(deal(slots, LAYOUT, size, rank, ranks)) for rank in range(ranks)]
    batches = [batch for step in steps for batch in step.batches if batch.supervised.any()]
    assert len({len(step.batches) for step in steps}) == 1
    assert sum(batch.tokens.numel() for batch in batches) == sum(lengths)
    targets = Counter(n for batch in batches for n in batch.tokens[batch.supervised].tolist())
    assert targets == {n: length - 1 for n, length in enumerate(lengths)}
    assert sum(step.counts()[1] for step in steps) == targets.total()
    assert all(torch.equal(batch.tokens, batch.tasks) for batch in batches)


def test_rates_follow_warmup_and_cosine():
    cooling = stage({"text": 1}, final_learning_rate=0.2, warmup=0.4)
    schedule = Schedule([stage({"text": 1}), cooling], [2, 5])
    rates = [schedule[step].learning_rate for step in range(len(schedule))]
    assert rates == pytest.approx([1, 1, 0.5, 0.8828, 0.6, 0.3172, 0.2], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"passes": 0, "tokens": 1}, "a positive budget"), ({"length": 9000}, "`length`")],
)
def test_a_wrong_stage_is_explained(options, cause):
    with pytest.raises(ConfigError, match=cause):
        stage({"text": 1}, **options)
