"""Predictors give a frame's residual codes, from the backbone's state and `c0`."""

from stepaudio.predictors.base import Choose, Predictor
from stepaudio.predictors.depth import DepthPredictor
from stepaudio.predictors.stack import StackPredictor

__all__ = ["Choose", "DepthPredictor", "Predictor", "StackPredictor"]
