"""`stepaudio evaluate`: every figure that the data, the model and the judges allow."""

from stepaudio.workflows.evaluation.materials import Materials
from stepaudio.workflows.evaluation.panel import Panel
from stepaudio.workflows.evaluation.run import Evaluation

__all__ = ["Evaluation", "Materials", "Panel"]
