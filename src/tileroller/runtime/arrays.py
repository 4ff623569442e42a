"""Telling what kind of array an argument is."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tileroller.command.tensor import Strided, Tensor
from tileroller.runtime import emulated
from tileroller.runtime.device import Device


class ArrayKind(NamedTuple):
    glance: Callable[[Any], tuple[Hashable, int]]  # quickly: all that picks a kernel and its sizes, and the address
    describe: Callable[[Any], Strided]
    device: Callable[[Any], Device | None]


def _glance_at_numpy(array: Any) -> tuple[Hashable, int]:
    address = array.ctypes.data
    return (array.shape, array.strides, array.dtype, array.flags.writeable, address % 16), address


@cache
def array_kind(cls: type) -> ArrayKind | None:
    if issubclass(cls, np.ndarray):
        return ArrayKind(_glance_at_numpy, emulated.describe, lambda array: emulated.Emulator())
    if cls is Tensor:
        return ArrayKind(lambda tensor: (tensor, 0), Tensor.strided, lambda tensor: None)
    if any((base.__module__, base.__name__) == ("torch", "Tensor") for base in cls.__mro__):
        from tileroller.runtime import pytorch

        return ArrayKind(pytorch.glance, pytorch.describe, pytorch.device)
    return None
