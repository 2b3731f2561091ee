"""Models that label or score audio. The kinds that need transformers load only when named."""

from stepaudio.judges.base import (
    Captioner,
    Chat,
    Embedder,
    Judge,
    Recogniser,
    TextEmbedder,
    Verdicts,
    heard_in,
)

__all__ = [
    "Captioner",
    "Chat",
    "Embedder",
    "Judge",
    "Recogniser",
    "TextEmbedder",
    "Verdicts",
    "heard_in",
]
