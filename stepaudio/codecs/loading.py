"""From what a user typed to a codec."""

# mypy: disable-error-code="type-abstract"

from pathlib import Path

from stepaudio.codecs.base import FORMAT_VERSION, INFO_FILE, Codec
from stepaudio.errors import CodecMismatchError, StorageError
from stepaudio.files import read_json
from stepaudio.hub import STARTER, means_starter
from stepaudio.registry import Spec, build, installed, resolve


def load_codec(source: str | Path, *, trust_code: bool = False) -> Codec:
    """Load a codec by short name, class path, codec folder, or folder that holds `codec/`.

    `NAME:WEIGHTS`, as in `dac:24khz`, gives a codec its option `pretrained`.
    `trust_code` lets a folder name a class whose module is not imported yet.
    """
    found = _find(source)
    return _load_folder(found, trust_code) if isinstance(found, Path) else build(Codec, found)


def require_codec(source: str | Path) -> None:
    """Refuse what names no codec, without loading its weights."""
    if isinstance(found := _find(source), Path):
        read_json(found / INFO_FILE, "codec", FORMAT_VERSION)
    elif isinstance(found, str) and found not in installed(Codec.kind):
        resolve(Codec, found)


def _find(source: str | Path) -> Spec | Path:
    folder = STARTER if means_starter(source) else Path(source).expanduser()
    # A folder that happens to be called `mimi` must not change what the name means.
    if isinstance(source, str) and source in installed(Codec.kind):
        return source
    name, _, weights = str(source).partition(":")
    if weights and name in installed(Codec.kind) and not folder.exists():
        return {"name": name, "pretrained": weights}
    if not folder.exists() and all(part.isidentifier() for part in str(source).split(".")):
        return str(source)
    return folder / "codec" if (folder / "codec").is_dir() else folder


def _load_folder(folder: Path, trust_code: bool) -> Codec:
    match read_json(folder / INFO_FILE, "codec", FORMAT_VERSION):
        case {"spec": {"name": str(name)} as spec, "fingerprint": str(fingerprint)}:
            codec = resolve(Codec, name, trust_code=trust_code).restore(spec, folder)
        case _:
            raise StorageError(
                f"{folder / INFO_FILE} lacks its spec or fingerprint. Restore it from a copy."
            )
    if codec.fingerprint != fingerprint:
        raise CodecMismatchError(
            f"The codec in {folder} was saved with fingerprint {fingerprint}, but loads with "
            f"{codec.fingerprint}, so its codes would mean other sounds. Restore the folder "
            "from a copy, or install the version of the codec that wrote it."
        )
    return codec
