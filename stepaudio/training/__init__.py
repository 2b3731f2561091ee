"""Lightning modules, data modules and callbacks."""

from stepaudio.training.data import CurriculumData
from stepaudio.training.fsdp import FSDP2Strategy
from stepaudio.training.module import Training
from stepaudio.training.pretraining import Pretraining

__all__ = ["CurriculumData", "FSDP2Strategy", "Pretraining", "Training"]
