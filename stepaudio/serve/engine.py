"""The model behind an event loop. One thread steps the batch, for whichever requests wait."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from stepaudio.audio import Audio
from stepaudio.generation import DecodeLoop, Job, Request, StepAudio
from stepaudio.generation.streaming import Take
from stepaudio.serve.refusals import Refusal

T = TypeVar("T")


class Engine:
    def __init__(self, model: StepAudio, most_requests: int) -> None:
        self.model = model
        self.requests = 0
        self._most_requests = most_requests
        # Each thread that computes gets its own team of threads and its own kernel cache.
        self._worker = ThreadPoolExecutor(1, "decode")
        self._intake = ThreadPoolExecutor(1, "intake")
        self._steps: dict[DecodeLoop, asyncio.Future[None]] = {}

    @contextmanager
    def slot(self) -> Iterator[None]:
        if self.requests >= self._most_requests:
            message = f"The server is busy with {self.requests} requests. Try again shortly."
            raise Refusal(message, status=429, code="queue_full")
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    def work(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """Run something short between two steps of the batch."""
        return asyncio.wrap_future(self._worker.submit(function, *arguments))

    def take_in(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """Run something long, such as encoding an upload, while the batch goes on."""
        return asyncio.wrap_future(self._intake.submit(function, *arguments))

    async def sound(self, request: Request) -> AsyncGenerator[Audio]:
        loop = self.model.loop
        with _running(loop, request) as job:
            take = await self.work(Take, job, self.model.codec)
            while not take.finished:
                await self._wait(loop, job, take.due)
                yield await self.work(take.chunk)

    async def text(self, request: Request) -> AsyncGenerator[str]:
        """Yield what each step adds."""
        loop, sent = self.model.text_loop, ""
        with _running(loop, request) as job:
            while True:
                await self._wait(loop, job, len(job.outputs) + 1)
                done = job.done
                text = self.model.text_of(job).strip()
                # A character may span tokens.
                text = text if done else text.rstrip("\N{REPLACEMENT CHARACTER}").rstrip()
                if len(text) > len(sent):
                    yield text[len(sent) :]
                    sent = text
                if done:
                    return

    async def _wait(self, loop: DecodeLoop, job: Job, outputs: int) -> None:
        while not job.done and len(job.outputs) < outputs:
            if loop not in self._steps or self._steps[loop].done():
                self._steps[loop] = self.work(loop.step)
            # The step is shared, so a client that leaves must not cancel it.
            await asyncio.shield(self._steps[loop])
        if job.error is not None:
            raise job.error


@contextmanager
def _running(loop: DecodeLoop, request: Request) -> Iterator[Job]:
    job = loop.submit(request)
    try:
        yield job
    finally:
        job.cancel()
