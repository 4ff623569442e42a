"""A folder's JSON and safetensors files. Nothing else in it is opened."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from tileroller.errors import Error

_DENSE_TYPES = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32, "F64": torch.float64}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Error(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise Error(f"{path} holds no JSON object")
    return content


class CheckpointTensors:
    """Each is read when it is asked for, into memory of its own: pages of a mapped file would stay resident."""

    def __init__(self, files: dict[str, Any]) -> None:
        self._files = files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def __getitem__(self, key: str) -> torch.Tensor:
        return self._files[key].get_tensor(key)

    def lazy(self, key: str) -> Any:
        return self._files[key].get_slice(key)

    def is_dense(self, key: str) -> bool:
        return self.dense_type(key) is not None

    def dense_type(self, key: str) -> torch.dtype | None:
        return _DENSE_TYPES.get(self.lazy(key).get_dtype())


@contextmanager
def open_tensors(folder: Path) -> Iterator[CheckpointTensors]:
    from safetensors import SafetensorError, safe_open

    files: dict[str, Any] = {}
    with ExitStack() as stack:
        try:
            for path in _weight_files(folder):
                file = stack.enter_context(safe_open(path, "pt", backend="pread"))
                keys = file.keys()
                if twice := files.keys() & keys:
                    raise Error(f"{min(twice)} is in {path.name}, and also in another of the files in {folder}")
                files |= dict.fromkeys(keys, file)
            yield CheckpointTensors(files)
        except (OSError, SafetensorError) as error:
            raise Error(f"the weights in {folder} cannot be read, as safetensors: {error}") from None


def _weight_files(folder: Path) -> list[Path]:
    """Saving again deletes old shards, but leaves their index, and leaves an old file that was not sharded."""
    index, single = folder / "model.safetensors.index.json", folder / "model.safetensors"
    if not index.exists():
        return [single]
    names = read_json(index).get("weight_map")
    if not isinstance(names, dict):
        raise Error(f"{index} cannot be read: it has no weight_map")
    shards = sorted({folder / Path(str(name)).name for name in names.values()})
    return shards if any(shard.exists() for shard in shards) else [single]
