"""`Quantized` and `quantize`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from tileroller.api.calls import common_device
from tileroller.api.hooks import in_torch_compile, mark_unseen, outside_graph
from tileroller.api.kernel import kernel
from tileroller.errors import Error
from tileroller.library.checkpoints import read_layer
from tileroller.numerics import mx, packing
from tileroller.numerics.formats import Format, find_format
from tileroller.numerics.types import DType, e8m0, f32, i8, i32, u8
from tileroller.program import indexing
from tileroller.program.indexing import Indexing, stored_indices, stored_shape
from tileroller.program.tensor import Strided, swap_last_two
from tileroller.runtime.arrays import Composite, Stored, array_kind
from tileroller.runtime.device import Device, HostMemory
from tileroller.runtime.emulated import Emulator
from tileroller.runtime.gpu import Gpu
from tileroller.targets import Capability, find_target
from tileroller.tracing.array import Array
from tileroller.tracing.quantizing import quantized
from tileroller.tracing.recording import is_tracing
from tileroller.tracing.value import as_value

# These names are stored with users' weights. A layout that changes gets a new one.
CHECKPOINT, LANE_WORDS, SCALE_TILES = "checkpoint", "lane_words.1", "scale_tiles.1"
LAYOUTS = (CHECKPOINT, LANE_WORDS, SCALE_TILES)
ARRAYS = "data", "scales", "zeros", "outer_scale", "order"


class Quantized(Composite):
    """Narrow codes, of which each `block` shares a scale: an element is (code - zero) · scale · outer_scale.

    A `block` is a length along `axis`, or rows and columns. Without one, `scales` broadcasts to the array's shape.
    If there is an `order`, then the column that is stored at j is column order[j] of the array.
    """

    def __init__(
        self,
        data: Any,
        scales: Any,
        format: str,
        *,
        block: int | tuple[int, int] | None = None,
        zeros: Any = None,
        outer_scale: Any = None,
        order: Any = None,
        axis: int = -1,
        layout: str = CHECKPOINT,
    ) -> None:
        known = find_format(format)
        self.data, self.scales, self.zeros, self.outer_scale, self.order = data, scales, zeros, outer_scale, order
        self.format, self.axis, self.layout, self.is_transposed = known.name, axis, layout, False
        self.block, dtype = checked_block(block, known), known.codes
        shape = _unpacked_shape(_describe("data", data, (u8, *[dtype] * (dtype.bits == 8))), dtype)
        if not isinstance(axis, int | np.integer) or axis not in (-1, -2) or len(shape) < -axis:
            raise Error(f"axis is {axis!r}; blocks run along axis -1, or along axis -2 of a matrix")
        if (known.block or dtype.bits < 8) and (shape[axis] % mx.BLOCK or shape[-1] % mx.BLOCK):
            raise Error(f"the data has shape {shape} in elements; rows and blocks must be multiples of {mx.BLOCK} long")
        if not isinstance(layout, str) or layout not in LAYOUTS or not _can_have(layout, known, shape, axis):
            raise Error(
                f"{self.format} of shape {shape} has no layout {layout!r}; the layouts are {', '.join(LAYOUTS)}"
            )
        if zeros is not None and (scales is None or not known.has_zeros):
            raise Error(f"zeros go with the scales of int4 and int8; leave them out of this {self.format} array")
        if scales is None and (outer_scale is not None or dtype.is_integer):
            raise Error(f"this {self.format} array needs scales")
        self.parts = (Stored(data, dtype, shape, indexing.LANE_WORDS if layout == LANE_WORDS else ()),)
        if scales is not None:
            self.parts += (self._for_blocks("scales", known.scales, shape),)
        if zeros is not None:
            self.parts += (self._for_blocks("zeros", (i8,), shape),)
        if outer_scale is not None:
            self.parts += (_broadcast("outer_scale", outer_scale, (f32,), (*shape[:-1], 1)),)
        if order is not None:
            self.parts += (_order(order, shape),)

    def _for_blocks(self, role: str, types: tuple[DType, ...], shape: tuple[int, ...]) -> Stored:
        array = getattr(self, role)
        given = _describe(role, array, (*types, *[u8] * (types[0].is_float and types[0].bits == 8)))
        dtype = types[0] if given.dtype is u8 else given.dtype
        if not given.shape:
            return Stored(array, dtype, (), (), role)
        if self.block is None:
            return _broadcast(role, array, types, shape)
        rows, columns = (
            self.block if isinstance(self.block, tuple) else (1, self.block)[:: 1 if self.axis == -1 else -1]
        )
        if rows > 1 and len(shape) < 2:
            raise Error(f"blocks of {self.block} need a matrix, and the data has shape {shape} in elements")
        blocks = indexing.scale_tiles(mx.BLOCK) if self.layout == SCALE_TILES else indexing.in_blocks(rows, columns)
        if given.shape != (wanted := stored_shape(blocks, shape)):
            raise Error(f"the {role} have shape {given.shape}; data of shape {shape} in elements needs {wanted}")
        if dtype.bits > 8 and rows == 1 and columns >= shape[-1]:  # which a product can apply to its sums
            return Stored(array, dtype, given.shape, (), role)
        return Stored(array, dtype, shape, blocks, role)

    def __repr__(self) -> str:
        return f"<Quantized {self.format}{list(self.shape)}, {self.layout} layout>"

    @staticmethod
    def from_checkpoint(tensors: Any, scheme: str, *, block: Any = None, zero_overflow: Any = None) -> "Quantized":
        """One layer's weight, [..., N, K], from its tensors by the last parts of their names in a checkpoint."""
        return Quantized(**read_layer(tensors, scheme, block, zero_overflow))

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Error("NumPy cannot work on a Quantized; use tileroller.matmul, or .dequantize() for its values")

    def __matmul__(self, other: object) -> NoReturn:
        raise Error("@ multiplies a Quantized only inside a kernel; use tileroller.matmul here")

    __rmatmul__ = __matmul__

    @property
    def shape(self) -> tuple[int, ...]:
        """In elements."""
        return swap_last_two(self.parts[0].shape) if self.is_transposed else self.parts[0].shape

    @property
    def T(self) -> "Quantized":
        """The same `data` and `scales`, read with the last two dimensions exchanged."""
        twin = object.__new__(Quantized)  # field by field, since PyTorch 2.11's TorchDynamo cannot trace a copy
        twin.data, twin.scales, twin.zeros, twin.outer_scale = self.data, self.scales, self.zeros, self.outer_scale
        twin.order, twin.format, twin.block, twin.axis = self.order, self.format, self.block, self.axis
        twin.layout, twin.parts, twin.is_transposed = self.layout, self.parts, not self.is_transposed
        return twin

    def dequantize(self) -> Any:
        """As f32, in the kind of array that `data` is."""
        if in_torch_compile():
            return dequantizer(self)
        if host := self._host_memory():
            return host.from_numpy(self._with_arrays(host.to_numpy).dequantize())
        if not all(isinstance(part.array, np.ndarray) for part in self.parts):
            return dequantizer(self)
        parts = {part.role: _spread(part) for part in self.parts}
        order = parts.pop("order", None)
        codes, zeros, scales, outer = (
            np.asarray(parts.get(role, int(role != "zeros"))).astype(np.float32)
            for role in ("", "zeros", "scales", "outer_scale")
        )
        with np.errstate(all="ignore"):
            values = (codes - zeros) * scales * outer
        if order is not None:
            values = np.take_along_axis(values, np.broadcast_to(np.argsort(order), values.shape), -1)
        return values.swapaxes(-1, -2) if self.is_transposed and values.ndim > 1 else values

    def relayout(self, target: str | None = None) -> "Quantized":
        """The same values, in the layout that `target` multiplies fastest. Every target reads every layout."""
        if in_torch_compile():
            return cast(Quantized, outside_graph(self.relayout, target))
        device, stored = _device(self.data), self.parts[0]
        device = device if isinstance(device, Gpu) else Emulator()
        chosen = device.default_target if target is None else find_target(target)
        layout = SCALE_TILES if any(i.scaled_name for i in chosen.instructions) else CHECKPOINT
        layout = LANE_WORDS if chosen.has(Capability.PACKED_BF16) else layout
        has_blocks = len(self.parts) > 1 and bool(self.parts[1].shape)
        if not has_blocks or not _can_have(layout, find_format(self.format), stored.shape, self.axis):
            layout = CHECKPOINT
        if layout == self.layout:
            return self
        if host := self._host_memory():
            return self._with_arrays(host.to_numpy).relayout(target)._with_arrays(host.from_numpy)
        data = _rearranged(stored, indexing.LANE_WORDS if layout == LANE_WORDS else ())
        scales = self.scales
        if has_blocks and SCALE_TILES in (layout, self.layout):
            plain = stored_shape(indexing.ALONG_ROWS, stored.shape)
            old, new = (indexing.scale_tiles(1) if name == SCALE_TILES else () for name in (self.layout, layout))
            scales = _rearranged(Stored(scales, u8, plain, old), new)
        return self._with(data=data, scales=scales, layout=layout)

    def _with(self, **changes: Any) -> "Quantized":
        fields = {name: getattr(self, name) for name in (*ARRAYS, "format", "block", "axis", "layout")}
        result = Quantized(**fields | changes)
        return result.T if self.is_transposed else result

    def _host_memory(self) -> HostMemory | None:
        device = common_device([_device(part.array) for part in self.parts])
        return device if isinstance(device, HostMemory) else None

    def _with_arrays(self, change: Callable[[Any], Any]) -> "Quantized":
        return self._with(**{name: change(array) for name in ARRAYS if (array := getattr(self, name)) is not None})


