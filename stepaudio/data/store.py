"""Token stores: a corpus as one codec's codes, laid out so that any size opens at once."""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from stepaudio.codecs import Codec
from stepaudio.data.batching import batched_by
from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import FIELDS, Record
from stepaudio.data.shard import Clip, Shard, write_shard
from stepaudio.errors import CodecMismatchError, DataError, StorageError
from stepaudio.files import atomic, read_json, write_json

FORMAT_VERSION = 1
JOURNAL_FILE = "unfinished.sqlite"
# A shard is held in memory while it is written.
SHARD_FRAMES = 2**20
SHARD_RECORDS = 50_000


class TokenStore:
    """Reads a store. Columns have one entry per record, and load on first use."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if (self.path / JOURNAL_FILE).is_file() and not (self.path / "info.json").exists():
            raise StorageError(
                f"The token store {self.path} is unfinished. Run the same `stepaudio prepare` "
                "again to finish it."
            )
        info = read_json(self.path / "info.json", "token store", FORMAT_VERSION)
        try:
            self.digest: str = info["digest"]
            self.codec_name: str = info["codec"]["name"]
            self.fingerprint: str = info["codec"]["fingerprint"]
            self.geometry: dict[str, Any] = info["codec"]
            self._fields: list[str] = info["fields"]
            self._starts = [0, *accumulate(entry["records"] for entry in info["shards"])]
            self._shards = [
                Shard(self.path, entry, info["dtype"], info["codec"]["num_codebooks"])
                for entry in info["shards"]
            ]
        except (KeyError, TypeError) as error:
            raise StorageError(
                f"{self.path / 'info.json'} is damaged ({error!r}). Restore it from a copy."
            ) from error
        if not len(self):
            raise DataError(
                f"The token store {self.path} is empty. Run `stepaudio prepare` on a manifest "
                "that has records."
            )

    def __len__(self) -> int:
        return self._starts[-1]

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        # Another process gets the path, not a copy of every column.
        return type(self), (self.path,)

    def require_codec(self, codec: Codec, model: str) -> None:
        if self.fingerprint != codec.fingerprint:
            raise CodecMismatchError(
                f"{self.path} was prepared with the codec {self.codec_name} ({self.fingerprint}), "
                f"but {model} uses {codec.fingerprint}. Run `stepaudio prepare` again with "
                f"--codec {model}."
            )

    def record(self, index: int) -> Record:
        shard, row = self._locate(index)
        return shard.record(row)

    def codes(self, index: int) -> Tensor:
        """The clip's codes, [frames, codebooks]."""
        shard, row = self._locate(index)
        return torch.from_numpy(shard.codes(row))

    def reference_codes(self, index: int) -> Tensor | None:
        """The codes of the record's `reference` clip, if it has one."""
        shard, row = self._locate(index)
        codes = shard.reference_codes(row)
        return torch.from_numpy(codes) if len(codes) else None

    @cached_property
    def frames(self) -> np.ndarray:
        return self._column("frames", np.int64)

    @cached_property
    def reference_frames(self) -> np.ndarray:
        """The length of the `reference` clip, or 0."""
        return self._column("reference_frames", np.int64)

    @cached_property
    def text_bytes(self) -> np.ndarray:
        """The UTF-8 size of `text`, `caption` and `prompt` together."""
        return self._column("text_bytes", np.int64)

    @cached_property
    def speaker_keys(self) -> np.ndarray:
        """A hash of `speaker`, or 0."""
        return self._column("speaker_keys", np.uint64)

    @cached_property
    def conversation_keys(self) -> np.ndarray:
        """A hash of `conversation`, or 0."""
        return self._column("conversation_keys", np.uint64)

    @cached_property
    def turns(self) -> np.ndarray:
        """`turn`, or -1."""
        return self._column("turns", np.int64)

    @cached_property
    def clip_keys(self) -> np.ndarray:
        """A hash of the sound, which finds the same clip in another store."""
        return self._column("clip_keys", np.uint64)

    @property
    def entry_keys(self) -> np.ndarray:
        """A hash of the source's entry in the first record that was cut from it, else 0."""
        if not self._shards[0].has_column("entry_keys"):
            return np.zeros(len(self), np.uint64)
        return self._column("entry_keys", np.uint64)

    def has(self, field: str) -> np.ndarray:
        """Which records give a manifest field."""
        if field in FIELDS and field not in self._fields:
            # The store is older than the field.
            return np.zeros(len(self), bool)
        if field not in self._fields:
            raise DataError(f"Records have no `{field}`. Use one of: {', '.join(self._fields)}.")
        return (self._field_bits & (1 << self._fields.index(field))).astype(bool)

    @cached_property
    def _field_bits(self) -> np.ndarray:
        return self._column("fields", np.uint32)

    def _column(self, name: str, dtype: type[np.integer]) -> np.ndarray:
        return np.concatenate([shard.column(name) for shard in self._shards], dtype=dtype)

    def _locate(self, index: int) -> tuple[Shard, int]:
        index = range(len(self))[index]
        number = bisect_right(self._starts, index) - 1
        return self._shards[number], index - self._starts[number]


def write_store(folder: Path, codec: Codec, items: Iterable[Clip | Skipped]) -> dict[str, Any]:
    """Fill a new folder with the clips and the list of skipped lines, and return its info."""
    folder.mkdir(parents=True)
    codec.save(folder / "codec")
    return extend_store(folder, codec, items)


def extend_store(folder: Path, codec: Codec, items: Iterable[Clip | Skipped]) -> dict[str, Any]:
    """Add clips in new shards, replace the list of skipped lines, and return the info.

    Readers see the clips once all are written.
    """
    dtype = np.min_scalar_type(codec.codebook_size - 1).newbyteorder("<").str
    shards: list[dict[str, Any]] = []
    if (folder / "info.json").exists():
        shards = read_json(folder / "info.json", "token store", FORMAT_VERSION)["shards"]
    skipped = 0
    with atomic(folder / "skipped.jsonl") as draft, draft.open("w") as skipped_lines:
        for group in batched_by(items, _frames_of, SHARD_FRAMES, SHARD_RECORDS):
            for item in group:
                if isinstance(item, Skipped):
                    print(json.dumps(vars(item)), file=skipped_lines)
                    skipped += 1
            if clips := [item for item in group if isinstance(item, Clip)]:
                shards.append(write_shard(folder, len(shards), clips, dtype))
    vectors = codec.codebook_vectors()
    contents = [codec.fingerprint, *(shard["digest"] for shard in shards)]
    info = {
        "records": sum(shard["records"] for shard in shards),
        "frames": sum(shard["frames"] for shard in shards),
        "skipped": skipped,
        "digest": hashlib.sha256(" ".join(contents).encode()).hexdigest(),
        "codec": {
            "name": codec.spec()["name"],
            "fingerprint": codec.fingerprint,
            "frame_rate": codec.frame_rate,
            "num_codebooks": codec.num_codebooks,
            "codebook_size": codec.codebook_size,
            "vector_width": 0 if vectors is None else vectors.shape[-1],
        },
        "dtype": dtype,
        "fields": FIELDS,
        "shards": shards,
    }
    write_json(folder / "info.json", info, FORMAT_VERSION)
    return info


def _frames_of(item: Clip | Skipped) -> int:
    return item.frames if isinstance(item, Clip) else 0
