import re
import unicodedata

from stepaudio.errors import PromptError
from stepaudio.normalizers.english import English

_SPELLINGS = str.maketrans(
    {"’": "'", "‘": "'", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "ð": "th", "þ": "th"}
    | {"+": " plus ", "=": " equals ", "@": " at ", "%": " percent ", "°": " degrees "}
)
_TITLES = {"mr": "mister", "mrs": "missus", "ms": "miz", "dr": "doctor", "prof": "professor"}
_TITLE = re.compile(rf"\b({'|'.join(_TITLES)})\b\.?")
_PAUSE = re.compile(r"[()\[\]{}–—]|--+| - ")
_UNSAID = re.compile(r"[^a-z,;:.?!'-]|(?<![a-z])['-]|['-](?![a-z])")
_PUNCTUATION = re.compile(r" ?(?:[,;:] ?)*([,;:.?!])[,;:.?! ]*")


class PlainEnglish(English):
    """`English`, and then only a to z and plain punctuation, ending as a sentence does.

    It is for models that read characters, and have seen no others.
    """

    def __call__(self, text: str) -> str:
        lower = super().__call__(unicodedata.normalize("NFKC", text)).lower()
        letters = unicodedata.normalize("NFD", lower).translate(_SPELLINGS)
        bare = "".join(sign for sign in letters if not unicodedata.combining(sign))
        if foreign := [sign for sign in bare if sign.isalnum() and not sign.isascii()]:
            raise PromptError(
                f"This model reads only English letters, and not {foreign[0]!r}. Spell it out."
            )
        said = _UNSAID.sub(" ", _PAUSE.sub(",", bare))
        said = _TITLE.sub(lambda found: f"{_TITLES[found[1]]} ", said)
        spaced = _PUNCTUATION.sub(r"\1 ", " ".join(said.split())).lstrip(",;:.?! ").rstrip(",;: ")
        return spaced if spaced.endswith((".", "?", "!")) else f"{spaced}."
