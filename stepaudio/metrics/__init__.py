"""Figures of quality, as torchmetrics classes: each sums its state over ranks."""

from stepaudio.metrics.codes import CodebookUse
from stepaudio.metrics.words import ErrorRate

__all__ = ["CodebookUse", "ErrorRate"]
