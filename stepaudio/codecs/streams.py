"""Decoding a clip piece by piece: the contract, and defaults that suit any codec."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from stepaudio.errors import ConfigError


class CodecStream(ABC):
    """The caller's state for decoding one clip. Many can be open on one codec.

    Joined, the outputs of `decode` and a last `flush` equal the whole decode, for any chunking.
    """

    @abstractmethod
    def decode(self, codes: Tensor) -> Tensor:
        """Take the next [frames, codebooks], and return the [samples] that are now final."""

    @abstractmethod
    def flush(self) -> Tensor:
        """End the clip, and return the [samples] that were held back."""


class ReplayStream(CodecStream):
    """Decodes the clip from its start each time, so its cost grows as the clip does."""

    def __init__(self, decode: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self._decode = decode
        self._device = device
        self._history: list[Tensor] = []
        self._stale = False
        self._samples_given = 0

    def decode(self, codes: Tensor) -> Tensor:
        self._remember(codes)
        return self.flush()

    @torch.no_grad()
    def flush(self) -> Tensor:
        if not self._stale:
            return self._nothing()
        samples = self._decode(torch.cat(self._history)[None])[0, self._samples_given :]
        self._samples_given += len(samples)
        self._stale = False
        # A view would keep every earlier decode alive.
        return samples.clone()

    def _remember(self, codes: Tensor) -> None:
        if len(codes):
            self._history.append(codes.to(self._device, copy=True))
            self._stale = True

    def _nothing(self) -> Tensor:
        return torch.zeros(0, device=self._device)


class DeferredStream(ReplayStream):
    """Holds all sound back until `flush`, because later codes may change earlier samples."""

    def decode(self, codes: Tensor) -> Tensor:
        self._remember(codes)
        return self._nothing()


class OverlapStream(CodecStream):
    """For a decoder whose frames affect only the `reach` frames on each side of them.

    It decodes each chunk with that much around it, so the sound comes `reach` frames late.
    """

    def __init__(
        self, decode: Callable[[Tensor], Tensor], device: torch.device, reach: int
    ) -> None:
        self._decode = decode
        self._device = device
        self._reach = reach
        self._codes: Tensor | None = None
        self._played = 0
        """How many of `_codes` have been returned as sound."""

    def decode(self, codes: Tensor) -> Tensor:
        codes = codes.to(self._device)
        self._codes = codes if self._codes is None else torch.cat([self._codes, codes])
        return self._play(len(self._codes) - self._reach)

    def flush(self) -> Tensor:
        return self._play(0 if self._codes is None else len(self._codes))

    @torch.no_grad()
    def _play(self, stop: int) -> Tensor:
        if self._codes is None or stop <= self._played:
            return torch.zeros(0, device=self._device)
        frames = self._decode(self._codes[None]).view(len(self._codes), -1)
        sound = frames[self._played : stop].flatten()
        forgotten = max(stop - self._reach, 0)
        self._codes, self._played = self._codes[forgotten:], stop - forgotten
        return sound


@torch.no_grad()
def measure_reach(decode: Callable[[Tensor], Tensor], codes: Tensor) -> int:
    """How many frames away a change of the middle one of [frames, codebooks] alters the sound."""
    middle, changed = len(codes) // 2, codes.clone()
    changed[middle] = (codes[middle] == 0).long()
    before, after = (decode(c[None]).view(len(codes), -1) for c in (codes, changed))
    # Two runs on a GPU may differ in their last bits.
    altered = (before - after).abs().amax(1) > 1e-6 * before.abs().max()
    reach = int(((torch.arange(len(codes), device=altered.device) - middle).abs() * altered).max())
    if reach >= middle - 1:
        raise ConfigError(f"The decoder reaches past {middle} frames. Measure on more codes.")
    # The last frame's effect may be too faint to have shown.
    return reach + 1
