"""Scores of texts against references, after both sides are spelt alike."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from rapidfuzz.distance import Levenshtein
from torchmetrics.text import CharErrorRate, SacreBLEUScore, WordErrorRate

from stepaudio.normalizers import English
from stepaudio.normalizers.spelling import spell

BY_CHARACTER = re.compile(
    "[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003134f]"
)
"""Chinese, Japanese and Korean, whose spaces are absent or not agreed on."""

_SET_APART = re.compile(f" ?({BY_CHARACTER.pattern}) ?")
_english = English()
_DIGITS = {spell(digit, "en") for digit in range(10)}


def spelt_alike(text: str, language: str | None = None) -> str:
    """In lower case, with no punctuation, English numbers as words, and CJK characters apart."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    if (language or "en").lower().startswith("en") and not BY_CHARACTER.search(text):
        text = _english(text)
    text = re.sub(r"(?<=\w)'(?=\w)", "", text.casefold())
    text = "".join(" " if unicodedata.category(c)[0] in "PS" else c for c in text)
    return _apart(text)


def _apart(text: str) -> str:
    return " ".join(BY_CHARACTER.sub(r" \g<0> ", text).split())


def pairs_spelt_alike(
    heard: Sequence[str], said: Sequence[str], language: str | None = None
) -> tuple[list[str], list[str]]:
    """Where only digits were said, a recogniser's `742` is `seven four two`."""
    references = [spelt_alike(text, language) for text in said]
    written = [
        re.sub(r"([0-9])[-.,:]?", r" \1 ", text) if set(reference.split()) <= _DIGITS else text
        for text, reference in zip(heard, references, strict=True)
    ]
    return [spelt_alike(text, language) for text in written], references


def _count_edits(
    metric: WordErrorRate | CharErrorRate,
    heard: Iterable[Sequence[str]],
    said: Iterable[Sequence[str]],
) -> None:
    # torchmetrics' own distance is a loop in Python, which takes minutes on a chapter.
    pairs = list(zip(heard, said, strict=True))
    metric.errors += sum(Levenshtein.distance(*pair) for pair in pairs)
    metric.total += sum(len(reference) for _, reference in pairs)


class ErrorRate(WordErrorRate):
    """By word, but by character in Chinese, Japanese and Korean."""

    def update(
        self, heard: Sequence[str], said: Sequence[str], language: str | None = None
    ) -> None:
        _count_edits(self, *(map(str.split, t) for t in pairs_spelt_alike(heard, said, language)))


class CharacterErrorRate(CharErrorRate):
    """Spaces count as characters, except beside Chinese, Japanese and Korean."""

    def update(
        self, heard: Sequence[str], said: Sequence[str], language: str | None = None
    ) -> None:
        pairs = pairs_spelt_alike(heard, said, language)
        _count_edits(self, *([_SET_APART.sub(r"\1", text) for text in texts] for texts in pairs))


class Bleu(SacreBLEUScore):
    """Corpus BLEU from 0 to 1, on sacreBLEU's `13a` tokens, with CJK characters as words."""

    def update(self, written: Sequence[str], references: Sequence[str]) -> None:  # type: ignore[override]
        super().update(list(map(_apart, written)), [[_apart(text)] for text in references])
