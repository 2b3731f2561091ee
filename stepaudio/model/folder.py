"""The model folder: JSON, safetensors, the text tokenizer, the codec and a model card."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id
from tokenizers import Tokenizer

from stepaudio.codecs import Codec, load_codec
from stepaudio.errors import CodecMismatchError, StorageError
from stepaudio.files import atomic, read_json, require_vacant, write_json
from stepaudio.hub import STARTER, from_hub, loading, means_starter
from stepaudio.layers import Codebooks, Sampling
from stepaudio.model.card import model_card
from stepaudio.model.network import Model
from stepaudio.model.profile import Profile
from stepaudio.model.weights import load_weights
from stepaudio.tokenizer import TextTokenizer

FORMAT_VERSION = 3
CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"


def save_model(model: Model, codec: Codec, folder: str | Path, *, replace: bool = False) -> None:
    """Write a folder that loads anywhere. It appears whole or not at all."""
    folder = Path(folder)
    if not replace:
        require_vacant(folder, "Choose another folder.")
    tokenizer = model.layout.tokenizer
    config = {
        "components": model.components(),
        "codec_fingerprint": codec.fingerprint,
        "backbone_licence": model.backbone.licence,
        "backbone_origin": model.backbone.origin,
        "tokenizer": {"end": tokenizer.end, "start": tokenizer.start},
        "profile": asdict(model.profile),
    }
    with atomic(folder) as draft:
        draft.mkdir()
        write_json(draft / CONFIG, config, FORMAT_VERSION)
        safetensors.torch.save_model(model, str(draft / WEIGHTS))
        (draft / TOKENIZER).write_text(tokenizer.backend.to_str(), "utf-8")
        codec.save(draft / "codec")
        (draft / "README.md").write_text(model_card(model, codec), "utf-8")


def load_model(
    source: str | Path, *, trust_code: bool = False, narrow: bool = False
) -> tuple[Model, Codec]:
    """Load a model folder or hub repository: the network in float32 on the CPU, and its codec.

    With `narrow`, the large matrices are bfloat16, for a caller that will not train them.
    """
    folder = find_model(source)
    config, tokenizer = _read_description(folder)
    codec = load_codec(folder, trust_code=trust_code)
    if codec.fingerprint != config["codec_fingerprint"]:
        raise CodecMismatchError(
            f"{folder} was trained with the codec {config['codec_fingerprint']}, but holds "
            f"{codec.fingerprint}. Restore its `codec` folder."
        )
    model = Model.assemble(
        codec, **config["components"], saved_tokenizer=tokenizer, trust_code=trust_code
    )
    with loading(f"the weights in {folder}"):
        load_weights(model, folder / WEIGHTS, narrow)
    model.profile = _profile_in(config)
    model.backbone.licence = config["backbone_licence"]
    model.backbone.origin = config.get("backbone_origin")
    return model, codec


def outline_model(source: str | Path, codes: Codebooks, *, trust_code: bool = False) -> Model:
    """The shapes of a folder's model. No weights are read."""
    config, tokenizer = _read_description(find_model(source))
    model = Model.outline(
        codes, **config["components"], saved_tokenizer=tokenizer, trust_code=trust_code
    )
    model.profile = _profile_in(config)
    return model


def require_model(source: str | Path) -> None:
    """Refuse what is no model folder, without reading weights."""
    _read_description(find_model(source))


def _profile_in(config: dict[str, Any]) -> Profile:
    return Profile(**config["profile"] | {"sampling": Sampling(**config["profile"]["sampling"])})


def _read_description(folder: Path) -> tuple[dict[str, Any], TextTokenizer]:
    config = read_json(folder / CONFIG, "model folder", FORMAT_VERSION)
    if "components" not in config:
        raise StorageError(f"{folder} is not a model folder. Give the `model` folder of a run.")
    with loading(f"the tokenizer in {folder}"):
        backend = Tokenizer.from_file(str(folder / TOKENIZER))
    return config, TextTokenizer(backend, **config["tokenizer"])


def find_model(source: str | Path) -> Path:
    """The bundled `starter`, the folder at `source`, or a download from the hub."""
    if means_starter(source):
        return STARTER
    path = Path(source)
    # A mistyped `run/model` must not load whatever a stranger has put on the hub under that name.
    is_local = len(path.parts) != 2 or path.name == "model" or path.parent.exists()
    if isinstance(source, Path) or is_local:
        return path
    try:
        validate_repo_id(source)
    except HFValidationError:
        return path
    with loading(f"{source!r}, which is no folder here, from the hub"):
        return Path(from_hub(snapshot_download, source))
