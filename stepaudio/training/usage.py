"""What a stage takes from the data, worked out without training."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stepaudio.curriculum import REHEARSAL, REPLAYED, TEXT, Stage
from stepaudio.data.text import TextCorpus
from stepaudio.layouts import Batch
from stepaudio.training.data import CurriculumData

SAMPLED_EXAMPLES = 64


@dataclass(frozen=True)
class Usage:
    steps: int | None
    passes: dict[str, float]
    """Over each store, and over the text."""
    longest: int
    """The positions of the longest example, which no micro-batch can split."""
    targets: float
    """The share of the positions that are targets."""
    frames: float
    """The share that are frames to predict."""


def usual_usage(stage: Stage) -> Usage:
    """With no data to look at, assume the most."""
    counted = stage.tokens is not None and stage.passes is None
    steps = math.ceil((stage.tokens or 0) / stage.tokens_per_step) if counted else None
    return Usage(
        steps, {}, stage.length, 1, 1 - stage.mixture.get(TEXT, 0) / sum(stage.mixture.values())
    )


def usage_of(data: CurriculumData, index: int, text: TextCorpus | None) -> Usage:
    """`data` has been laid out. Without `text`, any text is the LLM's own."""
    stage, shares, steps = data.stages[index], data.shares[index], data.schedule.steps[index]
    frames = shares.get(REHEARSAL, 0)
    targets = frames + shares.get(TEXT, 0)
    longest = min(int(text.sizes.max()), stage.length) if text and TEXT in shares else 0
    for name in shares.keys() - REPLAYED:
        feed = data.mixture.feed(name, index)
        batch = Batch.pack(list(islice(feed.examples(0, feed.cycle.total), SAMPLED_EXAMPLES)))
        spoken = batch.supervised & (batch.tokens >= data.layout.first_code)
        targets += shares[name] * float(batch.supervised.float().mean())
        frames += shares[name] * float(spoken.float().mean())
        longest = max(longest, int(feed.cycle.sizes.max()))

    corpus = data.corpus
    borders = np.cumsum([len(store) for store in corpus.stores])[:-1]
    draws, members = (
        np.split(x, borders)
        for x in (data.mixture.draws(index), corpus.members & ~corpus.has("copy_delay"))
    )
    passes = {
        str(store.path): float(drawn.sum() / max(used.sum(), 1))
        for store, drawn, used in zip(corpus.stores, draws, members, strict=True)
    }
    if TEXT in shares:
        own = min(data.mixture.tokens_of(TEXT), data.replay_tokens)
        name, size = ("the text", int(text.sizes.sum())) if text else ("the LLM's own text", own)
        passes[name] = shares[TEXT] * steps * stage.tokens_per_step / size
    return Usage(steps, passes, longest, targets, frames)
