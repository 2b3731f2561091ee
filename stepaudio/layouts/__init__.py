"""The only code that lays text and audio out as positions, for training and inference alike."""

from stepaudio.layouts.aligned import AlignedLayout
from stepaudio.layouts.base import Exchange, Layout, Reference
from stepaudio.layouts.positions import Batch, Example
from stepaudio.layouts.script import ScriptLayout

__all__ = ["AlignedLayout", "Batch", "Example", "Exchange", "Layout", "Reference", "ScriptLayout"]
