import torch
from tokenizers import normalizers
from torch import nn

from stepaudio.backbones.rotary import RotaryBackbone
from stepaudio.errors import ConfigError
from stepaudio.layers import Transformer, TransformerShape
from stepaudio.tokenizer import TextTokenizer

ROTARY_BASE = 1000.0


class CharacterBackbone(RotaryBackbone):
    """A small transformer that starts from nothing, and reads any script as bytes of UTF-8.

    Args:
        lowercase: Read `A` as `a`, so that a small corpus need not show each word twice.
        text_head: Let it write, for tasks such as `recognition`.
    """

    licence = "trained here; the training data's terms may apply"
    max_positions = 4096

    def __init__(
        self,
        layers: int = 6,
        width: int = 256,
        feed_forward: int = 512,
        heads: int = 4,
        lowercase: bool = True,
        text_head: bool = False,
    ) -> None:
        super().__init__()
        if width % (2 * heads):
            raise ConfigError(
                f"The backbone's width {width} must be a multiple of 2 × {heads} heads."
            )
        self.lowercase, self.has_text_head = lowercase, text_head
        self.width, self.text_size = width, self.tokenizer().size
        head_width = width // heads
        self.embedding = nn.Embedding(self.text_size, width)
        self.transformer = Transformer(
            TransformerShape(layers, width, feed_forward, heads, heads, head_width)
        )
        self.head = nn.Linear(width, self.text_size, bias=False) if text_head else nn.Identity()
        steps = torch.arange(0, head_width, 2) / head_width
        self.register_buffer("frequencies", ROTARY_BASE**-steps, persistent=False)

    def tokenizer(self) -> TextTokenizer:
        tokenizer = super().tokenizer()
        if self.lowercase:
            tokenizer.backend.normalizer = normalizers.Lowercase()
        return tokenizer
