from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from stepaudio.adaptors import Adaptor
from stepaudio.backbones import Backbone
from stepaudio.codecs import Codec
from stepaudio.curriculum import PARTS
from stepaudio.errors import ConfigError
from stepaudio.layers import Attention, CacheView, Codebooks, CodeEmbedding
from stepaudio.layers.codes import condition
from stepaudio.layouts import Batch, Layout
from stepaudio.model.profile import Profile
from stepaudio.model.rows import InputRows, OutputRows
from stepaudio.predictors import Predictor
from stepaudio.registry import Spec, build
from stepaudio.tokenizer import TextTokenizer


class Model(nn.Module):
    """A backbone that reads and writes text and frames of codes. Build one with `assemble`.

    The codec is no part of the network: it is never trained, moved or saved with the weights.
    """

    input_scale: Tensor

    def __init__(
        self,
        backbone: Backbone,
        layout: Layout,
        adaptor: Adaptor,
        predictor: Predictor | None,
        codebooks: Codebooks,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.layout = layout
        self.adaptor = adaptor
        self.predictor = predictor
        self.free_rows = codebooks.free_rows
        self.profile = Profile()
        markers, c0, width = len(layout.markers), codebooks[:1], backbone.width
        self.embeddings = codebooks.embedding or CodeEmbedding(codebooks, width)
        self.input_rows = InputRows(markers, c0 if layout.has_c0_rows else None, width)
        self.output_rows = OutputRows(markers, c0, width)
        # New inputs learn at unit scale, so one learning rate suits any LLM's embeddings.
        self.register_buffer("input_scale", torch.ones(()))

    @classmethod
    def assemble(
        cls,
        codec: Codec,
        backbone: Spec,
        adaptor: Spec = "rvq",
        predictor: Spec | None = "depth",
        layout: Spec = "script",
        *,
        free_rows: bool = True,
        saved_tokenizer: TextTokenizer | None = None,
        trust_code: bool = True,
    ) -> Self:
        """Build a model for `codec`: a new one, or with `saved_tokenizer` one to be loaded."""
        maker = None if saved_tokenizer is None else "blank"
        lm = build(Backbone, backbone, trust_code=trust_code, maker=maker)
        vectors = codec.codebook_vectors()
        vectors = None if vectors is None else condition(vectors)
        codes = Codebooks(codec.num_codebooks, codec.codebook_size, vectors, free_rows)
        model = cls._around(lm, codes, adaptor, predictor, layout, saved_tokenizer, trust_code)
        if saved_tokenizer is None:
            model._match_backbone()
        return model

    @classmethod
    def outline(
        cls,
        codes: Codebooks,
        backbone: Spec,
        adaptor: Spec = "rvq",
        predictor: Spec | None = "depth",
        layout: Spec = "script",
        *,
        free_rows: bool = True,
        saved_tokenizer: TextTokenizer | None = None,
        trust_code: bool = True,
    ) -> Self:
        """Build what `assemble` would, with shapes and no weights."""
        with torch.device("meta"):
            lm = build(Backbone, backbone, trust_code=trust_code, maker="outline")
            codes = replace(codes, free_rows=free_rows)
            return cls._around(lm, codes, adaptor, predictor, layout, saved_tokenizer, trust_code)

    @classmethod
    def _around(
        cls,
        lm: Backbone,
        codes: Codebooks,
        adaptor: Spec,
        predictor: Spec | None,
        layout: Spec,
        saved_tokenizer: TextTokenizer | None,
        trust_code: bool,
    ) -> Self:
        tokenizer = saved_tokenizer or lm.tokenizer()
        if tokenizer.size > lm.text_size:
            raise ConfigError(
                f"The tokenizer has {tokenizer.size} ids, but the backbone has only "
                f"{lm.text_size} text rows. Enlarge the backbone's vocabulary."
            )
        arrangement = build(
            Layout,
            layout,
            trust_code=trust_code,
            tokenizer=tokenizer,
            text_size=lm.text_size,
            num_codebooks=codes.count,
            codebook_size=codes.size,
        )
        if arrangement.keeps_time and not lm.takes_any_positions:
            raise ConfigError(
                f"The layout {type(arrangement).__name__} sets its own positions, which this "
                "backbone cannot take. Use `characters`, a Llama or a Qwen, or the layout `script`."
            )
        if arrangement.table_size != codes.size or not arrangement.ties_to_codec:
            codes = replace(codes, size=arrangement.table_size, vectors=None)
        codes = replace(codes, embedding=CodeEmbedding(codes, lm.width))
        depth = None
        if codes.count > 1:
            depth = build(
                Predictor,
                predictor or "depth",
                trust_code=trust_code,
                backbone_width=lm.width,
                codebooks=codes,
            )
        frame_adaptor = build(Adaptor, adaptor, trust_code=trust_code, width=lm.width)
        return cls(lm, arrangement, frame_adaptor, depth, codes)

    @property
    def dtype(self) -> torch.dtype:
        return self.input_rows.markers.weight.dtype

    @property
    def device(self) -> torch.device:
        return self.input_scale.device

    def components(self) -> dict[str, Any]:
        """The JSON arguments with which `assemble` rebuilds this model."""
        return {
            "backbone": self.backbone.spec(),
            "adaptor": self.adaptor.spec(),
            "predictor": None if self.predictor is None else self.predictor.spec(),
            "layout": self.layout.spec(),
            "free_rows": self.free_rows,
        }

    def parts(self) -> dict[str, list[nn.Parameter]]:
        """The parameters by the names that a stage's `train` uses, each under its first."""
        parts: dict[str, list[nn.Parameter]] = {}
        seen: set[nn.Parameter] = set()
        for name in PARTS:
            if (module := getattr(self, name)) is not None:
                parts[name] = [p for p in module.parameters() if p not in seen]
                seen.update(parts[name])
        return parts

    def blocks(self) -> list[nn.Module]:
        """The repeated layers of the backbone and the predictor."""
        return self.backbone.blocks() + (self.predictor.blocks() if self.predictor else [])

    def forward(self, batch: Batch, attend: Attention | None = None) -> Tensor:
        """The backbone's state at each position: [1, length, width].

        `attend` stands in for attention within the batch's own segments. The batch may then be
        a mere stretch of a row, so its positions must have been through the layout's `clock`.
        """
        x = self.embed(batch.tokens, batch.codes)
        x = torch.where(batch.dropped[..., None], self.input_scale * self.input_rows.dropped, x)
        if attend is not None:
            return self.backbone.run(x, batch.positions, attend)
        return self.backbone(x, self.layout.clock(batch.tokens, batch.positions), batch.segments)

    def step(self, x: Tensor, tokens: Tensor, view: CacheView) -> Tensor:
        """The states of `tokens` [batch, length], embedded as `x`, after what `view` holds."""
        if not self.layout.keeps_time:
            return self.backbone.step(x, view)
        history = view.extend("tokens", tokens[:, None, :, None])[:, 0, :, 0]
        counted = torch.arange(view.span, device=x.device).expand_as(history)
        clock = self.layout.clock(history, counted).gather(1, view.positions.expand_as(tokens))
        return self.backbone.run(x, clock, view)

    def embed(self, tokens: Tensor, codes: Tensor) -> Tensor:
        """Embed any positions, given as `tokens` [...] and `codes` [..., codebooks]."""
        is_text, is_audio = tokens < self.layout.text_size, tokens >= self.layout.first_code
        is_marker = ~is_text & ~is_audio
        x = self.backbone.embed(tokens * is_text)
        markers = self.input_rows.markers(tokens[is_marker] - self.layout.text_size)
        x = x.index_put((is_marker,), (self.input_scale * markers).to(x.dtype))
        return x.index_put((is_audio,), self.embed_frames(codes[is_audio]).to(x.dtype))

    def embed_frames(self, codes: Tensor) -> Tensor:
        """The input at audio positions: [frames, codebooks] to [frames, width]."""
        x = self.adaptor(self.embeddings.summed(codes).to(self.dtype))
        if self.input_rows.c0 is not None:
            x = x + self.input_rows.c0(codes[:, :1])[:, 0]
        return self.input_scale * x

    @torch.no_grad()
    def _match_backbone(self) -> None:
        sample = torch.linspace(0, self.layout.tokenizer.size - 1, 4096).long()
        self.input_scale.fill_(self.backbone.embed(sample).square().mean().sqrt())
        if self.backbone.has_text_head:
            self.output_rows.start_at_mean(self.backbone)
