"""Loading what others published, with their many kinds of failure as one clear line."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import ModelCard, constants, get_session, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from stepaudio.errors import StepAudioError, StorageError

T = TypeVar("T")

STARTER = Path(__file__).with_name("starter")


def means_starter(source: str | Path) -> bool:
    """Whether this names the bundled model. A model or codec folder of that name comes first."""
    return source == STARTER.name and not any(
        Path(source, file).exists() for file in ("config.json", "codec.json")
    )


@contextmanager
def loading(what: str) -> Iterator[None]:
    try:
        yield
    except StepAudioError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise StorageError(
            f"Cannot load {what}: {cause} Check the name, the files and the network."
        ) from error


def from_hub(load: Callable[..., T], source: str | Path, *arguments: Any, **options: Any) -> T:
    """Call a hub library's loader, on its cache alone if the hub cannot be reached.

    Left to itself, it would retry for half a minute on each file that a model need not have.
    """
    before = constants.HF_HUB_OFFLINE
    # `local_files_only` would not do: transformers looks for a peft adapter without it.
    constants.HF_HUB_OFFLINE = before or not (Path(source).is_dir() or _hub_answers())
    try:
        return load(source, *arguments, **options)
    finally:
        constants.HF_HUB_OFFLINE = before


def _hub_answers() -> bool:
    try:
        get_session().head(constants.ENDPOINT, timeout=10)
    except Exception:
        return False
    return True


def require_published(source: str, what: str) -> None:
    """Refuse what is neither a folder nor a hub model, without reading weights."""
    if not Path(source).is_dir():
        with loading(f"{what} {source!r}"):
            from_hub(hf_hub_download, source, "config.json")


def load_pretrained(model_class: Any, source: str | Path, what: str, **options: Any) -> Any:
    """A transformers model, with no random weights in place of missing ones."""
    with loading(what):
        model, report = from_hub(
            model_class.from_pretrained, source, output_loading_info=True, **options
        )
    # Only the pretraining of wav2vec 2.0 and its like uses this vector.
    if missing := [key for key in report["missing_keys"] if "masked_spec_embed" not in key]:
        raise StorageError(
            f"Cannot load {what}: it has no {min(missing)} ({len(missing)} tensors are missing). "
            f"Give whole, trained weights of a {type(model).__name__}."
        )
    return model


def architecture_of(model: Any) -> dict[str, Any]:
    """The config of a transformers model, without the path that it came from."""
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return config


def licence_of(source: str, revision: str | None) -> str:
    """The licence that the card of a hub repository or folder states."""
    folder = Path(source)
    name = folder.name if folder.is_dir() else source
    try:
        card = folder / "README.md"
        if not folder.is_dir():
            card = Path(from_hub(hf_hub_download, source, "README.md", revision=revision))
        stated = ModelCard(card.read_text("utf-8"), ignore_metadata_errors=True).data.get("license")
    except (OSError, ValueError, EntryNotFoundError):
        stated = None
    return f"{stated or 'not stated'} ({name})"