def quantize(array: Any, format: str) -> Quantized:
    """In blocks of 32 along the last axis, by the OCP MX specification."""
    if in_torch_compile():  # which would swap NumPy's functions for its own
        return cast(Quantized, outside_graph(quantize, array, format))
    if is_tracing():
        return cast(Quantized, quantizer(array, format))
    dtype, source = mx.element_type(format), _describe("the array to quantize", array, None)
    if not source.dtype.is_float or not source.shape or source.shape[-1] % mx.BLOCK:
        raise Error(
            f"cannot quantize {source.dtype}{list(source.shape)}; give floats in rows of a multiple of {mx.BLOCK}"
        )
    if isinstance(host := _device(array), HostMemory):
        return quantize(host.to_numpy(array), format)._with_arrays(host.from_numpy)
    if isinstance(array, np.ndarray):
        elements, scales = mx.quantize(np.asarray(array), dtype)
        return Quantized(packing.pack(elements, dtype), scales, format)
    return cast(Quantized, quantizer(array, format))


@kernel
def quantizer(x: Array, format: str) -> Array:
    return quantized(as_value(x), mx.element_type(format), partial(Quantized, format=format))


@kernel
def dequantizer(q: Array) -> Array:
    return q.astype(f32)


@kernel
def rearranger(x: Array) -> Array:
    return x


