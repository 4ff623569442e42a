"""A quantised weight in a `state_dict`: its arrays, and a description of them.

The keys are the weight's name with `_data`, `_scales`, `_format` and so on. Version 1 has MX formats only, and is still
what they are written as. Version 2 adds `block`, and the type of each array, so that a lost or rounded one is noticed.
"""

import json
from collections.abc import Mapping
from typing import Any

import torch

from tileroller.errors import Error
from tileroller.library.quantized import ARRAYS, Quantized
from tileroller.numerics import mx

PARTS = (*ARRAYS, "format")
WEIGHT_NAMES = "weight", "gate_up_proj", "down_proj"
_DESCRIPTION_BYTES = {1: 128, 2: 256}  # always, for loaders that fill the tensors of an existing state


def description(q: Quantized) -> torch.Tensor:
    """JSON as bytes, since files such as safetensors hold nothing but tensors."""
    fields: dict[str, Any] = {"version": 1, "format": q.format, "layout": q.layout}
    if q.format not in mx.FORMATS:
        fields |= {"version": 2, "block": q.block, "arrays": _types(q.arrays())}
    text = json.dumps(fields).ljust(_DESCRIPTION_BYTES[fields["version"]])
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def described_weight(key: str) -> str | None:
    """The key that the dense weight would have, if this is the key of a description."""
    weight = key.removesuffix("_format")
    return weight if weight != key and weight.rpartition(".")[2] in WEIGHT_NAMES else None


def stored_weight(
    state: Mapping[str, torch.Tensor], name: str, format: str | None, device: torch.device | None
) -> Quantized:
    """It must have `format`, and is moved to `device`, where those are given."""
    key = f"{name}_format"
    arrays = {part: state[f"{name}_{part}"] for part in ARRAYS if f"{name}_{part}" in state}
    if key not in state:
        raise _incomplete(key)
    fields, types = _read_description(key, state[key], format)
    for part in ARRAYS:
        if part in ("data", "scales", *types) and part not in arrays:
            raise _incomplete(f"{name}_{part}")
        if part in arrays and part not in types:
            raise Error(f"the state has {name}_{part}, which {key} does not list")
        if part in arrays and types[part] not in (None, found := _types(arrays)[part]):
            raise Error(f"{name}_{part} was saved as {types[part]}, and is {found}; load a state with its types kept")
    # A tensor that is mapped from a file can start at any byte.
    arrays = {part: x.to(device, copy=x.data_ptr() % 16 != 0) for part, x in arrays.items()}
    try:
        return Quantized(**arrays, **fields)
    except Error as error:
        raise Error(f"{name}_data cannot be loaded: {error}") from None


def _types(arrays: Mapping[str, torch.Tensor]) -> dict[str, str]:
    return {part: str(array.dtype).removeprefix("torch.") for part, array in arrays.items()}


def _incomplete(key: str) -> Error:
    return Error(f"the state has no {key}; a weight's data, scales and format are loaded together")


def _read_description(
    key: str, described: torch.Tensor, format: str | None
) -> tuple[dict[str, Any], dict[str, str | None]]:
    """The arguments of a Quantized that are no arrays, and the type of each array, if that was recorded."""
    try:
        saved = json.loads(bytes(described.flatten().tolist()))
        if (version := saved["version"]) not in _DESCRIPTION_BYTES:
            raise Error(f"{key} is of version {version}, and this tileroller reads 1 and 2; upgrade it")
        if format and saved["format"] != format:
            raise Error(f"{key} says {saved['format']}, and this layer holds {format}; convert the model to the former")
        fields = {"format": str(saved["format"]), "layout": str(saved["layout"])}
        if version == 1:
            return fields, {"data": None, "scales": None}
        return fields | {"block": saved["block"]}, dict(saved["arrays"])
    except (ValueError, TypeError, KeyError):
        raise Error(
            f"{key} does not describe a weight of version 1 or of version 2; load a state from state_dict, with its "
            "types kept"
        ) from None
