"""The contract that every codec keeps."""

import hashlib
import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stepaudio.codecs.streams import CodecStream, DeferredStream, ReplayStream
from stepaudio.errors import StorageError
from stepaudio.files import atomic, write_json
from stepaudio.registry import Component, build

FORMAT_VERSION = 1
INFO_FILE = "codec.json"
WEIGHTS_FILE = "codec.safetensors"
_BATCH_SECONDS = 20


class _BuiltInEvalMode(ABCMeta):
    """Reaches the layers that a subclass adds after `Codec.__init__` has returned."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs).eval()


class Codec(Component, nn.Module, metaclass=_BuiltInEvalMode):
    """Turns mono sound into frames of codes, and back. It is always in eval mode.

    A subclass sets the four numbers of its geometry, and implements `encode` and `decode`.
    """

    kind = "codec"

    sample_rate: int
    frame_rate: float
    num_codebooks: int
    codebook_size: int

    causal: bool = False
    """Whether later frames leave the samples of earlier ones unchanged."""
    deterministic: bool = True
    """Whether equal codes always decode to equal sound."""
    nested: bool = False
    """Whether `decode` also takes the first few codebooks alone, and gives a coarser sound."""
    decoder_parts: ClassVar[tuple[str, ...]] = ("decoder",)
    """The submodules and tensors, by dotted name, that have no effect on the codes."""

    def __init__(self) -> None:
        super().__init__()

    @abstractmethod
    def encode(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map [batch, samples] to long [batch, frames, codebooks].

        The first `frames_for(length)` frames of a row are those of that clip encoded alone.
        """

    @abstractmethod
    def decode(self, codes: Tensor) -> Tensor:
        """Map [batch, frames, codebooks] to float32 [batch, samples]."""

    def encode_each(
        self, waveform: Tensor, lengths: Tensor | None, encode: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """An `encode` from one that maps a single clip [samples] to [frames, codebooks].

        Neither padding nor the rounding of a batch can then change a clip's codes.
        """
        batch, samples = waveform.shape
        shape = (batch, self.frames_for(samples), self.num_codebooks)
        codes = torch.zeros(shape, dtype=torch.long, device=self.device)
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            for row, clip in enumerate(waveform.to(self.device, torch.float32)):
                if length := samples if lengths is None else int(lengths[row]):
                    codes[row, : self.frames_for(length)] = encode(clip[:length])
        return codes

    def encode_many(self, clips: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        """Map one or more [samples] to [frames, codebooks] each, as fast as the codec can.

        An override may compute in `dtype`, so its codes may differ from `encode`'s by rounding.
        """
        waiting = sorted(range(len(clips)), key=lambda i: len(clips[i]), reverse=True)
        codes = {}
        while waiting:
            size = max(_BATCH_SECONDS * self.sample_rate // len(clips[waiting[0]]), 1)
            batch, waiting = waiting[:size], waiting[size:]
            lengths = [len(clips[i]) for i in batch]
            padded = pad_sequence([clips[i] for i in batch], batch_first=True)
            rows = self.encode(padded.to(self.device), torch.tensor(lengths, device=self.device))
            for i, row, length in zip(batch, rows, lengths, strict=True):
                codes[i] = row[: self.frames_for(length)]
        return [codes[i] for i in range(len(clips))]

    def stream(self) -> CodecStream:
        """Start to decode one clip piece by piece."""
        return (ReplayStream if self.causal else DeferredStream)(self.decode, self.device)

    @property
    def can_stream(self) -> bool:
        """Whether a stream gives sound before its last frame."""
        return not isinstance(self.stream(), DeferredStream)

    def frames_for(self, samples: int) -> int:
        """How many frames encode `samples`. A partial frame counts."""
        # Rounding keeps a rate like 24000 / 1764 from tipping a full frame into the next.
        return math.ceil(round(int(samples) * self.frame_rate / self.sample_rate, 8))

    def whole_frames(self, waveform: Tensor) -> Tensor:
        """Fill a clip's last frame with silence. Mimi decodes a partial one as a burst of noise."""
        samples = math.floor(
            round(self.frames_for(len(waveform)) * self.sample_rate / self.frame_rate, 4)
        )
        return nn.functional.pad(waveform, (0, max(samples - len(waveform), 0)))

    def codebook_vectors(self) -> Tensor | None:
        """What each code stands for, as [codebooks, codebook_size, dim], if the codec knows."""
        return None

    def set_decoder_dtype(self, dtype: torch.dtype) -> None:
        """Decode in `dtype`, if the codec can. Codes and the output's dtype never change."""

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device

    def train(self, mode: bool = True) -> Self:
        # Many quantizers drop codebooks at random in train mode.
        return super().train(False)

    @property
    def fingerprint(self) -> str:
        """Identifies what the codes mean: geometry, encoder and quantizer, never the decoder."""
        encoder = next(cls.__name__ for cls in type(self).__mro__ if "encode" in vars(cls))
        geometry = (self.sample_rate, self.frame_rate, self.num_codebooks, self.codebook_size)
        return digest_of(self.encoding_tensors(), repr((encoder, *map(float, geometry))))

    def encoding_tensors(self) -> Iterator[Tensor]:
        """The weights that decide the codes, in a fixed order: all outside `decoder_parts`."""
        decoder = tuple(f"{part}." for part in self.decoder_parts)
        for name, tensor in sorted(self.state_dict().items()):
            if not f"{name}.".startswith(decoder):
                yield tensor

    def save(self, folder: Path) -> None:
        """Write a folder that `load_codec` reads."""
        folder = Path(folder)
        self.save_weights(folder)
        info = {"spec": self.spec(), "fingerprint": self.fingerprint}
        write_json(folder / INFO_FILE, info, FORMAT_VERSION)

    def save_weights(self, folder: Path) -> None:
        """Override this and `restore` together, to keep the weights in another way."""
        with atomic(folder / WEIGHTS_FILE) as draft:
            save_model(self, str(draft))

    @classmethod
    def restore(cls, spec: dict[str, Any], folder: Path) -> "Codec":
        """Rebuild the codec that wrote `spec` and its weights to `folder`."""
        codec = build(cls, spec)
        weights = folder / WEIGHTS_FILE
        try:
            load_model(codec, weights)
        except (OSError, RuntimeError, SafetensorError) as error:
            cause = " ".join(str(error).split())
            raise StorageError(
                f"{weights} is missing or damaged ({cause}). Restore it from a copy."
            ) from error
        return codec


def digest_of(tensors: Iterable[Tensor], preface: str = "") -> str:
    digest = hashlib.sha256(preface.encode())
    with ThreadPoolExecutor() as pool:
        digest.update(b"".join(pool.map(_digest, tensors)))
    return digest.hexdigest()[:16]


def _digest(tensor: Tensor) -> bytes:
    raw = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
    return hashlib.sha256(raw.numpy().data).digest()
