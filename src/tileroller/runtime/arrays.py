"""Telling what kind of array an argument is."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import Error
from tileroller.numerics.types import DType
from tileroller.program.indexing import Indexing, stored_shape
from tileroller.program.tensor import Strided, Tensor
from tileroller.runtime import emulated
from tileroller.runtime.device import Device, FrameworkArray, Key, Lazy

# By package and class name, so that no framework is imported to look for its arrays: the module that handles them.
_FRAMEWORKS = {
    ("torch", "Tensor"): "pytorch",
    ("cupy", "ndarray"): "cupy",
    ("jaxlib", "ArrayImpl"): "jax",
    ("jax", "Tracer"): "jax",
}


class ArrayKind(NamedTuple):
    # This one is quick, for warm calls. The key has all that picks a kernel and its sizes.
    key_and_address: Callable[[FrameworkArray], tuple[Key, int]]
    describe: Callable[[FrameworkArray], Strided]
    device: Callable[[FrameworkArray], Device | None]
    lazy: Callable[[FrameworkArray], Lazy | None] = lambda array: None
    stride_bits: Callable[[FrameworkArray], int] = lambda array: 8  # the unit of the strides in its key


class Stored(NamedTuple):
    """An array of bytes that holds a tensor of another type and shape, packed along its last dimension."""

    array: FrameworkArray
    dtype: DType
    shape: tuple[int, ...]
    indexing: Indexing
    role: str = ""  # in a `Composite`, of all but the codes


class Composite:
    """An argument that is made of codes, and of any "scales", "zeros", "outer_scale" and "order" that go with them."""

    parts: tuple[Stored, ...]
    is_transposed: bool


def _inner(stored: Stored) -> ArrayKind:
    kind = array_kind(type(stored.array))  # type: ignore[arg-type]
    assert kind is not None
    return kind


def stored_key_and_address(stored: Stored) -> tuple[Key, int]:
    array, dtype, shape, indexing, role = stored
    key, address = _inner(stored).key_and_address(array)
    return (shape, key[1], key[2:], dtype.name, indexing, role), address


def described_with(array: FrameworkArray, shape: tuple[int, ...], strides: tuple[int, ...]) -> Strided:
    """As if these were in its key."""
    if isinstance(array, Stored):
        return _as_stored(array._replace(shape=shape), described_with(array.array, shape, strides))
    kind = array_kind(type(array))  # type: ignore[arg-type]
    assert kind is not None
    plain, unit = kind.describe(array), kind.stride_bits(array)
    return Strided(shape, plain.dtype, tuple(unit * stride for stride in strides), plain.address % 16)


def _describe_stored(stored: Stored) -> Strided:
    return _as_stored(stored, _inner(stored).describe(stored.array))


def _as_stored(stored: Stored, plain: Strided) -> Strided:
    strides = (*plain.strides[:-1], stored.dtype.bits) if stored.dtype.bits < 8 else plain.strides
    return Strided(stored_shape(stored.indexing, stored.shape), stored.dtype, strides, plain.address, stored.indexing)


def _key_and_address(array: NDArray[Any]) -> tuple[Key, int]:
    address = array.ctypes.data
    return (array.shape, array.strides, array.dtype, array.flags.writeable, address % 16), address


@cache
def array_kind(cls: type) -> ArrayKind | None:
    if refuse := getattr(cls, "refuse_as_argument", None):  # it only looks like an array
        refuse()
    if issubclass(cls, np.ndarray):
        if hasattr(cls, "mask"):
            raise Error("a kernel would ignore the mask of a masked array; pass its .filled(), or the mask beside it")
        return ArrayKind(_key_and_address, emulated.describe, lambda array: emulated.Emulator())
    if cls is Stored:
        return ArrayKind(stored_key_and_address, _describe_stored, lambda stored: _inner(stored).device(stored.array))
    if cls is Tensor:
        return ArrayKind(
            lambda tensor: ((tensor.shape, tensor.strides, Tensor), 0), Tensor.strided, lambda tensor: None
        )
    for base in cls.__mro__:
        if name := _FRAMEWORKS.get((base.__module__.partition(".")[0], base.__name__)):
            framework = import_module(f"tileroller.runtime.{name}")
            kind = ArrayKind(framework.key_and_address, framework.describe, framework.device)
            return kind._replace(
                **{name: own for name in kind._field_defaults if (own := getattr(framework, name, None))}
            )
    return None
