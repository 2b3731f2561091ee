"""Text as it is spoken: digits and symbols send a model into loops."""

from stepaudio.normalizers.base import Normalizer, Verbatim
from stepaudio.normalizers.english import English
from stepaudio.normalizers.numerals import Numerals
from stepaudio.normalizers.plain import PlainEnglish

__all__ = ["English", "Normalizer", "Numerals", "PlainEnglish", "Verbatim"]
