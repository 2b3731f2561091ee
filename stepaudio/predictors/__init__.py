"""Predictors give a frame's residual codes, from the backbone's state and `c0`."""

from stepaudio.predictors.base import Choose, Predictor
from stepaudio.predictors.depth import DepthPredictor
from stepaudio.predictors.mlp import MLPPredictor
from stepaudio.predictors.stack import StackPredictor

__all__ = ["Choose", "DepthPredictor", "MLPPredictor", "Predictor", "StackPredictor"]
