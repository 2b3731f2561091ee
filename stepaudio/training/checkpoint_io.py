"""Checkpoints that are always whole, and that load at any world size."""

import shutil
import uuid
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import CheckpointIO
from lightning_utilities import apply_to_collection
from torch import distributed
from torch.distributed import checkpoint as shards
from torch.distributed import tensor as dtensor
from torch.distributed.device_mesh import DeviceMesh

from stepaudio.errors import StorageError
from stepaudio.files import atomic, remove_drafts
from stepaudio.hub import loading

SHARD = "shard:"


class SafeCheckpointIO(CheckpointIO):
    """Writes atomically, with no second copy in memory, and reads nothing but tensors and data.

    With a `mesh`, every rank writes its shards as safetensors into a new folder beside the
    checkpoint's file. That file is replaced last, so it never names a half-written folder.
    """

    def __init__(self, mesh: DeviceMesh | None = None) -> None:
        self._mesh = mesh

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        path = Path(path)
        if self._mesh is not None:
            checkpoint = _write_shards(checkpoint, path)
            if distributed.get_rank():
                return
        # Through a Python file, a full disk is an OSError.
        with atomic(path) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)
        _tidy(path, checkpoint.get("shards", {}).get("folder"))

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        with loading(f"the checkpoint {path}"):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            if "shards" in checkpoint:
                checkpoint = self._read_shards(checkpoint, Path(path))
        return checkpoint

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)
        _tidy(Path(path), None)

    def _read_shards(self, checkpoint: dict[str, Any], path: Path) -> dict[str, Any]:
        index = checkpoint.pop("shards")
        folder = path.with_name(index["folder"])
        if (found := len(list(folder.glob("*.safetensors")))) != index["files"]:
            raise StorageError(
                f"The checkpoint {path} needs {index['files']} shards in {folder}, but there are "
                f"{found}. Keep that folder beside it, whole."
            )
        tensors = {name: self._room_for(shape) for name, shape in index["shapes"].items()}
        reader = shards.HuggingFaceStorageReader(str(folder))
        shards.load(tensors, storage_reader=reader, no_dist=self._mesh is None)
        return apply_to_collection(checkpoint, str, lambda text: tensors.get(text, text))

    def _room_for(self, shape: list[int]) -> torch.Tensor:
        if self._mesh is None:
            return torch.empty(shape)
        return dtensor.empty(shape, device_mesh=self._mesh, placements=[dtensor.Shard(0)])


def _write_shards(checkpoint: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the checkpoint with a name in place of each sharded tensor."""
    names: dict[torch.Tensor, str] = {}

    def set_aside(tensor: dtensor.DTensor) -> str:
        return names.setdefault(tensor, f"{SHARD}{len(names)}")

    checkpoint = apply_to_collection(checkpoint, dtensor.DTensor, set_aside)
    tensors = {name: tensor.detach() for tensor, name in names.items()}
    agreed = [f"{path.name}-shards-{uuid.uuid4().hex[:8]}"]
    distributed.broadcast_object_list(agreed)
    folder = path.with_name(agreed[0])
    writer = shards.HuggingFaceStorageWriter(str(folder), save_distributed=True)
    try:
        shards.save(tensors, storage_writer=writer)
    except shards.CheckpointException as error:
        shutil.rmtree(folder, ignore_errors=True)
        cause, _ = next(iter(error.failures.values()))
        raise StorageError(f"Cannot write {folder} ({cause}). Check the free space.") from error
    index = {
        "folder": folder.name,
        "files": len(list(folder.glob("*.safetensors"))),
        "shapes": {name: list(tensor.shape) for name, tensor in tensors.items()},
    }
    return checkpoint | {"shards": index}


def _tidy(path: Path, current: str | None) -> None:
    remove_drafts(path)
    for folder in path.parent.glob(f"{path.name}-shards-*"):
        if folder.name != current:
            shutil.rmtree(folder)
