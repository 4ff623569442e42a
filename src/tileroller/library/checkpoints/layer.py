"""A layer's tensors as NumPy arrays, handed out with checks, so that none is misread or overlooked."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import Error
from tileroller.runtime.device import FrameworkArray

Fields = dict[str, Any]  # the arguments of a Quantized
Shape = tuple[int, ...]
FLOATS = "float32", "float16", "bfloat16"
# What says how to round activations and the KV cache. These stay unrounded here, so it has no use.
ACTIVATION_SCALE = re.compile(
    r"(input|output|activation|q|k|v|kv|prob)_(scale|global_scale|zero_point)|input_scale_ub|[kv]_bias"
)


class Layer:
    def __init__(self, tensors: Mapping[str, FrameworkArray], scheme: str, block: object) -> None:
        if not isinstance(tensors, Mapping):
            raise Error(f"tensors is a {type(tensors).__name__}; give a dictionary of one layer's arrays, by name")
        self._tensors, self.scheme, self.block = tensors, scheme, _checked(block)
        self._taken: dict[str, Any] = {}  # the PyTorch device of each, or None for NumPy's

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str, *types: str, shape: Shape | None = None) -> NDArray[Any]:
        if name not in self._tensors:
            found = ", ".join(map(str, self._tensors)) or "nothing"
            raise Error(f"{name} is missing from this {self.scheme} layer, which has {found}")
        array, self._taken[name] = _to_numpy(name, self._tensors[name], types, self.scheme)
        if shape is not None and array.shape != shape:
            raise self.wrong_shape(name, f"needs {shape}")
        return array

    def matrix(self, name: str, *types: str, batched: bool = False) -> NDArray[Any]:
        array = self.take(name, *types)
        if array.ndim < 2 or (array.ndim > 2 and not batched) or not array.size:
            raise self.wrong_shape(name, "needs a matrix")
        return array

    def wrong_shape(self, name: str, wanted: str) -> Error:
        shapes = {each: tuple(self._tensors[each].shape) for each in self._taken}
        others = ", ".join(f"{each} {shape}" for each, shape in shapes.items() if each != name)
        beside = f", beside {others}" if others else ""
        return Error(f"{name} has shape {shapes[name]}{beside}; {self.scheme} {wanted}")

    def finish(self, fields: Fields) -> Fields:
        """With the caller's kind of array."""
        for name in self._tensors:
            if name not in self._taken and name != "bias" and not ACTIVATION_SCALE.fullmatch(str(name)):
                raise Error(f"{name} is no part of a {self.scheme} weight as tileroller reads it, and may change it")
        device, *others = set(self._taken.values())
        if others:
            places = ", ".join(f"{name} on {place or 'NumPy'}" for name, place in self._taken.items())
            raise Error(f"the tensors are in different places: {places}")
        return {name: _from_numpy(x, device) if isinstance(x, np.ndarray) else x for name, x in fields.items()}


def _checked(block: Any) -> tuple[int, int] | None:
    """As rows and columns. -1 is the whole length, as in GPTQ's group size."""
    if block is None:
        return None
    lengths = block if isinstance(block, tuple | list) and len(block) == 2 else (1, block)
    if not all(isinstance(x, int | np.integer) and not isinstance(x, bool) and (x > 0 or x == -1) for x in lengths):
        raise Error(f"block is {block!r}; give a group size, or rows and columns such as (128, 128)")
    return int(lengths[0]), int(lengths[1])


def _to_numpy(name: str, tensor: FrameworkArray, types: tuple[str, ...], scheme: str) -> tuple[NDArray[Any], Any]:
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(tensor, torch.Tensor)
    if not is_torch and not isinstance(tensor, np.ndarray | np.generic):
        raise Error(f"{name} is a {type(tensor).__name__}; give a NumPy array or a PyTorch tensor")
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in types:
        raise Error(f"{name} is an array of {dtype}; {scheme} stores it as {' or '.join(types)}")
    if torch is None or not is_torch:
        return np.asarray(tensor), None
    if tensor.is_meta:
        raise Error(f"{name} is on the meta device, where it has no values")
    from tileroller.runtime.pytorch import TorchCpu

    plain = tensor.view(torch.uint8) if dtype == "float4_e2m1fn_x2" else tensor
    return TorchCpu().to_numpy(plain.detach().cpu()), tensor.device


def _from_numpy(array: NDArray[Any], device: Any) -> FrameworkArray:
    # A tensor that is mapped from a file can start at any byte, and fast copies need 16.
    if not (array.flags.c_contiguous and array.flags.writeable) or array.ctypes.data % 16:
        array = array.copy()
    if device is None:
        return array
    torch = sys.modules["torch"]
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name)).to(device)
