"""Rehearsal: the model's own takes of the voices and sounds that new data would wash out."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from tqdm.auto import tqdm

from stepaudio.codecs import Codec
from stepaudio.data.corpus import Corpus, is_name
from stepaudio.data.manifest import Record
from stepaudio.data.shard import Clip
from stepaudio.data.store import write_store
from stepaudio.errors import DataError
from stepaudio.files import atomic, require_vacant
from stepaudio.generation import AudioSteps, DecodeLoop, Request, for_decoding
from stepaudio.generation.requests import guided
from stepaudio.model import Model, Profile
from stepaudio.prompt import Cue, Prompt, Speaker, Words

BATCH = 64
SECONDS_PAST_THE_CLIP = 5


class Repertoire:
    """What a model knows and a corpus does not show: its other named speakers, and its sounds."""

    def __init__(self, profile: Profile, corpus: Corpus) -> None:
        self._corpus = corpus
        self._texts = np.flatnonzero(corpus.has("text") & corpus.members)
        self._phrases, self._sounds = list(profile.phrases), list(profile.sounds)
        others = set(filter(is_name, profile.speakers))
        others -= set(corpus.speaker_names(bool) if others else ())
        self._speakers = sorted(others) if len(self._texts) or self._phrases else []

    def __bool__(self) -> bool:
        return bool(self._speakers or self._sounds)

    def prompts(self, seed: int) -> Iterator[tuple[Prompt, int]]:
        """Without end: a prompt, and the frames of the corpus's own clip of its words, if any."""
        random = np.random.default_rng(seed)
        for turn in count():
            place = turn % (len(self._speakers) + bool(self._sounds))
            if place == len(self._speakers):
                yield Prompt((Cue(self._sounds[random.integers(len(self._sounds))]),)), 0
                continue
            if self._phrases and (not len(self._texts) or random.random() < 0.5):
                text, frames = self._phrases[random.integers(len(self._phrases))], 0
            else:
                index = int(random.choice(self._texts))
                text, frames = self._corpus.record(index).text or "", len(self._corpus.codes(index))
            yield Prompt((Speaker(self._speakers[place]), Words(text))), frames


def sample_rehearsal(
    model: Model,
    codec: Codec,
    prompts: Iterator[tuple[Prompt, int]],
    tokens: int,
    folder: Path,
    device: torch.device,
) -> None:
    """Write a store of about `tokens` positions, less the takes that never end."""
    if not (folder / "info.json").exists():
        require_vacant(folder, "Move it, or choose another --trainer.default_root_dir.")
    loop = DecodeLoop(AudioSteps(for_decoding(model, "auto", device)), BATCH)
    spare, seeds = round(SECONDS_PAST_THE_CLIP * codec.frame_rate), count()
    clips: list[Clip] = []
    spent = 0
    with tqdm(desc="Sampling rehearsal", total=tokens, unit="token") as progress:
        while spent < tokens:
            asked = list(islice(prompts, min(BATCH, 8 + len(clips))))
            requests = [
                Request(
                    model.layout.speak(prompt),
                    model.profile.sampling,
                    next(seeds),
                    2 * frames + spare,
                    1,
                )
                for prompt, frames in asked
            ]
            # A model that this run is to teach guidance does not know it yet.
            if model.profile.can("guidance"):
                requests = [guided(r, model.layout, model.profile.guidance) for r in requests]
            for (prompt, _), job in zip(asked, loop.run(requests), strict=True):
                spent += len(job.request.prompt) + len(job.outputs)
                if job.finish_reason == "end":
                    record = Record("generated", prompt=str(prompt))
                    clips.append(Clip(record, job.codes.numpy(), None))
            progress.update(min(spent, tokens) - progress.n)
    if not clips:
        raise DataError(
            "None of the model's own takes came to an end, so there is nothing to rehearse. "
            "Pass --data.rehearsal_tokens 0."
        )
    with atomic(folder) as draft:
        write_store(draft, codec, clips)
