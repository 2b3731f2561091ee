"""The data module: stores, text and a curriculum in; one optimizer step per item out."""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stepaudio.codecs import Codec, load_codec
from stepaudio.curriculum import REHEARSAL, REPLAYED, TEXT, Schedule, Stage
from stepaudio.data.corpus import Corpus, split
from stepaudio.data.feeds import Feed, Slot, TaskFeed, TextFeed
from stepaudio.data.mixture import Mixture, token_shares
from stepaudio.data.packing import WHOLE, Step, Thinning, deal
from stepaudio.data.store import TokenStore
from stepaudio.data.tasks import Scene, SpeakingTask, Task
from stepaudio.data.text import TextCorpus, require_text_files
from stepaudio.errors import ConfigError, DataError
from stepaudio.layouts import Layout
from stepaudio.model import Model, Profile
from stepaudio.registry import Spec, build
from stepaudio.training.loaders import StepData
from stepaudio.training.ranks import on_first_rank
from stepaudio.training.rehearsal import Repertoire, sample_rehearsal
from stepaudio.training.replay import sample_replay_text
from stepaudio.training.run_folder import last_checkpoint

DROPPED_PROMPTS = 0.1

log = logging.getLogger(__name__)


class CurriculumData(StepData):
    """Feeds every stage of a curriculum.

    Args:
        curriculum: The stages, in order.
        train: Token stores to train on. Repeat the option for several.
        validation: Token stores to validate on; by default 2% of `train` is held out.
        text: Text, JSON Lines or Parquet files; by default text is sampled from the LLM itself.
        tasks: Tasks with options, under the names that mixtures use. Others need no entry.
        optional_tasks: Tasks to leave out, rather than fail, when no record suits them.
        frame_dropout: The share of generated frames hidden from the backbone's input. It makes
            the model heed the prompt, rather than only the sound so far.
        predictor_share: The share of frames on which the predictor trains. Less is faster.
        micro_batch_tokens: Positions in one device's pass. It changes memory, not the result.
        validation_tokens: Held-out positions for each task.
        replay_tokens: The most text to sample, without `text`.
        seed: Fixes the order of the data.
        accept_changes: Resume although the curriculum or the data differs from the checkpoint's.
        trust_code: Import the codec's class that a store names, even if it is not installed.
        upkeep_tasks: Optional tasks that are also left out unless the model has their skill.
        rehearsal_tokens: The most to sample for a mixture's `rehearsal`; 0 leaves it out.
        leading_codebooks: How many residual codebooks train on every frame, whatever the
            `predictor_share`. The first few carry the words.
    """

    def __init__(
        self,
        curriculum: list[Stage],
        train: list[str] | None = None,
        validation: list[str] | None = None,
        text: list[str] | None = None,
        tasks: dict[str, Spec] | None = None,
        optional_tasks: list[str] | None = None,
        frame_dropout: float = 0.0,
        predictor_share: float = 1.0,
        micro_batch_tokens: int = 1024,
        validation_tokens: int = 1024,
        replay_tokens: int = 500_000,
        seed: int = 0,
        accept_changes: bool = False,
        trust_code: bool = False,
        upkeep_tasks: list[str] | None = None,
        rehearsal_tokens: int = 8192,
        leading_codebooks: int = 0,
    ) -> None:
        super().__init__(seed, accept_changes)
        if not train:
            raise ConfigError("Give --data.train STORE, a folder made by `stepaudio prepare`.")
        if not curriculum or min(micro_batch_tokens, validation_tokens, replay_tokens) < 1:
            raise ConfigError("The data needs a stage in `curriculum`, and positive token counts.")
        if not (0 <= frame_dropout < 1 and 0 < predictor_share <= 1):
            raise ConfigError("Give 0 ≤ data.frame_dropout < 1 and 0 < data.predictor_share ≤ 1.")
        if leading_codebooks < 0:
            raise ConfigError(f"data.leading_codebooks is {leading_codebooks}. Give 0 or more.")
        self.stages = curriculum
        self.leading_codebooks = leading_codebooks
        self.frame_dropout = frame_dropout
        self.predictor_share = predictor_share
        self.micro_batch_tokens = micro_batch_tokens
        self.validation_tokens = validation_tokens
        self.replay_tokens = replay_tokens
        self.trust_code = trust_code
        self.upkeep_tasks = upkeep_tasks or []
        self.optional_tasks = [*(optional_tasks or ()), *self.upkeep_tasks]
        self.rehearsal_tokens = rehearsal_tokens
        self.text_files = [Path(path) for path in text or ()]
        require_text_files(self.text_files)
        self.corpus, self.held_out_corpus = split(
            [TokenStore(path) for path in train], [TokenStore(path) for path in validation or ()]
        )
        names = dict.fromkeys(name for stage in curriculum for name in stage.mixture)
        if unused := (tasks or {}).keys() - names.keys():
            raise ConfigError(f"No stage's `mixture` names the tasks {sorted(unused)}. Check them.")
        self.tasks = {n: build(Task, (tasks or {}).get(n, n)) for n in names if n not in REPLAYED}
        self.shares = [
            token_shares(stage, self.tasks, self.corpus, self.optional_tasks)
            for stage in curriculum
        ]
        if unfed := [n for n in self.tasks if not any(n in shares for shares in self.shares)]:
            log.warning("No record suits these optional tasks: %s.", ", ".join(unfed))
        self.is_guided = False
        self.text: TextCorpus | None = None
        self.rehearsal: TokenStore | None = None

    def load_codec(self) -> Codec:
        return load_codec(self.corpus.stores[0].path, trust_code=self.trust_code)

    def lay_out(self, model: Model) -> None:
        """Lay the audio out for `model`, which fixes the number of steps."""
        for stage in self.stages:
            if stage.length > model.backbone.max_positions:
                raise ConfigError(
                    f"The stage {stage.name!r} has a `length` of {stage.length}, but the backbone "
                    f"has {model.backbone.max_positions} positions. Lower it."
                )
        self.layout: Layout = model.layout
        self.layout.calibrate(self.corpus.sample_of_speech())
        self.is_guided = model.profile.guidance != 1
        for task in self.tasks.values():
            if self.is_guided and isinstance(task, SpeakingTask):
                # Guidance steers away from the promptless model, which must learn the new data too.
                task.drop_prompt = task.drop_prompt or DROPPED_PROMPTS
        self._repertoire = Repertoire(model.profile, self.corpus)
        if needless := self._needless_for(model):
            kept = [{n: w for n, w in s.mixture.items() if n not in needless} for s in self.stages]
            self.shares = [
                token_shares(
                    replace(stage, mixture=mixture), self.tasks, self.corpus, self.optional_tasks
                )
                for stage, mixture in zip(self.stages, kept, strict=True)
            ]
        self.mixture = Mixture(
            self.stages, self.shares, self.tasks, self.corpus, self.layout, self.seed
        )

    def attach(self, model: Model, codec: Codec) -> None:
        """Get ready to feed `model`: its audio, its text, and what is held out."""
        self.lay_out(model)
        length = min(stage.length for stage in self.stages)
        feeds = self._held_out_audio()
        if self.text_files and model.backbone.has_text_head and TEXT not in self.mixture.names:
            # No stage trains on it, but its held-out loss still shows what is being forgotten.
            self.mixture.names.append(TEXT)
        if TEXT in self.mixture.names:
            files = self.text_files or [self._replay(model)]
            cache = Path(self.trainer.default_root_dir) / "text"
            self.text = TextCorpus(files, self.layout.tokenizer, cache)
            documents = len(self.text.sizes)
            needed = self.text.sizes[::-1].cumsum().searchsorted(self.validation_tokens) + 1
            border = documents - min(int(needed), documents // 2)
            self.mixture.supply(
                TEXT, partial(TextFeed, self.text, range(border), self.layout, seed=self.seed)
            )
            if border < documents:
                feeds[TEXT] = TextFeed(self.text, range(border, documents), self.layout, length, 0)
        if REHEARSAL in self.mixture.names:
            self.rehearsal = self._rehearse(model, codec)
            takes = (REHEARSAL, Scene(), Corpus([self.rehearsal]), self.layout)
            self.mixture.supply(REHEARSAL, partial(TaskFeed, *takes, seed=self.seed))
        self.held_out: list[tuple[int, Slot]] = [
            (self.mixture.names.index(name), slot)
            for name, feed in feeds.items()
            for slot in feed.slots(0, min(self.validation_tokens, feed.cycle.total))
        ]

    def describe(self, profile: Profile) -> None:
        """Note in a model's profile what this curriculum teaches."""
        for name in self.mixture.names:
            if name not in REPLAYED:
                self.tasks[name].describe(profile, self.corpus)
        if len(sizes := self.corpus.column("text_bytes")[self.corpus.has("text")]):
            profile.passage_bytes = max(profile.passage_bytes, int(np.percentile(sizes, 90)))
        if self.is_guided and not profile.can("guidance"):
            raise ConfigError(
                "No task of this run can teach guidance. Add one that speaks, such as `speech`, "
                "or set model.guidance to 1."
            )
        profile.planned_steps = len(self.schedule)

    @property
    def schedule(self) -> Schedule:
        return self.mixture.schedule

    def step(self, number: int) -> Step:
        thinning = Thinning(self.frame_dropout, self.predictor_share, (self.seed, number))
        sharing = self.schedule[number].stage.sharing(self.trainer.world_size)
        return self._deal(self.mixture.slots(number), sharing, thinning)

    def held_out_step(self) -> Step:
        sharing = max(stage.sharing(self.trainer.world_size) for stage in self.stages)
        return self._deal(self.held_out, sharing, WHOLE)

    def state_dict(self) -> dict[str, Any]:
        """What decides the steps' contents. The position within them is the step number."""
        return {
            "curriculum": [_content_of(stage) for stage in self.stages],
            "tasks": {name: task.spec() for name, task in self.tasks.items()},
            "train": [store.digest for store in self.corpus.stores],
            "validation": zlib.crc32(self.corpus.members.tobytes()),
            "text": self.text.digest if self.text and self.mixture.tokens_of(TEXT) else None,
            "rehearsal": None if self.rehearsal is None else self.rehearsal.digest,
            "frame_dropout": self.frame_dropout,
            "predictor_share": self.predictor_share,
            "leading_codebooks": self.leading_codebooks or None,
            "is_guided (by model.guidance)": self.is_guided or None,
            "seed": self.seed,
        }

    def _deal(self, slots: list[tuple[int, Slot]], sharing: int, thinning: Thinning) -> Step:
        hand, hands = self.trainer.global_rank // sharing, self.trainer.world_size // sharing
        size = self.micro_batch_tokens * sharing
        return Step(deal(slots, self.layout, size, hand, hands, thinning), sharing)

    def _held_out_audio(self) -> dict[str, Feed]:
        corpus, length = self.held_out_corpus, max(stage.length for stage in self.stages)
        feeds: dict[str, Feed] = {}
        for name, task in self.tasks.items():
            if name in self.mixture.names and (task.select(corpus) & corpus.members).any():
                # A task whose few held-out records are all too long goes unmeasured.
                with suppress(DataError):
                    feeds[name] = TaskFeed(name, task, corpus, self.layout, length, seed=0)
        return feeds

    def _needless_for(self, model: Model) -> set[str]:
        upkeep = self.tasks.keys() & self.upkeep_tasks
        needless = {
            name for name in upkeep if not all(map(model.profile.can, self.tasks[name].skills))
        }
        if not model.backbone.has_text_head:
            needless.add(TEXT)
        if not (self._repertoire and self.rehearsal_tokens > 0):
            needless.add(REHEARSAL)
        return needless & {name for shares in self.shares for name in shares}

    def _rehearse(self, model: Model, codec: Codec) -> TokenStore:
        tokens = min(self.mixture.tokens_of(REHEARSAL), self.rehearsal_tokens)
        sample = partial(
            sample_rehearsal, model, codec, self._repertoire.prompts(self.seed), tokens
        )
        return TokenStore(self._sampled(REHEARSAL, sample))

    def _replay(self, model: Model) -> Path:
        tokens = min(self.mixture.tokens_of(TEXT), self.replay_tokens) + self.validation_tokens
        return self._sampled("replay.jsonl", partial(sample_replay_text, model, tokens, self.seed))

    def _sampled(self, name: str, sample: Callable[[Path, torch.device], None]) -> Path:
        run = Path(self.trainer.default_root_dir)

        def unless_resuming() -> None:
            # With no checkpoint beside it, an earlier sample may be another model's.
            if not ((run / name).exists() and last_checkpoint(run).exists()):
                sample(run / name, self.trainer.strategy.root_device)

        on_first_rank(self.trainer, unless_resuming)
        return run / name


def _content_of(stage: Stage) -> dict[str, Any]:
    return {name: value for name, value in asdict(stage).items() if name != "context_ranks"}
