"""The report's tokenizer: semantic and acoustic encoders, one quantizer, a streaming decoder."""

from stepaudio.codecs.paper.codec import StepAudioCodec
from stepaudio.codecs.paper.decoder import DecoderShape
from stepaudio.codecs.paper.encoder import EncoderShape

__all__ = ["DecoderShape", "EncoderShape", "StepAudioCodec"]
