"""Any causal language model of the transformers library."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.initialization import no_init_weights

from stepaudio.backbones.base import Backbone
from stepaudio.backbones.llama import LlamaDecoder, use_lean_norms
from stepaudio.errors import ConfigError
from stepaudio.hub import architecture_of, from_hub, licence_of, load_pretrained, loading
from stepaudio.layers import Attention, PackedAttention
from stepaudio.layers.attention import Scoring, Unpacker
from stepaudio.tokenizer import TextTokenizer


# Packed shapes change with every batch, so compiled blocks leave attention out.
@torch.compiler.disable
def _route_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    *,
    attend: Attention,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    scoring = Scoring(scaling, sliding_window, softcap)
    # Under autocast, rotary embeddings leave queries and keys in float32.
    mixed = attend(module.layer_idx, query.to(value.dtype), key.to(value.dtype), value, scoring)
    return mixed.transpose(1, 2).contiguous(), None


AttentionInterface.register("stepaudio", _route_attention)


class TransformersBackbone(Backbone):
    """A transformers causal LM, in float32 and with its tensors as they are.

    Args:
        pretrained: A hub name or folder to take weights and tokenizer from.
        architecture: Instead, a transformers config with its `model_type`, for random weights.
        revision: The hub revision of `pretrained`.
    """

    def __init__(
        self,
        pretrained: str | None = None,
        architecture: dict[str, Any] | None = None,
        revision: str | None = None,
    ) -> None:
        super().__init__()
        self._source = (pretrained, revision)
        self.lm: Any
        if pretrained is not None and architecture is None:
            self.lm = load_pretrained(
                AutoModelForCausalLM,
                pretrained,
                f"the language model {pretrained!r}",
                revision=revision,
                dtype=torch.float32,
                use_safetensors=True,
            )
            self.licence = licence_of(pretrained, revision)
            # Models get shared, so they keep no path of this machine.
            self.origin = None if Path(pretrained).is_dir() else pretrained
        elif pretrained is None and architecture is not None:
            with loading("the backbone's `architecture`"):
                config = AutoConfig.for_model(**architecture)
                self.lm = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        else:
            raise ConfigError(
                "Give the backbone one of `pretrained` and `architecture`. To replace a recipe's "
                "architecture, write --model.backbone '{name: transformers, pretrained: NAME}'."
            )
        self._text_config = self.lm.config.get_text_config()
        self.text_size, self.width = self.lm.get_output_embeddings().weight.shape
        limit = getattr(self._text_config, "max_position_embeddings", None)
        self.max_positions = limit if limit and limit > 0 else self.max_positions
        self._adopt(check=pretrained is not None)
        self.train()

    def config(self) -> dict[str, Any]:
        return {"architecture": architecture_of(self.lm)}

    @classmethod
    def blank(cls, **options: Any) -> "TransformersBackbone":
        with no_init_weights():
            backbone = cls(**options)
        backbone.lm.tie_weights()
        return backbone

    @classmethod
    def outline(cls, **options: Any) -> "TransformersBackbone":
        source = options.pop("pretrained", None), options.pop("revision", None)
        if source[0] is not None:
            with loading(f"the language model {source[0]!r}"):
                config = from_hub(AutoConfig.from_pretrained, source[0], revision=source[1])
            options["architecture"] = config.to_dict()
        backbone = cls.blank(**options)
        backbone._source = source
        return backbone

    def tokenizer(self) -> TextTokenizer:
        pretrained, revision = self._source
        if pretrained is None:
            return super().tokenizer()
        with loading(f"the tokenizer of {pretrained!r}"):
            theirs = from_hub(AutoTokenizer.from_pretrained, pretrained, revision=revision)
        opens = theirs("a").input_ids[0] == theirs.bos_token_id
        start = theirs.bos_token_id if opens else None
        return TextTokenizer(theirs.backend_tokenizer, theirs.eos_token_id, start)

    def embed(self, ids: Tensor) -> Tensor:
        return self.lm.get_input_embeddings()(ids)

    def forward(self, x: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        if self.takes_attention:
            return self.run(x, positions, PackedAttention(segments))
        unpacker = Unpacker(segments)
        return unpacker.pack([self._run(part) for part in unpacker.unpack(x)])

    def run(self, x: Tensor, positions: Tensor, attend: Attention) -> Tensor:
        return self._run(x, position_ids=positions, attend=attend)

    def text_logits(self, states: Tensor) -> Tensor:
        config = self._text_config
        logits = self.lm.get_output_embeddings()(states)
        if scale := getattr(config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(config, "final_logit_softcapping", None):
            logits = (logits / cap).tanh() * cap
        return logits

    def text_weight(self) -> Tensor | None:
        head = self.lm.get_output_embeddings()
        changes = ("logit_scale", "logits_scaling", "final_logit_softcapping")
        is_plain = (
            type(head) is nn.Linear
            and head.bias is None
            and not any(getattr(self._text_config, change, None) for change in changes)
            and type(self).text_logits is TransformersBackbone.text_logits
        )
        return head.weight if is_plain else None

    def for_decoding(self) -> nn.Module:
        return (
            LlamaDecoder(self.lm, self.has_text_head) if LlamaDecoder.fits(self.lm.config) else self
        )

    def _run(self, x: Tensor, **inputs: Any) -> Tensor:
        return self.lm.base_model(inputs_embeds=x, use_cache=False, **inputs).last_hidden_state

    @torch.no_grad()
    def _adopt(self, check: bool) -> None:
        """Take over attention where nothing else mixes positions; `check` that logits agree."""
        self.eval()
        ids = torch.arange(8)[None]
        expected = self.lm(ids, use_cache=False).logits if check else None
        kinds = set(getattr(self._text_config, "layer_types", None) or ())
        self.takes_attention = (
            self.lm._supports_attention_backend
            and not any(isinstance(module, nn.Conv1d) for module in self.lm.modules())
            and kinds <= {"full_attention", "sliding_attention"}
            and not any("sinks" in name for name, _ in self.lm.named_parameters())
        )
        if self.takes_attention:
            self.lm.set_attn_implementation("stepaudio")
        if LlamaDecoder.fits(self.lm.config):
            use_lean_norms(self.lm)
            self.takes_any_positions = self.takes_attention
        if expected is not None:
            logits = self.text_logits(self(self.embed(ids), ids, torch.zeros_like(ids)))
            if not torch.allclose(logits, expected, rtol=1e-3, atol=1e-2):
                raise ConfigError(
                    f"{type(self.lm).__name__} changes its logits in a way that stepaudio does not "
                    "know. Subclass TransformersBackbone, and override `text_logits`."
                )
