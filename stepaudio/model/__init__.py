"""The components joined into one network, its two losses, and the model folder."""

from stepaudio.model.folder import load_model, outline_model, save_model
from stepaudio.model.losses import Losses, compute_losses
from stepaudio.model.network import Model
from stepaudio.model.profile import Profile

__all__ = [
    "Losses",
    "Model",
    "Profile",
    "compute_losses",
    "load_model",
    "outline_model",
    "save_model",
]
