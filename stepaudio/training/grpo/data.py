"""What GRPO asks the model to make. It needs no audio."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule

from stepaudio.codecs import Codec
from stepaudio.data.corpus import Corpus, split
from stepaudio.data.feeds import Cycle
from stepaudio.data.prompts import read_prompts
from stepaudio.data.store import TokenStore
from stepaudio.data.tasks import SpeakingTask
from stepaudio.errors import ConfigError, DataError, PromptError
from stepaudio.generation.clips import Clips
from stepaudio.generation.requests import Requests
from stepaudio.layouts import Reference
from stepaudio.model import Model
from stepaudio.prompt import Prompt
from stepaudio.registry import Spec, build
from stepaudio.training.loaders import StepData

USUAL_TASKS = ("speech", "scene", "sound")


@dataclass(frozen=True)
class Order:
    """A prompt, with what its record says of the answer."""

    prompt: Prompt
    language: str | None = None
    references: tuple[Reference, ...] = ()
    frames: int | None = None
    ends: bool = True
    """False for an excerpt, which is cut at `frames`."""


class PromptData(StepData):
    """An endless, seeded order of prompts.

    Args:
        train: Files of prompts, as for `generate --prompts`, or token stores. Repeat the option.
        tasks: The tasks that make prompts of a store's records. By default they are those of
            `speech`, `scene` and `sound` that the model knows.
        language: What the files' prompts are in; by default the recogniser finds out.
        seed: Fixes the order of the prompts, and every take.
        accept_changes: Resume although the prompts differ from the checkpoint's.
    """

    # Every step's rewards are of new takes, so nothing needs holding out.
    val_dataloader = LightningDataModule.val_dataloader

    def __init__(
        self,
        train: list[str] | None = None,
        tasks: list[Spec] | None = None,
        language: str | None = None,
        seed: int = 0,
        accept_changes: bool = False,
    ) -> None:
        super().__init__(seed, accept_changes)
        if not train:
            raise ConfigError("Give --data.train a file of prompts, or a token store.")
        paths = [Path(path) for path in train]
        self.prompts = [p for path in paths if not path.is_dir() for p in read_prompts(path)]
        stores = [TokenStore(path) for path in paths if path.is_dir()]
        self.corpus = split(stores, [])[0] if stores else Corpus([])
        self.tasks = [build(SpeakingTask, spec) for spec in tasks or USUAL_TASKS] if stores else []
        self._chosen = tasks is not None
        self.language = language

    def attach(self, model: Model, codec: Codec) -> None:
        """Check the files' prompts as `generate` would, and settle which records give prompts."""
        profile = model.profile
        requests = Requests(model.layout, profile, Clips(codec))
        for place, prompt in enumerate(self.prompts):
            try:
                self.prompts[place] = requests.checked(prompt)
                if len(model.layout.speak(self.prompts[place])) >= model.backbone.max_positions:
                    raise PromptError("It is longer than the model's context. Split it.")
            except PromptError as error:
                raise PromptError(f"The prompt {str(prompt)[:60]!r}: {error}") from error
        self._plays_on = profile.window_frames
        if not self._chosen:
            self.tasks = [task for task in self.tasks if all(map(profile.can, task.skills))]
        self._records = [
            np.flatnonzero(task.select(self.corpus) & self.corpus.members) for task in self.tasks
        ]
        self._borders = np.cumsum([len(self.prompts), *map(len, self._records)])
        if not self._borders[-1]:
            raise DataError(
                "No record asks for what this model can make. Give --data.train records with "
                "`text`, a `caption` or a `prompt`, or a file of prompts."
            )
        self._cycle = Cycle(np.ones(self._borders[-1], np.int8), [self.seed])

    def order(self, number: int) -> Order:
        ((lap, item, _, _),) = self._cycle.spans(number, number + 1)
        if not (source := int(self._borders.searchsorted(item, "right"))):
            prompt = self.prompts[item]
            if self._plays_on and not prompt.words:
                return Order(prompt, frames=self._plays_on, ends=False)
            return Order(prompt, self.language)
        index = int(self._records[source - 1][item - self._borders[source - 1]])
        random = np.random.default_rng([self.seed, lap, item])
        prompt, codes, references, ends = self.tasks[source - 1].perform(self.corpus, index, random)
        language = self.corpus.record(index).language or self.language
        return Order(prompt, language, tuple(references), len(codes), ends)

    def step(self, number: int) -> int:
        """How many prompts a step uses depends on its rewards, so the module asks for them."""
        return number

    def state_dict(self) -> dict[str, Any]:
        written = zlib.crc32("\0".join(map(str, self.prompts)).encode())
        return {
            "train": [written, *(store.digest for store in self.corpus.stores)],
            "tasks": [task.spec() for task in self.tasks],
            "seed": self.seed,
        }
