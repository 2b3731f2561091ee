"""From recordings to a token store."""

import logging
import os
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

import torch
from tqdm import tqdm

from stepaudio.codecs import Codec, load_codec
from stepaudio.codecs.loading import require_codec
from stepaudio.data.batching import batched_by
from stepaudio.data.lines import Skipped
from stepaudio.data.preparation.destination import begin, claim, stored_entries
from stepaudio.data.preparation.encoder import Encoder, Outcome, Treatment
from stepaudio.data.preparation.journal import Journal, key_of
from stepaudio.data.preparation.summary import Summary, summarise
from stepaudio.data.preparation.survey import require_mostly_good, survey
from stepaudio.data.preparation.workers import devices_for, encode_in_workers
from stepaudio.data.sources import Columns, Entry, Source, open_source
from stepaudio.data.store import JOURNAL_FILE, TokenStore, extend_store
from stepaudio.devices import choose_device
from stepaudio.errors import ConfigError
from stepaudio.hub import require_published

logger = logging.getLogger(__name__)

# A batch is what one worker takes, and what a kill can lose.
_BATCH_ENTRIES = 64
_BATCH_BYTES = 2**21


def prepare(
    source: str | Path,
    out: str | Path,
    codec: str | Path | Codec = "mimi",
    *,
    trust_code: bool = False,
    device: str | torch.device | None = None,
    columns: Columns | None = None,
    transcribe: str | None = None,
    max_seconds: float = 30,
    workers: int = 1,
    copies: int = 0,
) -> Summary:
    """Encode `source` into the store at `out`, doing only what earlier runs have not.

    Args:
        codec: A name, a codec or model folder, or a codec, which is moved to `device`.
        transcribe: The Whisper model that writes the text of clips with no words or caption.
        max_seconds: Such clips are cut at pauses, into pieces no longer than this.
        workers: How many processes encode. With the device `cuda`, they take the GPUs in turn.
        copies: How many more times to encode each clip, each a part of a frame later.
    """
    if workers < 1:
        raise ConfigError(f"--workers is {workers}. Give 1 or more.")
    if not 0 <= copies <= 63:
        raise ConfigError(f"--copies is {copies}. Give 0 to 63.")
    if not 1 <= max_seconds <= 30:
        raise ConfigError(f"--max-seconds is {max_seconds:g}. Give 1 to 30, Whisper's limit.")
    corpus = open_source(source, columns, folder_labels=not transcribe)
    out, device = Path(out), choose_device(device)
    treatment = Treatment(max_seconds, transcribe, copies)
    if not isinstance(codec, Codec):
        require_codec(codec)
    if transcribe:
        require_published(transcribe, "the recogniser")
    with claim(out):
        earlier = TokenStore(out) if (out / "info.json").is_file() else None
        stored = stored_entries(earlier) if earlier else Counter()
        total = survey(corpus, treatment, stored, out)
        if not isinstance(codec, Codec):
            codec = load_codec(codec, trust_code=trust_code)
        begin(out, codec)
        with (
            closing(Journal(out / JOURNAL_FILE, codec.num_codebooks)) as journal,
            tqdm(desc="Encoding", total=total, smoothing=0) as progress,
        ):
            run = _Run(corpus, treatment, journal, total, progress)
            batches = batched_by(run.pending(stored), _rough_bytes, _BATCH_BYTES, _BATCH_ENTRIES)
            results: Iterator[list[Outcome]]
            if workers == 1:
                results = map(Encoder(codec.to(device), treatment), batches)
            else:
                results = encode_in_workers(batches, out, treatment, devices_for(workers, device))
            for outcomes in results:
                run.keep(outcomes)
            clips = chain.from_iterable(map(journal.clips, run.new_keys))
            extend_store(out, codec, chain(clips, run.listed_skips()))
        (out / JOURNAL_FILE).unlink()
        store = TokenStore(out)
        added = len(store) - len(earlier or ())
        return summarise(store, codec.frame_rate, len(run.bad), added, corpus.filtered)


class _Run:
    """Sorts a source's entries into the done, the bad and those still to encode."""

    def __init__(
        self, source: Source, treatment: Treatment, journal: Journal, total: int, bar: tqdm
    ) -> None:
        self.source = source
        self.treatment = treatment
        self.journal = journal
        self.total = total
        self.bar = bar
        self.bad: list[Skipped] = []
        self.new_keys: list[int] = []
        """Of the entries that the store lacks, in the source's order."""
        self._awaited: deque[int] = deque()

    def pending(self, stored: Counter[int]) -> Iterator[Entry]:
        for item in self.source:
            if isinstance(item, Skipped):
                self._skip(item)
            elif stored[key := key_of(item, self.treatment)]:
                stored[key] -= 1
            else:
                self.new_keys.append(key)
                if key not in self.journal:
                    self._awaited.append(key)
                    yield item
                    continue
            self.bar.update()

    def keep(self, outcomes: list[Outcome]) -> None:
        keys = [self._awaited.popleft() for _ in outcomes]
        pairs = zip(keys, outcomes, strict=True)
        self.journal.add({key: clips for key, clips in pairs if not isinstance(clips, Skipped)})
        self.bar.update(len(outcomes))
        for outcome in outcomes:
            if isinstance(outcome, Skipped):
                self._skip(outcome)

    def listed_skips(self) -> Iterator[Skipped]:
        """The bad records in order, with paths from the source's folder: stores get shared."""
        path = self.source.path
        root = path if path.is_dir() else path.parent
        for item in sorted(self.bad, key=lambda item: (item.file, item.line)):
            reason = item.reason.replace(f"{root.absolute()}{os.sep}", "")
            yield replace(item, reason=reason, file=os.path.relpath(item.file, root))

    def _skip(self, item: Skipped) -> None:
        logger.warning("Skipped %s", item)
        self.bad.append(item)
        require_mostly_good(self.source, self.bad, self.total)


def _rough_bytes(entry: Entry) -> int:
    """Stands for the length of the audio, which only decoding would tell."""
    if entry.content is not None:
        return len(entry.content)
    seconds = entry.record.duration
    return round(16_000 * seconds) if seconds else entry.path.stat().st_size
