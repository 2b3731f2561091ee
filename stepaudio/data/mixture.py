"""What each optimizer step holds: a pure function of the seed, the curriculum and its number."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from stepaudio.curriculum import REPLAYED, Schedule, Stage
from stepaudio.data.corpus import Corpus
from stepaudio.data.feeds import Feed, Slot, TaskFeed
from stepaudio.data.tasks import Task
from stepaudio.errors import ConfigError, DataError
from stepaudio.layouts import Layout

log = logging.getLogger(__name__)


def token_shares(
    stage: Stage, tasks: Mapping[str, Task], corpus: Corpus, optional: Collection[str]
) -> dict[str, float]:
    """Each task's share of a step.

    An `optional` task yields to the other audio unless some record fits the stage with ease.
    """
    wanted = {name: weight for name, weight in stage.mixture.items() if weight}
    replayed = {n: wanted.pop(n) / sum(stage.mixture.values()) for n in REPLAYED if n in wanted}
    usable = {name: tasks[name].select(corpus) & corpus.members for name in wanted}
    fed = {name: weight for name, weight in wanted.items() if usable[name].any()}
    easy = {
        name: weight
        for name, weight in fed.items()
        if name not in optional or 2 * tasks[name].frames(corpus)[usable[name]].min() < stage.length
    }
    if easy and (long := sorted(fed.keys() - easy.keys())):
        log.warning("The stage %r leaves out %s: raise its `length`.", stage.name, ", ".join(long))
        fed = easy
    for name in wanted:
        if name not in fed and (name not in optional or not fed):
            raise DataError(
                f"The stage {stage.name!r} cannot be fed: its task {name!r} needs "
                f"{tasks[name].needs}. Add such records, or take the task out of its `mixture`."
            )
    rest = 1 - sum(replayed.values())
    return {name: rest * weight / sum(fed.values()) for name, weight in fed.items()} | replayed


class Mixture:
    """Deals every task's stream to the steps, by share of tokens."""

    def __init__(
        self,
        stages: Sequence[Stage],
        shares: Sequence[Mapping[str, float]],
        tasks: Mapping[str, Task],
        corpus: Corpus,
        layout: Layout,
        seed: int,
    ) -> None:
        self._layout, self._seed, self._records = layout, seed, len(corpus.members)
        self._quotas = [
            {name: share * stage.tokens_per_step for name, share in mixture.items()}
            for stage, mixture in zip(stages, shares, strict=True)
        ]
        self.names = list(dict.fromkeys(name for mixture in shares for name in mixture))
        self._feeds: dict[tuple[str, int], Feed] = {}
        self._starts: list[dict[str, float]] = []
        drawn: Counter[tuple[str, int]] = Counter()
        steps, originals = [], ~corpus.has("copy_delay")
        for stage, quotas in zip(stages, self._quotas, strict=True):
            audio = {
                n: self._feed(n, tasks[n], corpus, stage.length)
                for n in quotas
                if n not in REPLAYED
            }
            steps.append(_steps_for(stage, quotas, audio, originals))
            self._starts.append({name: drawn[name, stage.length] for name in quotas})
            drawn.update({(name, stage.length): q * steps[-1] for name, q in quotas.items()})
        self.schedule = Schedule(stages, steps)
        self._drawn = drawn

    def tokens_of(self, name: str) -> int:
        """How many positions the whole curriculum draws under a name."""
        return round(sum(count for (drawn, _), count in self._drawn.items() if drawn == name))

    def supply(self, name: str, feed_for: Callable[[int], Feed]) -> None:
        """Give one of `REPLAYED` its feed for each length."""
        for length in {stage.length for stage in self.schedule.stages}:
            self._feeds[name, length] = feed_for(length)

    def slots(self, step: int) -> list[tuple[int, Slot]]:
        """A step's examples, each with the place of its task in `names`."""
        moment = self.schedule[step]
        slots = []
        for name, quota in self._quotas[moment.index].items():
            origin = self._starts[moment.index][name]
            start, stop = (round(origin + quota * (moment.step + n)) for n in (0, 1))
            feed, number = self.feed(name, moment.index), self.names.index(name)
            slots += [(number, slot) for slot in feed.slots(start, stop)]
        return slots

    def feed(self, name: str, index: int) -> Feed:
        return self._feeds[name, self.schedule.stages[index].length]

    def draws(self, index: int) -> np.ndarray:
        """How often the stage at `index` uses each record, on average."""
        counts = np.zeros(self._records)
        for name, quota in self._quotas[index].items():
            if name not in REPLAYED and isinstance(feed := self.feed(name, index), TaskFeed):
                counts[feed.records] += self.schedule.steps[index] * quota / feed.cycle.total
        return counts

    def _feed(self, name: str, task: Task, corpus: Corpus, length: int) -> TaskFeed:
        feed = self._feeds.get((name, length))
        if not isinstance(feed, TaskFeed):
            feed = TaskFeed(name, task, corpus, self._layout, length, self._seed)
            self._feeds[name, length] = feed
            if feed.too_long:
                message = "The task %r leaves out %d records of more than %d positions."
                log.warning(message, name, feed.too_long, length)
        return feed


def _steps_for(
    stage: Stage, quotas: Mapping[str, float], audio: Mapping[str, TaskFeed], originals: np.ndarray
) -> int:
    most = math.inf if stage.tokens is None else stage.tokens / stage.tokens_per_step
    if stage.passes is None:
        return math.ceil(most)
    if not audio:
        raise ConfigError(f"The stage {stage.name!r} has no audio to pass over. Give it `tokens`.")
    used = np.zeros_like(originals)
    for feed in audio.values():
        used[feed.records] = True
    per_step = sum(quotas[n] * len(feed.records) / feed.cycle.total for n, feed in audio.items())
    return math.ceil(min(stage.passes * (used & originals).sum() / per_step, most))
