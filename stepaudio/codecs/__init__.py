"""Codecs turn sound into frames of codes, and back."""

from stepaudio.codecs.base import Codec
from stepaudio.codecs.loading import load_codec
from stepaudio.codecs.streams import CodecStream, OverlapStream, measure_reach

__all__ = ["Codec", "CodecStream", "OverlapStream", "load_codec", "measure_reach"]
