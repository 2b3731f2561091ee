"""The one decode loop. Requests join and leave a running batch, each with its own settings."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from stepaudio.errors import ConfigError, PromptError
from stepaudio.generation.jobs import Draw, Job, Request
from stepaudio.generation.prefill import Prefill
from stepaudio.generation.steps import Controls, Steps
from stepaudio.generation.workspace import Capture, Workspace
from stepaudio.layers import Sampler
from stepaudio.layouts import Example


@dataclass
class _Row:
    """One line of the batch. A guided job has a second one, for its contrast."""

    job: Job
    prompt: Example
    heard: int
    """How many frames follow the request's own prompt in the cache."""
    is_contrast: bool
    last: list[int] = field(default_factory=list)

    @property
    def longest(self) -> int:
        return len(self.prompt) + min(
            self.job.max_steps, self.job.request.window or self.job.max_steps
        )

    @property
    def is_full(self) -> bool:
        return 0 < self.job.request.window <= self.heard


class DecodeLoop:
    """Runs `steps` for up to `max_batch` rows at a time. Any thread may submit or step.

    With a `capture`, which is the default on CUDA, shapes are rounded up to powers of two and
    the backbone step and the whole draw of a frame each run as one graph.
    """

    def __init__(self, steps: Steps, max_batch: int = 32, capture: Capture | None = None) -> None:
        if max_batch < 2:
            raise ConfigError(f"max_batch is {max_batch}. Give 2 or more.")
        self.max_batch = max_batch
        self._space = Workspace(steps, capture)
        self._device = self._space.device
        self._waiting: deque[Job] = deque()
        self._rows: list[_Row] = []
        self._draining = False
        self._lock = Lock()
        self.refresh(steps)

    def __len__(self) -> int:
        """How many jobs are running or waiting."""
        return sum(not row.is_contrast for row in self._rows) + len(self._waiting)

    def refresh(self, steps: Steps) -> None:
        """Go on with new weights. Running jobs keep what the old ones wrote to their caches."""
        with self._lock:
            self._steps = steps
            self._prefill = Prefill(steps.model)
            self._space.use(steps)

    def submit(self, request: Request) -> Job:
        context = self._steps.model.backbone.max_positions
        length = max(len(request.prompt), len(request.contrast or ()))
        if 0 < request.window <= context - length:
            room = request.max_steps
        else:
            request = replace(request, window=0)
            length += 0 if request.lead is None else len(request.lead)
            room = context - length
        if room < max(request.min_steps, 1):
            raise PromptError(
                f"The input takes {length} positions and its output at least "
                f"{max(request.min_steps, 1)}, but the model has {context}. Split it into parts."
            )
        job = Job(request, min(request.max_steps, room))
        self._waiting.append(job)
        return job

    def wait(self, job: Job, outputs: float = float("inf")) -> None:
        """Step the whole batch until `job` is done or has this many outputs."""
        while not job.done and len(job.outputs) < outputs:
            self.step()
        if job.error is not None:
            raise job.error

    def run(self, requests: Iterable[Request]) -> list[Job]:
        """Decode requests to their ends."""
        jobs: list[Job] = []
        try:
            jobs.extend(map(self.submit, requests))
            for job in jobs:
                self.wait(job)
        finally:
            for job in jobs:
                if not job.done:
                    job.cancel()
        return jobs

    @torch.inference_mode()
    def step(self) -> None:
        """Admit the waiting jobs that fit, and give every running job one more output."""
        with self._lock, torch.autocast(self._device.type, enabled=False):
            try:
                self._retire()
                running = len(self._rows)
                joined = self._admit()
                if self._rows:
                    spare = self._space.spare_rows(len(self._rows))
                    last = [row.last for row in self._rows[:running]]
                    # Made first: a copy to the device would wait for the work queued there.
                    controls = self._controls(self._rows + self._rows[-1:] * spare)
                    states = [self._space.advance(last)] if running else []
                    if joined:
                        states.append(self._prefill(joined, self._space.cache, running))
                    self._choose(torch.cat(states), controls)
                    self._retire()
                if not self._rows and self._space.is_over_budget:
                    self._space.empty()
            except BaseException as error:
                # The cache is now half written, so no running job can be trusted.
                for row in self._rows:
                    row.job.error = error
                self._rows.clear()
                raise

    def _admit(self) -> list[Example]:
        joined: list[_Row] = []
        self._draining &= bool(self._rows)
        while self._waiting and not self._draining:
            job = self._waiting[0]
            if not job.done and len(self._rows) + len(joined) >= self.max_batch:
                break
            rows = [] if job.done else self._rows_for(job)
            if rows and not self._has_room(together := [*self._rows, *joined, *rows]):
                is_stale = self._has_room(together, emptied=True)
                if self._rows or (joined and not is_stale):
                    # Otherwise a long job that has left would keep the batch small for good.
                    self._draining = is_stale
                    break
                self._space.empty()
            self._waiting.popleft()
            joined += rows
        joined.sort(key=lambda row: (row.prompt.shared, len(row.prompt)))
        self._rows += joined
        if joined:
            self._space.reserve(len(self._rows), max(len(row.prompt) for row in joined))
        return [row.prompt for row in joined]

    def _has_room(self, rows: list[_Row], emptied: bool = False) -> bool:
        longest = max(row.longest for row in rows)
        return len(rows) <= self.max_batch and self._space.has_room(len(rows), longest, emptied)

    def _rows_for(self, job: Job) -> list[_Row]:
        codes, rows = job.recent_codes(), []
        heard = [] if codes is None else [self._steps.model.layout.frames(codes)]
        for is_contrast, prompt in enumerate([job.request.prompt, job.request.contrast]):
            if prompt is not None:
                whole = Example.join([prompt, *heard], prompt.shared)
                rows.append(_Row(job, whole, len(whole) - len(prompt), bool(is_contrast)))
        return rows

    def _retire(self) -> None:
        """Fill each finished row's place with the last row, so that the batch stays dense."""
        # Read once: another thread may cancel a job between its two rows.
        done = {row.job for row in self._rows if row.job.done}
        for index in reversed(range(len(self._rows))):
            row = self._rows[index]
            if row.is_full and not (row.job in done or row.is_contrast):
                self._waiting.appendleft(row.job)
            if row.job in done or row.is_full:
                last, source = self._rows.pop(), len(self._rows)
                if index != source:
                    self._rows[index] = last
                    cache = self._space.cache
                    cache.copy_row(index, cache, source, cache.lengths[source])

    def _choose(self, states: Tensor, controls: Controls) -> None:
        outputs, trace = self._space.choose(states, controls)
        draws = [_draws(ids, logs) for ids, logs in trace]
        # Without a trace, this is the step's only wait for the device.
        for index, (row, output) in enumerate(zip(self._rows, outputs.tolist(), strict=False)):
            row.last = output
            row.heard += 1
            if row.is_contrast:
                continue
            if row.job.request.trace:
                row.job.draws.append([head[index] for head in draws])
            self._deliver(row.job, output)

    def _deliver(self, job: Job, output: list[int]) -> None:
        if job.may_end and self._steps.ends(output):
            job.finish_reason = "end"
            return
        job.outputs.append(output)
        if len(job.outputs) >= job.max_steps:
            job.finish_reason = "length"

    def _controls(self, rows: list[_Row]) -> Controls:
        jobs, device = [row.job for row in rows], self._device
        noise = {job: job.noise(self._steps.draws) for job in dict.fromkeys(jobs)}
        guidance = None
        if any(row.is_contrast for row in rows):
            # Both rows of a job mix the same logits and share its noise, so they draw alike.
            prompts = {row.job: i for i, row in enumerate(self._rows) if not row.is_contrast}
            contrasts = prompts | {r.job: i for i, r in enumerate(self._rows) if r.is_contrast}
            guidance = (
                torch.tensor([prompts[job] for job in jobs], device=device),
                torch.tensor([contrasts[job] for job in jobs], device=device),
                torch.tensor([[float(job.request.guidance)] for job in jobs], device=device),
            )
        return Controls(
            Sampler.of([job.request.sampling for job in jobs], device),
            torch.from_numpy(np.stack([noise[job] for job in jobs], 1)[..., None]).to(device),
            torch.tensor([[job.may_end] for job in jobs], device=device),
            guidance,
            any(job.request.trace for job in jobs),
        )


def _draws(ids: Tensor, logs: Tensor) -> list[Draw]:
    chosen = logs.gather(1, ids)[:, 0]
    return list(map(Draw, ids[:, 0].tolist(), chosen.tolist(), (logs > -torch.inf).cpu()))
