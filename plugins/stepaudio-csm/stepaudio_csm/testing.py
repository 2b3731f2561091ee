"""Random checkpoints, as transformers writes them, for where the real weights are out of reach."""

from pathlib import Path
from typing import Any

import torch
import transformers

from stepaudio.tokenizer import TextTokenizer

SPECIAL = {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}
AUDIO_TOKENS = ["<|AUDIO|>", "<|audio_eos|>"]
TEMPLATE = (
    "{% for turn in messages %}{{ bos_token }}[{{ turn.role }}]{{ turn.content[0].text }}"
    "{{ eos_token }}{{ '<|AUDIO|><|audio_eos|>' if turn.content | length > 1 }}{% endfor %}"
)


@torch.no_grad()
def write_random_checkpoint(folder: Path, mimi: Any, **shape: Any) -> None:
    """`mimi` is a `MimiModel`. With no `shape`, the model has CSM-1B's."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=TextTokenizer.of_bytes().backend
    )
    tokenizer.add_special_tokens(SPECIAL | {"pad_token": SPECIAL["eos_token"]})
    tokenizer.add_tokens(AUDIO_TOKENS, special_tokens=True)
    audio, audio_end = tokenizer.convert_tokens_to_ids(AUDIO_TOKENS)  # type: ignore[misc]
    ids: dict[str, Any] = {
        "audio_token_id": audio,
        "audio_eos_token_id": audio_end,
        "pad_token_id": audio,
    }
    config = transformers.CsmConfig(
        **shape | ids, bos_token_id=tokenizer.bos_token_id, codec_config=mimi.config.to_dict()
    )
    torch.manual_seed(0)
    model = transformers.CsmForConditionalGeneration(config)
    model.codec_model.load_state_dict(mimi.state_dict())
    for name, parameter in model.named_parameters():
        if "norm" in name and not name.startswith("codec_model"):
            parameter.uniform_(0.5, 1.5)
    if config.tie_codebooks_embeddings:
        # transformers 5.17 leaves them apart.
        table = model.backbone_model.embed_tokens.embed_audio_tokens
        model.depth_decoder.model.embed_tokens.load_state_dict(table.state_dict())
    model.save_pretrained(folder)
    features = transformers.EncodecFeatureExtractor(sampling_rate=mimi.config.sampling_rate)
    transformers.CsmProcessor(features, tokenizer, TEMPLATE).save_pretrained(folder)