def checked_block(block: Any, format: Format) -> int | tuple[int, int] | None:
    lengths = [*block] if isinstance(block, tuple | list) and len(block) == 2 else [block]
    if block is None:
        return format.block
    if not all(isinstance(x, int | np.integer) and not isinstance(x, bool) and x > 0 for x in lengths):
        raise Error(f"block is {block!r}; give a length, or rows and columns such as (128, 128)")
    rows, columns = [1, *map(int, lengths)][-2:]
    if format.block and (rows, columns) != (1, format.block):
        raise Error(f"block is {block!r}, and {format.name} has blocks of {format.block}; leave it out")
    return (rows, columns) if len(lengths) == 2 and not format.block else columns


def _can_have(layout: str, format: Format, shape: tuple[int, ...], axis: int) -> bool:
    suits = format.codes.bits == 4 if layout == LANE_WORDS else len(shape) > 1 and format.scales == (e8m0,)
    return layout == CHECKPOINT or (axis == -1 and suits)


def _broadcast(role: str, array: Any, types: tuple[DType, ...], shape: tuple[int, ...]) -> Stored:
    given = _describe(role, array, types)
    if len(given.shape) > len(shape) or any(
        x not in (1, shape[d]) for d, x in enumerate(given.shape, -len(given.shape))
    ):
        hint = "" if role == "outer_scale" else ", unless you give block="
        raise Error(f"{role} has shape {given.shape}, and must broadcast to {shape}{hint}")
    return Stored(array, given.dtype, given.shape, (), role)


