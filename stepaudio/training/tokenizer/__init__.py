"""Training the report's tokenizer."""

from stepaudio.training.tokenizer.callbacks import DecoderOnly
from stepaudio.training.tokenizer.data import ExcerptData
from stepaudio.training.tokenizer.discriminators import Discriminator, MultiPeriod, MultiResolution
from stepaudio.training.tokenizer.module import LossWeights, TokenizerTraining

__all__ = [
    "DecoderOnly",
    "Discriminator",
    "ExcerptData",
    "LossWeights",
    "MultiPeriod",
    "MultiResolution",
    "TokenizerTraining",
]
