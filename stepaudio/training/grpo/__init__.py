"""Group relative policy optimisation: the model learns from the better of its own takes."""

from stepaudio.training.grpo.data import PromptData
from stepaudio.training.grpo.module import Reinforcement

__all__ = ["PromptData", "Reinforcement"]
