"""Figures of quality, as torchmetrics classes: each joins its state over ranks."""

from stepaudio.metrics.arena import Arena
from stepaudio.metrics.codes import CodebookUse
from stepaudio.metrics.embeddings import FrechetDistance, Similarity
from stepaudio.metrics.intervals import Estimate, Figure
from stepaudio.metrics.shares import InstructionScore, Share
from stepaudio.metrics.words import Bleu, CharacterErrorRate, ErrorRate

__all__ = [
    "Arena",
    "Bleu",
    "CharacterErrorRate",
    "CodebookUse",
    "ErrorRate",
    "Estimate",
    "Figure",
    "FrechetDistance",
    "InstructionScore",
    "Share",
    "Similarity",
]
