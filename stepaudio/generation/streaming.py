"""From a job's frames to chunks of sound."""

from collections.abc import Iterator
from itertools import chain, count

import torch

from stepaudio.audio import Audio
from stepaudio.codecs import Codec
from stepaudio.codecs.streams import ReplayStream
from stepaudio.generation.jobs import Job
from stepaudio.generation.loop import DecodeLoop

CHUNK_FRAMES = (2, 4, 19, 25)
"""The last size repeats. Each chunk plays for about as long as the next takes to make."""


class Take:
    """A job's sound, for whoever steps the loop. Only the last chunk has a `finish_reason`."""

    def __init__(self, job: Job, codec: Codec) -> None:
        self.job = job
        self.finished = False
        self._rate = codec.sample_rate
        self._decoder = codec.stream()
        # A stream that decodes its whole past again would make a long clip's cost quadratic.
        growth = 1.5 if isinstance(self._decoder, ReplayStream) else 1
        self._sizes = chain(CHUNK_FRAMES, (round(CHUNK_FRAMES[-1] * growth**n) for n in count(1)))
        self._done, self._next = 0, next(self._sizes)
        self._silent = 0
        if (lead := job.request.lead) is not None:
            # The decoder hears the clip first, so that the new sound joins it without a click.
            samples = round(len(lead) * codec.sample_rate / codec.frame_rate)
            self._silent = samples - len(self._decoder.decode(lead))

    @property
    def due(self) -> int:
        """How many outputs the next chunk needs. One of look-ahead tells if it is the last."""
        return self._next + 1

    @torch.inference_mode()
    def chunk(self) -> Audio:
        """Call this when the job is done or has `due` outputs. The chunk may be empty."""
        outputs = self.job.outputs[self._done : self._next]
        self._done, self._next = self._done + len(outputs), self._next + next(self._sizes)
        self.finished = self.job.done and self._done == len(self.job.outputs)
        parts = [self._decoder.decode(torch.tensor(outputs)[:, 1:])]
        if self.finished:
            parts.append(self._decoder.flush())
        waveform = torch.cat(parts).cpu()
        waveform, self._silent = waveform[self._silent :], max(self._silent - len(waveform), 0)
        reason = self.job.finish_reason if self.finished else None
        return Audio(waveform, self._rate, reason, generated=True)


def sound_chunks(loop: DecodeLoop, job: Job, codec: Codec) -> Iterator[Audio]:
    """Step `loop` as far as each chunk needs."""
    take = Take(job, codec)
    while not take.finished:
        loop.wait(job, take.due)
        if len((chunk := take.chunk()).waveform) or take.finished:
            yield chunk
