"""Error rates of transcripts, after both sides are spelt alike."""

import re
import unicodedata
from collections.abc import Sequence

from torchmetrics.text import WordErrorRate

from stepaudio.normalizers import English

BY_CHARACTER = re.compile(
    "[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003134f]"
)
"""Chinese, Japanese and Korean, whose spaces are absent or not agreed on."""

_english = English()


def spelt_alike(text: str, language: str | None = None) -> str:
    """In lower case, with no punctuation, English numbers as words, and CJK characters apart."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    if (language or "en").lower().startswith("en") and not BY_CHARACTER.search(text):
        text = _english(text)
    text = re.sub(r"(?<=\w)'(?=\w)", "", text.casefold())
    text = "".join(" " if unicodedata.category(c)[0] in "PS" else c for c in text)
    return " ".join(BY_CHARACTER.sub(r" \g<0> ", text).split())


class ErrorRate(WordErrorRate):
    """By word, but by character in Chinese, Japanese and Korean."""

    def update(
        self, heard: Sequence[str], said: Sequence[str], language: str | None = None
    ) -> None:
        super().update(
            *([spelt_alike(text, language) for text in texts] for texts in (heard, said))
        )
