"""Making a step's groups: takes of a prompt, their rewards, and their advantages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

import numpy as np
import torch

from stepaudio.audio import Audio
from stepaudio.codecs import Codec
from stepaudio.generation import AudioSteps, DecodeLoop, Job, Request, for_decoding
from stepaudio.generation.requests import usual_limit
from stepaudio.layers import Sampling
from stepaudio.metrics.rewards import Product, Sample
from stepaudio.model import Model
from stepaudio.training.grpo.data import Order, PromptData
from stepaudio.training.grpo.rollouts import Rollout

TAKES_AT_ONCE = 64
SPARE_SECONDS = 3
COUNTS = ("groups", "flat", "unjudged", "samples", "failed", "unfinished", "reward")


@dataclass
class Groups:
    """Each of a step's places for a group tries its own prompts in turn, on whichever rank."""

    data: PromptData
    codec: Codec
    reward: Product
    sampling: Sampling
    size: int
    per_step: int
    refills: int
    least_spread: float
    max_seconds: float | None

    def make(
        self, model: Model, precision: str, step: int, places: Sequence[int]
    ) -> tuple[list[Rollout], Counter[str]]:
        """The rollouts of the groups that are kept, and the `COUNTS` of all that were tried."""
        loop = DecodeLoop(AudioSteps(for_decoding(model, precision)), TAKES_AT_ONCE)
        kept: list[Rollout] = []
        counts: Counter[str] = Counter()
        together = max(TAKES_AT_ONCE // self.size, 1)
        for attempt in range(self.refills + 1):
            first, unfilled = (step * (self.refills + 1) + attempt) * self.per_step, []
            for start in range(0, len(places), together):
                part = places[start : start + together]
                groups = self._groups(loop, model, [first + place for place in part], counts)
                kept += [rollout for group in groups for rollout in group]
                unfilled += [place for place, group in zip(part, groups, strict=True) if not group]
            places = unfilled
        return kept, counts

    def _groups(
        self, loop: DecodeLoop, model: Model, numbers: list[int], counts: Counter[str]
    ) -> list[list[Rollout]]:
        orders = [self.data.order(number) for number in numbers]
        jobs = loop.run(
            request
            for number, order in zip(numbers, orders, strict=True)
            for request in self._requests(model, order, number)
        )
        rewards = self._rewards([order for order in orders for _ in range(self.size)], jobs, counts)
        return [
            self._group(model, jobs[start:][: self.size], rewards[start:][: self.size], counts)
            for start in range(0, len(jobs), self.size)
        ]

    def _requests(self, model: Model, order: Order, number: int) -> list[Request]:
        rate = self.codec.frame_rate
        if order.frames is None:
            steps = rate * usual_limit(0, order.prompt.spoken_characters)
        else:
            steps = 2 * order.frames + rate * SPARE_SECONDS if order.ends else order.frames
        steps = min(steps, rate * (self.max_seconds or steps))
        example = model.layout.speak(order.prompt, references=order.references)
        example = replace(example, shared=len(example) - 1)
        seeds = np.random.default_rng([self.data.seed, number]).integers(2**62, size=self.size)
        return [
            Request(example, self.sampling, int(seed), max(round(steps), 1), 1, trace=True)
            for seed in seeds
        ]

    @torch.no_grad()
    def _rewards(
        self, orders: list[Order], jobs: list[Job], counts: Counter[str]
    ) -> list[float | None]:
        """A take that should have ended, and did not, gets 0 without a judge."""
        samples = {
            job: Sample(order.prompt, self._sound(job), order.language)
            for order, job in zip(orders, jobs, strict=True)
            if job.finish_reason == "end" or not order.ends
        }
        rewards = dict(zip(samples, self.reward([*samples.values()]), strict=True))
        counts["unfinished"] += len(jobs) - len(samples)
        return [rewards.get(job, 0.0) for job in jobs]

    def _sound(self, job: Job) -> Audio:
        waveform = self.codec.decode(job.codes[None].to(self.codec.device))
        return Audio(waveform[0].float().cpu(), self.codec.sample_rate, job.finish_reason, True)

    def _group(
        self, model: Model, jobs: list[Job], rewards: list[float | None], counts: Counter[str]
    ) -> list[Rollout]:
        judged = {job: r for job, r in zip(jobs, rewards, strict=True) if r is not None}
        values = list(judged.values())
        counts.update(groups=1, samples=len(jobs), failed=len(jobs) - len(judged))
        counts["reward"] += sum(values)  # type: ignore[assignment]
        if len(values) < 2:
            counts["unjudged"] += 1
            return []
        if (spread := stdev(values)) < self.least_spread:
            counts["flat"] += 1
            return []
        return [
            replace(Rollout.of(job, model.layout), advantage=(reward - fmean(values)) / spread)
            for job, reward in judged.items()
        ]