def _order(array: Any, shape: tuple[int, ...]) -> Stored:
    given = _describe("order", array, (i32,)).shape
    if given not in (shape[-1:], (*shape[:-2], 1, shape[-1])):
        raise Error(f"order has shape {given}; give {shape[-1:]}, or one such row for each matrix")
    return Stored(array, i32, given, (), "order")


def _describe(name: str, array: Any, allowed: tuple[DType, ...] | None) -> Strided:
    if not (kind := array_kind(type(array))):  # type: ignore[arg-type]
        raise Error(f"{name} is a {type(array).__name__}; give an array")
    described = kind.describe(array)
    if allowed and described.dtype not in allowed:
        wanted = "bytes, as uint8" if u8 in allowed else " or ".join(map(str, allowed))
        raise Error(f"{name} is an array of {described.dtype}; give {wanted}")
    return described


def _unpacked_shape(data: Strided, dtype: DType) -> tuple[int, ...]:
    if not data.shape or 8 * data.shape[-1] % dtype.bits:
        raise Error(f"data of shape {data.shape} has no rows of whole {dtype.bits}-bit elements")
    if dtype.bits < 8 and 0 not in data.shape:
        if data.strides[-1] != 8:
            raise Error("the bytes of a packed row must be adjacent; use .T of the Quantized, not of its data")
        if dtype.bits == 6 and any(bits % 32 for bits in (8 * data.address, *data.strides[:-1])):
            raise Error("rows of 6-bit data must start at multiples of 4 bytes; copy the data first")
    return (*data.shape[:-1], 8 * data.shape[-1] // dtype.bits)


def _device(array: Any) -> Device:
    kind = array_kind(type(array))  # type: ignore[arg-type]
    return (kind and kind.device(array)) or Emulator()


def _allocate(beside: Any, dtype: DType, shape: tuple[int, ...], order: Indexing) -> Stored:
    *outer, length = stored_shape(order, shape)
    has_padding = order == indexing.scale_tiles(1)
    array, _ = _device(beside).allocator((*outer, length * dtype.bits // 8), u8, zeroed=has_padding)()
    mark_unseen(array)
    return Stored(array, dtype, shape, order)


def _spread(stored: Stored) -> Any:
    """Each element at its own index."""
    array = np.asarray(stored.array)
    array = array.view(stored.dtype.numpy) if stored.dtype.bits >= 8 else packing.unpack(array, stored.dtype)
    return (
        array[tuple(stored_indices(stored.indexing, np.indices(stored.shape, sparse=True)))]
        if stored.indexing
        else array
    )


def _rearranged(stored: Stored, order: Indexing) -> Any:
    if order == stored.indexing:
        return stored.array
    result = _allocate(stored.array, stored.dtype, stored.shape, order)
    if not isinstance(stored.array, np.ndarray):
        return rearranger(stored, out=result).array
    elements = np.zeros(stored_shape(order, stored.shape), stored.dtype.numpy)
    elements[tuple(stored_indices(order, np.indices(stored.shape, sparse=True)))] = _spread(stored)
    return packing.pack(elements, stored.dtype)
