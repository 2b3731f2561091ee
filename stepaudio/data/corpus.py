"""Token stores seen as one list of records, split into training and validation."""

import logging
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
from torch import Tensor

from stepaudio.data.manifest import Record
from stepaudio.data.store import TokenStore
from stepaudio.errors import CodecMismatchError, DataError

HELD_OUT_SHARE = 0.02
MOST_HELD_OUT = 512
RECORDS_READ = 500

log = logging.getLogger(__name__)


def is_name(speaker: str) -> bool:
    """Whether a person could call for this speaker, unlike ids such as `19` or `p225`."""
    return any(map(str.isalpha, speaker)) and len(re.findall(r"\d", speaker)) < 3


class Corpus:
    """The records of `stores`, numbered end to end. Only its `members` may be used."""

    def __init__(self, stores: Sequence[TokenStore], members: np.ndarray | None = None) -> None:
        self.stores = list(stores)
        self._starts = [0, *accumulate(map(len, stores))]
        self.members = np.ones(self._starts[-1], bool) if members is None else members
        self._matches: dict[tuple[str, re.Pattern[str]], tuple[np.ndarray, Corpus]] = {}

    def record(self, index: int) -> Record:
        store, row = self._locate(index)
        return store.record(row)

    def codes(self, index: int) -> Tensor:
        store, row = self._locate(index)
        return store.codes(row)

    def reference_codes(self, index: int) -> Tensor | None:
        store, row = self._locate(index)
        return store.reference_codes(row)

    def has(self, field: str) -> np.ndarray:
        """Which records give a manifest field."""
        return np.concatenate([store.has(field) for store in self.stores])

    def column(self, name: str) -> np.ndarray:
        """One of the stores' columns, such as `frames`."""
        return np.concatenate([getattr(store, name) for store in self.stores])

    def only(self, chosen: np.ndarray) -> "Corpus":
        return Corpus(self.stores, self.members & chosen)

    def matches(self, field: str, pattern: re.Pattern[str]) -> np.ndarray:
        """Which records have `pattern` in a field. This reads every record that gives the field."""
        if (field, pattern) not in self._matches:
            found = self.has(field)
            for index in np.flatnonzero(found):
                found[index] = bool(pattern.search(getattr(self.record(int(index)), field)))
            self._matches[field, pattern] = found, self.only(~found)
        return self._matches[field, pattern][0]

    def without(self, field: str, pattern: re.Pattern[str]) -> "Corpus":
        self.matches(field, pattern)
        return self._matches[field, pattern][1]

    def speaker_names(self, is_name: Callable[[str], bool] = is_name) -> list[str]:
        keys, members = self._by_speaker
        firsts = np.unique(keys, return_index=True)[1]
        speakers = (self.record(int(index)).speaker for index in members[firsts])
        return sorted({speaker for speaker in speakers if speaker and is_name(speaker)})

    def sample(self) -> list[Record]:
        return [self.record(index) for index in self._sampled()]

    def sample_of_speech(self) -> list[tuple[str, int]]:
        """Some texts, each with its number of frames."""
        spoken = self.only(self.has("text"))._sampled()
        return [(self.record(index).text or "", len(self.codes(index))) for index in spoken]

    def _sampled(self) -> list[int]:
        members = np.flatnonzero(self.members)
        count = min(len(members), RECORDS_READ)
        return np.random.default_rng(0).choice(members, count, False).tolist()

    def has_another_clip(self) -> np.ndarray:
        """Which records share their speaker with a member other than themselves."""
        speakers, counts = np.unique(self._by_speaker[0], return_counts=True)
        keys = self._keys("speaker_keys")
        return np.where(self.members, np.isin(keys, speakers[counts > 1]), np.isin(keys, speakers))

    def another_clip(self, index: int, random: np.random.Generator) -> int:
        """Any other member with the speaker of this record; itself if there is none."""
        (keys, members), (store, row) = self._by_speaker, self._locate(index)
        key = store.speaker_keys[row] ^ np.uint64(self.stores.index(store))
        clips = members[keys.searchsorted(key) : keys.searchsorted(key, "right")]
        if not (choices := len(clips) - int(self.members[index] and len(clips) > 0)):
            return index
        chosen = clips[random.integers(choices)]
        return int(clips[-1] if chosen == index else chosen)

    @cached_property
    def next_turns(self) -> np.ndarray:
        """For each record, the member with `text` that directly follows it, or -1."""
        keys, talk = self._keys("conversation_keys"), np.flatnonzero(self.has("conversation"))
        turns = self.column("turns")
        talk = talk[np.lexsort((turns[talk], keys[talk]))]
        usable = self.members & self.has("text")
        first, second = talk[:-1], talk[1:]
        adjacent = keys[first] == keys[second]
        linked = adjacent & usable[first] & usable[second]
        following = np.full(len(keys), -1, np.int32)
        following[first[linked]] = second[linked]
        return following

    @cached_property
    def _by_speaker(self) -> tuple[np.ndarray, np.ndarray]:
        """The members that have a speaker, sorted by its key: the keys, and the members."""
        members = np.flatnonzero(self.members & self.has("speaker")).astype(np.int32)
        keys = self._keys("speaker_keys")[members]
        order = np.argsort(keys, kind="stable")
        return keys[order], members[order]

    def _keys(self, name: str) -> np.ndarray:
        # Speaker or conversation `19` of one store is not that of another.
        columns = [getattr(store, name) ^ np.uint64(n) for n, store in enumerate(self.stores)]
        return np.concatenate(columns)

    def _locate(self, index: int) -> tuple[TokenStore, int]:
        number = bisect_right(self._starts, index) - 1
        return self.stores[number], int(index - self._starts[number])


def split(train: Sequence[TokenStore], validation: Sequence[TokenStore]) -> tuple[Corpus, Corpus]:
    """Return training and validation corpora that share no clip."""
    for store in (*train, *validation):
        if store.fingerprint != train[0].fingerprint:
            raise CodecMismatchError(
                f"{store.path} was prepared with the codec {store.codec_name} "
                f"({store.fingerprint}), but {train[0].path} with {train[0].codec_name} "
                f"({train[0].fingerprint}). Prepare it again with --codec {train[0].path}."
            )
    keys = Corpus(train).column("clip_keys")
    if not validation:
        talks = Corpus(train).column("conversation_keys")
        keys = np.where(talks > 0, talks, keys)
        count = min(int(HELD_OUT_SHARE * len(keys)), MOST_HELD_OUT)
        # Keys are hashes, so the smallest are a fair sample. Copies of a clip go together, as
        # do the turns of a conversation.
        held_out = keys < np.partition(keys, count)[count]
        return Corpus(train, ~held_out), Corpus(train, held_out)
    leaked = np.isin(keys, Corpus(validation).column("clip_keys"))
    if leaked.all():
        raise DataError(
            "Every training clip is also in the validation store. Give --data.validation other "
            "recordings, or leave it out to hold out a part."
        )
    if leaked.any():
        log.warning("%d clips are left out of training: they are in validation too.", leaked.sum())
    return Corpus(train, ~leaked), Corpus(validation)
