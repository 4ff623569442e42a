"""Refusing results that share memory with other tensors, since workgroups run in no fixed order."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.command.command import Command, label
from tileroller.command.tensor import Strided
from tileroller.errors import Error

_EFFORT = 10_000


class OverlapCheck:
    """A result may be the very memory of an input that is read only at the same place, such as `c` in `a @ b + c`."""

    def __init__(self, command: Command, tensors: Mapping[str, Strided]) -> None:
        self._command, self._tensors = command, tensors
        results = [output.access.tensor for output in command.outputs]
        for name in results:
            if _overlaps_itself(tensors[name]):
                raise Error("out= overlaps itself, as a broadcast view does; pass an array whose elements are apart")
        used = dict.fromkeys(access.tensor for access in command.accesses)
        self._pairs = [(a, *tensors[a].extent(), b, *tensors[b].extent()) for a in results for b in used if a != b]

    def __call__(self, addresses: Mapping[str, int]) -> None:
        for a, a_first, a_end, b, b_first, b_end in self._pairs:
            if a_first - b_end < addresses[b] - addresses[a] < a_end - b_first:
                result, other = (self._tensors[name]._replace(address=addresses[name]) for name in (a, b))
                if not self._is_in_place(a, result, b, other) and _may_overlap(result, other):
                    raise Error(f"out= overlaps {label(b)}; give the result memory of its own")

    def _is_in_place(self, a: str, result: Strided, b: str, other: Strided) -> bool:
        def steps(tensor: Strided, axes: tuple[str | None, ...]) -> dict[str | None, int]:
            return {
                axis: stride for axis, stride, size in zip(axes, tensor.strides, tensor.shape, strict=True) if size > 1
            }

        loads = [load.access for load in self._command.loads if load.access.tensor == b]
        written, *_ = (access for access in self._command.accesses if access.tensor == a)
        same = (result.address, result.dtype.bits, result.indexing) == (other.address, other.dtype.bits, other.indexing)
        only_loaded = len(loads) == sum(access.tensor == b for access in self._command.accesses)
        return same and only_loaded and all(steps(other, load.axes) == steps(result, written.axes) for load in loads)


def _overlaps_itself(tensor: Strided) -> bool:
    reach = tensor.dtype.bits
    for stride, size in sorted((abs(s), n) for s, n in zip(tensor.strides, tensor.shape, strict=True) if n > 1):
        if stride < reach:
            return 0 not in tensor.shape
        reach += stride * (size - 1)
    return False


def _may_overlap(a: Strided, b: Strided) -> bool:
    """Views of one buffer may interleave without touching. NumPy can tell from addresses alone."""

    def stand_in(tensor: Strided) -> NDArray[Any]:
        shape, strides = list(tensor.shape), [stride // 8 for stride in tensor.strides]
        if tensor.strides[-1:] == (tensor.dtype.bits,) and tensor.dtype.bits < 8:  # packed: take the row's bytes
            shape[-1], strides[-1] = shape[-1] * tensor.dtype.bits // 8, 1
        layout = {"shape": tuple(shape), "strides": tuple(strides), "typestr": f"|V{tensor.dtype.numpy.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (tensor.address, True)}))

    return bool(np.may_share_memory(stand_in(a), stand_in(b), max_work=_EFFORT))  # type: ignore[arg-type]
