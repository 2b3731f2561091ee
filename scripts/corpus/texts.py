"""What the starter's voices read: everyday sentences, long ones with numbers, and questions."""

import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

from stepaudio.normalizers import English

LONGEST = 200
HELD_OUT = 300
# Characters to take from Wikipedia and from the questions. WordNet gives all that it has.
WIKIPEDIA_CHARACTERS, QUESTION_CHARACTERS = 380_000, 90_000
JOINED_SHARE = 0.1
SHARED_RUN = 5

_SPEAKABLE = re.compile(r"[A-Z][A-Za-z ,;:'-]*[a-z][.?!]")
_SENTENCE_BREAK = re.compile(r"(?<=[a-z0-9]{3}[.?!]) (?=[A-Z])")


def choose(
    wordnet: Path, wikipedia: Path, questions: Path, excluded: Path
) -> tuple[list[str], list[str]]:
    """Shuffled texts to train on, and sentences held out for choosing settings."""
    rng, spoken = random.Random(0), English()
    banned = {run for line in _lines(excluded) for run in _runs(line)}

    def usable(sentences: Iterator[str]) -> list[str]:
        kept = sorted(
            sentence
            for sentence in set(sentences)
            if len(spoken(sentence)) <= LONGEST
            and _SPEAKABLE.fullmatch(spoken(sentence))
            and banned.isdisjoint(_runs(sentence))
        )
        return rng.sample(kept, len(kept))

    everyday = usable(_examples(wordnet))
    held_out = [text for text in everyday if 7 <= len(text.split()) <= 9][:HELD_OUT]
    everyday = [text for text in everyday if text not in held_out]
    paired = 2 * round(JOINED_SHARE * len(everyday))
    pairs = zip(everyday[:paired:2], everyday[1:paired:2], strict=True)
    texts = everyday[paired:] + [f"{first} {second}" for first, second in pairs]
    texts += _first(usable(_sentences(_lines(wikipedia))), WIKIPEDIA_CHARACTERS)
    asked = [json.loads(line)["query"].removeprefix("Question: ") for line in _lines(questions)]
    texts += _first([q for q in usable(_sentences(asked)) if q.endswith("?")], QUESTION_CHARACTERS)
    texts = [text for text in texts if len(spoken(text)) <= LONGEST]
    return rng.sample(texts, len(texts)), held_out


def _examples(wordnet: Path) -> Iterator[str]:
    """The quoted uses in WordNet's glosses. Those under five words are mostly rare terms."""
    for file in wordnet.glob("data.*"):
        for example in re.findall(r'; "([^"\n]+)"', file.read_text("utf-8")):
            if len(example.split()) >= 5:
                yield example[0].upper() + example[1:] + "." * example[-1].isalnum()


def _sentences(paragraphs: list[str]) -> Iterator[str]:
    return (sentence for text in paragraphs for sentence in _SENTENCE_BREAK.split(text))


def _runs(sentence: str) -> set[tuple[str, ...]]:
    words = re.findall("[a-z]+", sentence.lower())
    starts = range(max(len(words) - SHARED_RUN, 0) + 1)
    return {tuple(words[start : start + SHARED_RUN]) for start in starts}


def _first(texts: list[str], characters: int) -> list[str]:
    kept = []
    for text in texts:
        characters -= len(text)
        if characters < 0:
            break
        kept.append(text)
    return kept


def _lines(file: Path) -> list[str]:
    return file.read_text("utf-8").splitlines()
