"""What models are measured on. All of it is read and checked before any model loads."""

from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Self

from stepaudio.data.documents import read_documents
from stepaudio.data.prompts import read_prompts
from stepaudio.data.rows import read_items
from stepaudio.data.samples import Recording, sample_recordings, spread
from stepaudio.data.sources import Columns
from stepaudio.data.sources.entry import locate
from stepaudio.data.text import require_text_files
from stepaudio.errors import ConfigError, DataError
from stepaudio.metrics.shares import INSTRUCTION_KINDS
from stepaudio.prompt import Prompt, tidy

Source = str | Path | None


@dataclass(frozen=True)
class Question:
    text: str
    choices: list[str]
    right: int
    audio: Path | None


@dataclass(frozen=True)
class Instructed:
    """An item of InstructTTSEval: a text, and an instruction of each kind."""

    id: str
    text: str
    instructions: dict[str, str]


@dataclass
class Materials:
    recordings: list[Recording] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    instructed: list[Instructed] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        source: Source = None,
        *,
        columns: Columns | None = None,
        prompts: Source = None,
        text: Source = None,
        choices: Source = None,
        instructions: Source = None,
        limit: int = 200,
    ) -> Self:
        """Take up to `limit` items from each of the files that are given."""
        if limit < 1:
            raise ConfigError(f"--limit is {limit}. Give 1 or more.")
        found = cls()
        if prompts:
            found.prompts = spread(list(read_prompts(Path(prompts))), limit)
        if text:
            require_text_files([Path(text)])
            found.documents = list(islice(read_documents(Path(text)), limit))
        if choices:
            convert = partial(_question, Path(choices).parent)
            found.questions = spread(read_items(Path(choices), ["choices"], convert), limit)
        if instructions:
            items = read_items(Path(instructions), ["text", "aps", "dsd", "rp"], _instructed)
            found.instructed = spread(items, limit)
        if source:
            found.recordings = sample_recordings(source, limit, columns)
        if not any(vars(found).values()):
            raise ConfigError(
                "There is nothing to measure on. Give recordings, or --prompts, --text, --choices "
                "or --instructions."
            )
        return found


def _question(folder: Path, row: dict[str, Any]) -> Question:
    choices = row.get("choices")
    labels = choices.get("label") if isinstance(choices, dict) else None
    choices = choices.get("text") if isinstance(choices, dict) else choices
    text = row.get("question", row.get("query"))
    if not (isinstance(text, str) and isinstance(choices, list) and len(choices) > 1):
        raise DataError("Give a `question`, and a list of two or more `choices`.")
    choices = [str(choice) for choice in choices]
    answer = next((row[name] for name in ("gold", "answer_key", "answer") if name in row), None)
    by_label = [str(label) for label in labels or ascii_uppercase[: len(choices)]]
    spellings: list[Any] = [choices, by_label, range(len(choices))]
    for names in spellings[::-1] if labels else spellings:
        if answer in names:
            clip = row.get("audio", row.get("audio_id"))
            audio = None if clip is None else folder / locate(folder, str(clip))
            return Question(text.removeprefix("Question: "), choices, names.index(answer), audio)
    raise DataError(
        f"The `answer` is {answer!r}. Give the right choice's text, letter, or index from 0."
    )


def _instructed(row: dict[str, Any]) -> Instructed:
    given = {kind: row.get(kind.lower()) for kind in INSTRUCTION_KINDS}
    texts = {k: v.get("instruction") if isinstance(v, dict) else v for k, v in given.items()}
    instructions = {kind: tidy(text) for kind, text in texts.items() if isinstance(text, str)}
    if not (isinstance(row.get("text"), str) and instructions):
        raise DataError("Give a `text`, and an instruction under `APS`, `DSD` or `RP`.")
    return Instructed(str(row.get("id", "")), tidy(row["text"]), instructions)
