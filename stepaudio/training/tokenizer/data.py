"""Random excerpts of recordings, as a pure function of the seed and the step's number."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stepaudio.codecs.base import digest_of
from stepaudio.codecs.paper import StepAudioCodec
from stepaudio.codecs.paper.semantic import FEATURE_RATE
from stepaudio.data.corpus import HELD_OUT_SHARE
from stepaudio.data.sources import open_source
from stepaudio.data.waveforms import Waveforms
from stepaudio.errors import ConfigError, DataError
from stepaudio.training.loaders import StepData

BALANCE = 0.75
"""A source's share goes with its length to this power, so that small ones are heard too."""


class Excerpts(NamedTuple):
    waveform: Tensor
    """[batch, samples]"""
    features: Tensor | None
    """The SSL encoder's, if they are cached."""
    dice: Tensor
    """[batch, 2], uniform: for choices that must not depend on the world size."""


class _Stretch(NamedTuple):
    waveforms: Waveforms
    start: int
    stop: int


class ExcerptData(StepData):
    """Feeds a tokenizer's training.

    Args:
        train: Recordings, in any form that `stepaudio prepare` reads. Repeat it for several.
        validation: Recordings to validate on; by default the last 2% of each source.
        batch_size: Excerpts in one step, over all devices.
        frames: The length of an excerpt.
        validation_size: Held-out excerpts.
        cache: Where decoded audio is kept, at 170 MB an hour; by default in the run's folder.
        cache_features: Also keep the SSL features, at 280 MB an hour for a base model.
        seed: Fixes the weights and the excerpts.
        accept_changes: Resume although the data differs from the checkpoint's.
    """

    def __init__(
        self,
        train: list[str] | None = None,
        validation: list[str] | None = None,
        batch_size: int = 32,
        frames: int = 32,
        validation_size: int = 64,
        cache: str | None = None,
        cache_features: bool = False,
        seed: int = 0,
        accept_changes: bool = False,
    ) -> None:
        super().__init__(seed, accept_changes)
        if not train:
            raise ConfigError("Give --data.train SOURCE: recordings, as for `stepaudio prepare`.")
        if min(batch_size, frames, validation_size) < 1:
            raise ConfigError("Give data.batch_size, data.frames and data.validation_size above 0.")
        for path in (*train, *(validation or ())):
            if (Path(path) / "info.json").is_file() and (Path(path) / "shards").is_dir():
                raise DataError(f"{path} is a token store. A tokenizer trains on the recordings.")
        self.sources = [open_source(path) for path in train]
        self.validation_sources = [open_source(path) for path in validation or ()]
        self.batch_size = batch_size
        self.frames = frames
        self.validation_size = validation_size
        self.cache = cache
        self.cache_features = cache_features

    def attach(self, codec: StepAudioCodec, device: torch.device, dtype: torch.dtype) -> None:
        if self.batch_size % self.trainer.world_size:
            raise ConfigError(
                f"data.batch_size must be a multiple of the {self.trainer.world_size} devices."
            )
        cache = Path(self.cache or Path(self.trainer.default_root_dir) / "cache")
        step = codec.sample_rate // FEATURE_RATE
        self._length = self.frames * codec.stride
        train, validation = (
            [Waveforms(source, codec.sample_rate, step, cache) for source in sources]
            for sources in (self.sources, self.validation_sources)
        )

        def extract(clip: Tensor) -> Tensor:
            with torch.autocast(device.type, dtype, dtype != torch.float32):
                return codec.ssl.to(device)(clip[None].to(device), codec.sample_rate)[0]

        if self.cache_features:
            name = digest_of(tensor for _, tensor in sorted(codec.ssl.state_dict().items()))
            for waveforms in (*train, *validation):
                waveforms.keep_features(name, extract)
        self._digests = [waveforms.digest for waveforms in train], [w.digest for w in validation]
        self._train, self._held_out = [], [_Stretch(w, 0, w.borders[-1]) for w in validation]
        for waveforms in train:
            end = waveforms.borders[-1]
            cut = end if validation else end - max(int(HELD_OUT_SHARE * end), self._length)
            if cut < self._length:
                cut = end
            self._train.append(_Stretch(waveforms, 0, cut))
            self._held_out.append(_Stretch(waveforms, cut, end))
        for name, stretches in (("train", self._train), ("validation", self._held_out)):
            stretches[:] = [s for s in stretches if s.stop - s.start >= self._length]
            if not stretches:
                raise DataError(
                    f"data.{name} is shorter than an excerpt. Add audio, or lower data.frames."
                )

    def step(self, number: int) -> Excerpts:
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        return self._draw(
            self._train, self.batch_size, [self.seed, number], slice(rank, None, ranks)
        )

    def held_out_step(self) -> Excerpts:
        return self._draw(self._held_out, self.validation_size, [0], slice(None))

    def state_dict(self) -> dict[str, Any]:
        names = ("batch_size", "frames", "cache_features", "seed")
        sources = dict(zip(("train", "validation"), self._digests, strict=True))
        return sources | {name: getattr(self, name) for name in names}

    def _draw(self, stretches: list[_Stretch], count: int, seed: list[int], own: slice) -> Excerpts:
        """Excerpts may span two clips, so short clips need no padding."""
        random = np.random.default_rng(seed)
        weights = np.array([stretch.stop - stretch.start for stretch in stretches]) ** BALANCE
        chosen = [
            stretches[n] for n in random.choice(len(weights), count, p=weights / weights.sum())
        ]
        places = [
            (w, random.integers(start, stop - self._length + 1)) for w, start, stop in chosen
        ][own]
        features = [w.features(at, at + self._length) for w, at in places]
        return Excerpts(
            torch.stack([w.samples(at, at + self._length) for w, at in places]),
            torch.stack([f for f in features if f is not None]) if self.cache_features else None,
            torch.from_numpy(random.random((count, 2))[own]).float(),
        )
