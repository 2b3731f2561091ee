"""Conformance checks for plugin authors. Each raises an `AssertionError` that names the cause."""

from stepaudio.testing.codecs import check_codec
from stepaudio.testing.layouts import check_layout
from stepaudio.testing.networks import check_adaptor, check_backbone, check_predictor
from stepaudio.testing.pipeline import check_pipeline

__all__ = [
    "check_adaptor",
    "check_backbone",
    "check_codec",
    "check_layout",
    "check_pipeline",
    "check_predictor",
]
