"""From a checkpoint in transformers' format to a model folder."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoTokenizer, CsmForConditionalGeneration
from transformers.utils import cached_file

from stepaudio.backbones.llama import transformer_of
from stepaudio.codecs import Codec
from stepaudio.codecs.mimi import Mimi
from stepaudio.errors import ConfigError
from stepaudio.files import require_vacant
from stepaudio.hub import from_hub, licence_of, load_pretrained, loading
from stepaudio.layers import Sampling
from stepaudio.model import Model, Profile, save_model
from stepaudio.tokenizer import TextTokenizer

LLAMA_FIELDS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "head_dim", "hidden_act", "max_position_embeddings", "rms_norm_eps"),
    *("rope_parameters", "attention_bias", "mlp_bias"),
)
SPEAKERS = [str(number) for number in range(10)]


def import_csm(checkpoint: str | Path, out: str | Path, tokenizer: str | None = None) -> None:
    """Write the model folder `out`. `tokenizer` is for a checkpoint that has none of its own."""
    checkpoint, out = str(checkpoint), Path(out)
    require_vacant(out, "Choose another --out.")
    with loading(f"the checkpoint {checkpoint!r}"):
        config = from_hub(AutoConfig.from_pretrained, checkpoint)
    _require_supported(config)
    text = _tokenizer(tokenizer or checkpoint)
    theirs = load_csm(checkpoint)
    codec = _codec(theirs)
    model = Model.assemble(codec, **_components(theirs), saved_tokenizer=text)
    _take_weights(model, theirs)
    sampling = theirs.generation_config
    model.profile = Profile(
        ["cloning", "speech"],
        SPEAKERS,
        sampling=Sampling(sampling.temperature or 0.9, sampling.top_k or 50, sampling.top_p or 1.0),
    )
    model.backbone.licence = licence_of(checkpoint, None)
    save_model(model, codec, out)


def load_csm(checkpoint: str, dtype: str | torch.dtype = "auto") -> Any:
    what = f"the checkpoint {checkpoint!r}"
    return load_pretrained(
        CsmForConditionalGeneration, checkpoint, what, dtype=dtype, use_safetensors=True
    )


def _require_supported(config: Any) -> None:
    if config.model_type != "csm":
        raise ConfigError(f"This is a {config.model_type} model. Give CSM in transformers' format.")
    depth = config.depth_decoder_config
    if depth.hidden_act != "silu" or depth.attention_bias or depth.mlp_bias:
        raise ConfigError(
            "Only depth decoders with SiLU and no biases, as Sesame's, are supported."
        )
    if depth.rope_parameters["rope_type"] not in ("default", "linear", "llama3"):
        raise ConfigError("Only depth decoders with fixed rotary frequencies are supported.")
    if config.vocab_size < config.codec_config.codebook_size:
        raise ConfigError("The checkpoint's tables are smaller than its codec's. Check its config.")


def _tokenizer(source: str) -> TextTokenizer:
    with loading(f"the tokenizer of {source!r}, which --tokenizer can name"):
        # With no files, transformers would make an empty tokenizer.
        cached_file(source, "tokenizer.json")
        theirs = from_hub(AutoTokenizer.from_pretrained, source)
    if None in (theirs.bos_token_id, theirs.eos_token_id):
        raise ConfigError(f"The tokenizer of {source} has no start or end token. Give --tokenizer.")
    return TextTokenizer(theirs.backend_tokenizer, theirs.eos_token_id, theirs.bos_token_id)


def _codec(theirs: Any) -> Codec:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        theirs.codec_model.save_pretrained(folder)
        return Mimi(folder, num_codebooks=theirs.config.num_codebooks)


def _components(theirs: Any) -> dict[str, Any]:
    config = theirs.config
    backbone, depth = (
        json.loads(json.dumps({name: getattr(part, name) for name in LLAMA_FIELDS}))
        for part in (config, config.depth_decoder_config)
    )
    # Tied, the head that CSM lacks takes no room.
    backbone |= {
        "model_type": "llama",
        "vocab_size": config.text_vocab_size,
        "tie_word_embeddings": True,
    }
    tables = (
        theirs.backbone_model.embed_tokens.embed_audio_tokens,
        theirs.depth_decoder.model.embed_tokens,
    )
    return {
        "backbone": {"name": "csm", "architecture": backbone},
        "adaptor": "identity",
        "predictor": {
            "name": "csm",
            "architecture": depth,
            "tied": torch.equal(*(t.weight for t in tables)),
        },
        "layout": {
            "name": "csm",
            "table_size": config.vocab_size,
            "end_code": config.codebook_eos_token_id,
        },
        "free_rows": True,
    }


@torch.no_grad()
def _take_weights(model: Any, theirs: Any) -> None:
    """Point our parameters at their tensors, so that nothing large is held twice."""
    lm, depth, predictor = model.backbone.lm.model, theirs.depth_decoder, model.predictor
    pairs: list[tuple[nn.Parameter, Tensor]] = [
        (lm.embed_tokens.weight, theirs.embed_text_tokens.weight),
        (predictor.embedding.rows, depth.model.embed_tokens.weight),
        (model.embeddings.rows, theirs.backbone_model.embed_tokens.embed_audio_tokens.weight),
        (model.output_rows.c0.rows, theirs.lm_head.weight[None]),
        (predictor.projection.weight, depth.model.inputs_embeds_projector.weight),
        (predictor.head.rows, depth.codebooks_head.weight.mT.contiguous()),
    ]
    for ours, source in (
        (lm.layers, theirs.backbone_model.layers),
        (lm.norm, theirs.backbone_model.norm),
        (predictor.transformer, transformer_of(depth.model)),
    ):
        pairs += [(p, source.get_parameter(name)) for name, p in ours.named_parameters()]
    for parameter, weight in pairs:
        parameter.data = weight.data
    for parameter in model.output_rows.common.parameters():
        parameter.zero_()
    # What fine-tuning shows in place of a hidden frame: the mean one.
    rows = model.embeddings.rows
    model.input_rows.dropped.copy_(rows.mean(0) * theirs.config.num_codebooks)
