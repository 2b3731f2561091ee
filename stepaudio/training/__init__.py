"""Lightning modules, data modules and callbacks."""

from stepaudio.training.data import CurriculumData
from stepaudio.training.finetuning import Finetuning
from stepaudio.training.fsdp import FSDP2Strategy
from stepaudio.training.grpo import PromptData, Reinforcement
from stepaudio.training.module import Training
from stepaudio.training.pretraining import Pretraining
from stepaudio.training.tokenizer import TokenizerTraining

__all__ = [
    "CurriculumData",
    "FSDP2Strategy",
    "Finetuning",
    "Pretraining",
    "PromptData",
    "Reinforcement",
    "TokenizerTraining",
    "Training",
]
