"""Finding, reading and writing Mimi's weights, in transformers' format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import hf_hub_download
from transformers import MimiModel
from transformers.utils import logging

from stepaudio.errors import ConfigError, StorageError
from stepaudio.files import atomic
from stepaudio.hub import load_pretrained, loading

# The layers in this package implement the published design, at any width and depth.
PUBLISHED_DESIGN = {
    "audio_channels": 1,
    "hidden_act": "gelu",
    "num_residual_layers": 1,
    "num_semantic_quantizers": 1,
    "pad_mode": "constant",
    "trim_right_ratio": 1.0,
    "use_causal_conv": True,
    "use_conv_shortcut": False,
}


class Half(NamedTuple):
    """transformers' modules for the encoder or for the decoder."""

    convolutions: Any
    transformer: Any
    resampler: Any


def encoder_of(model: Any) -> Half:
    # Newer releases of transformers group each half in a model of its own.
    if hasattr(half := model.encoder, "encoder_seanet"):
        return Half(half.encoder_seanet, half.encoder_transformer, half.downsample)
    return Half(model.encoder, model.encoder_transformer, model.downsample)


def decoder_of(model: Any) -> Half:
    if hasattr(half := model.decoder, "decoder_seanet"):
        return Half(half.decoder_seanet, half.decoder_transformer, half.upsample)
    return Half(model.decoder, model.decoder_transformer, model.upsample)


def download(name: str, revision: str | None) -> Path:
    """Return the cache's folder for a hub model. Its name is the commit hash."""
    with loading(f"Mimi from {name!r}, which is no folder"):
        folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
        hf_hub_download(name, "model.safetensors", revision=folder.name)
    return folder


def read(folder: Path) -> Any:
    """Load a frozen float32 `MimiModel`. A weight that the folder lacks is an error."""
    what = f"Mimi's weights in {folder}, which are missing or damaged"
    if not (folder / "config.json").is_file():
        raise StorageError(f"Cannot load {what}: there is no config.json. Restore the folder.")
    with _quiet():
        model = load_pretrained(MimiModel, folder, what, dtype=torch.float32, use_safetensors=True)
    for option, published in PUBLISHED_DESIGN.items():
        if (found := getattr(model.config, option)) != published:
            raise ConfigError(f"The Mimi in {folder} has {option}={found}. Only {published} works.")
    return model.requires_grad_(False)


def write(model: Any, folder: Path) -> None:
    with atomic(folder) as draft, _quiet():
        model.save_pretrained(draft)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
