from abc import abstractmethod
from typing import Self

import torch
from torch import Tensor, nn

from stepaudio.layers import (
    Cache,
    CacheView,
    Codebooks,
    CodeEmbedding,
    CodeHead,
    Linear,
    Rotary,
    Transformer,
    TransformerShape,
    causal_attention,
)
from stepaudio.layers.lean import product_dtype
from stepaudio.predictors.base import Choose, Predictor

CPU_ACTIVATIONS = 20_000_000
"""The most in one feed-forward layer at a time. More leave gigabytes of holes in the heap."""


class StackPredictor(Predictor):
    """A causal transformer over the projected state and then each code. It decodes with a cache.

    A subclass says how codes become inputs.
    """

    def __init__(
        self,
        backbone_width: int,
        codebooks: Codebooks,
        shape: TransformerShape,
        embedding: CodeEmbedding,
    ) -> None:
        super().__init__(backbone_width, codebooks)
        self.projection = Linear(backbone_width, shape.width, bias=False)
        self.embedding = embedding
        self.transformer = Transformer(shape)
        self.head = CodeHead(codebooks[1:], shape.width)
        self.linears = nn.ModuleList()
        self._cpu_frames = max(CPU_ACTIVATIONS // (codebooks.count * shape.feed_forward), 1)

    @abstractmethod
    def read(self, codes: Tensor, first: int, carried: Tensor) -> tuple[Tensor, Tensor]:
        """Map `codes` [frames, n], of the codebooks from `first` on, to inputs [frames, n, width].

        Also return what to carry to the next call. The first call gets the projected state.
        """

    def rotary(self, positions: Tensor, dtype: torch.dtype) -> Rotary | None:
        return None

    def forward(self, states: Tensor, codes: Tensor) -> Tensor:
        prefix = self.projection(states)[:, None]
        inputs, _ = self.read(codes[:, :-1], 0, prefix)
        # Over so few layers, a residual stream in bfloat16 loses little.
        x = torch.cat([prefix, inputs.to(product_dtype(prefix))], 1)
        rotary = self.rotary(torch.arange(x.shape[1], device=x.device)[None], x.dtype)
        parts = x.split(self._cpu_frames) if x.is_cpu else [x]
        outputs = [self.transformer(part, causal_attention, rotary) for part in parts]
        return self.head((torch.cat(outputs) if len(outputs) > 1 else outputs[0])[:, 1:])

    def leading(self, states: Tensor, codes: Tensor) -> Tensor:
        return self(states, codes)

    def complete(self, states: Tensor, first: Tensor, choose: Choose) -> Tensor:
        cache = Cache(len(states), self.num_codebooks, states.device)
        positions = torch.arange(self.num_codebooks, device=states.device)[None]
        carried = prefix = self.projection(states)[:, None]
        codes = [first]
        for depth, head in enumerate(self.linears or self.head.linears()):
            x, carried = self.read(codes[-1], depth, carried)
            if depth == 0:
                x = torch.cat([prefix, x], 1)
            span = depth + 2
            view = CacheView(cache, slice(None), positions[:, span - x.shape[1] : span], span, True)
            outputs = self.transformer(x, view, self.rotary(view.positions, x.dtype))
            codes.append(choose(depth + 1, head(outputs[:, -1])))
        return torch.cat(codes, 1)

    def for_decoding(self) -> Self:
        self.linears.extend(self.head.linears())
        del self.head
        return self
