"""`Quantized` and `quantize`."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NoReturn, cast

import numpy as np

from tileroller.api.calls import common_device
from tileroller.api.hooks import in_torch_compile, outside_graph, untraced
from tileroller.api.kernel import Kernel, kernel
from tileroller.errors import Error
from tileroller.library import quantized_numpy
from tileroller.library.checkpoints import read_layer
from tileroller.library.quantized_layouts import (
    CHECKPOINT,
    LAYOUTS,
    can_have,
    code_order,
    layout_for,
    rearranged,
    scale_order,
)
from tileroller.library.quantized_parts import (
    broadcast,
    codes_of,
    column_order,
    describe,
    device_of,
    for_blocks,
    unpaired,
)
from tileroller.numerics.formats import checked_block, find_format, rows_and_columns
from tileroller.numerics.recipes import Assembler, Recipe
from tileroller.numerics.types import f32, i8, u8
from tileroller.program.indexing import ALONG_ROWS, stored_shape
from tileroller.program.tensor import swap_last_two
from tileroller.runtime.arrays import Composite, Stored
from tileroller.runtime.device import FrameworkArray, HostMemory
from tileroller.runtime.emulated import Emulator
from tileroller.runtime.gpu import Gpu
from tileroller.targets import find_target
from tileroller.tracing.array import Array
from tileroller.tracing.quantizing import quantized
from tileroller.tracing.recording import is_tracing
from tileroller.tracing.value import as_value

ARRAYS = "data", "scales", "zeros", "outer_scale", "order"


class Quantized(Composite):
    """Narrow codes, of which each `block` shares a scale: an element is (code - zero) · scale · outer_scale.

    A `block` is a length along `axis`, or rows and columns. Without one, `scales` broadcasts to the array's shape.
    If there is an `order`, then the column that is stored at j is column order[j] of the array.
    """

    def __init__(
        self,
        data: FrameworkArray,
        scales: FrameworkArray,
        format: str,
        *,
        block: int | tuple[int, int] | None = None,
        zeros: FrameworkArray = None,
        outer_scale: FrameworkArray = None,
        order: FrameworkArray = None,
        axis: int = -1,
        layout: str = CHECKPOINT,
    ) -> None:
        known = find_format(format)
        data = unpaired(data, known)
        self.data, self.scales, self.zeros, self.outer_scale, self.order = data, scales, zeros, outer_scale, order
        self.format, self.axis, self.layout, self.is_transposed = known.name, axis, layout, False
        self.block, codes = checked_block(block, known), codes_of(data, known)
        shape, multiple = codes.shape, known.row_multiple
        if not isinstance(axis, int | np.integer) or axis not in (-1, -2) or len(shape) < -axis:
            raise Error(f"axis is {axis!r}; blocks run along axis -1, or along axis -2 of a matrix")
        if shape[axis] % multiple or shape[-1] % multiple:
            raise Error(f"the data has shape {shape} in elements; rows and blocks must be multiples of {multiple} long")
        if not isinstance(layout, str) or layout not in LAYOUTS or not can_have(layout, known, shape, axis):
            raise Error(
                f"{self.format} of shape {shape} has no layout {layout!r}; the layouts are {', '.join(LAYOUTS)}"
            )
        if zeros is not None and (scales is None or not known.has_zeros):
            raise Error(f"zeros go with the scales of int4 and int8; leave them out of this {self.format} array")
        if scales is None and (outer_scale is not None or known.codes.is_integer):
            raise Error(f"this {self.format} array needs scales")
        lengths = rows_and_columns(self.block, axis) if self.block else None
        self.parts = (codes._replace(indexing=code_order(layout)),)
        if scales is not None:
            self.parts += (for_blocks("scales", scales, known.scales, shape, lengths, scale_order(layout)),)
        if zeros is not None:
            self.parts += (for_blocks("zeros", zeros, (i8,), shape, lengths),)
        if outer_scale is not None:
            self.parts += (broadcast("outer_scale", outer_scale, (f32,), (*shape[:-1], 1)),)
        if order is not None:
            self.parts += (column_order(order, shape),)

    def __repr__(self) -> str:
        return f"<Quantized {self.format}{list(self.shape)}, {self.layout} layout>"

    @staticmethod
    def from_checkpoint(
        tensors: Mapping[str, FrameworkArray],
        scheme: str,
        *,
        block: int | tuple[int, int] | None = None,
        zero_overflow: str | None = None,
    ) -> "Quantized":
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
        """The same arrays, read with the last two dimensions exchanged."""
        twin = object.__new__(Quantized)  # field by field, since PyTorch 2.11's TorchDynamo cannot trace a copy
        twin.data, twin.scales, twin.zeros, twin.outer_scale = self.data, self.scales, self.zeros, self.outer_scale
        twin.order, twin.format, twin.block, twin.axis = self.order, self.format, self.block, self.axis
        twin.layout, twin.parts, twin.is_transposed = self.layout, self.parts, not self.is_transposed
        return twin

    def dequantize(self) -> FrameworkArray:
        """As f32, in the kind of array that `data` is."""
        return dequantizer(self) if in_torch_compile() else untraced(self._dequantized)

    def _dequantized(self) -> FrameworkArray:
        if host := self._host_memory():
            return host.from_numpy(self.with_arrays(host.to_numpy).dequantize())
        if not all(isinstance(part.array, np.ndarray) for part in self.parts):
            return dequantizer(self)
        values = quantized_numpy.dequantized(self.parts)
        return values.swapaxes(-1, -2) if self.is_transposed and values.ndim > 1 else values

    def relayout(self, target: str | None = None) -> "Quantized":
        """The same values, in the layout that `target` multiplies fastest. Every target reads every layout."""
        return cast(Quantized, untraced(self._laid_out_for, target))

    def _laid_out_for(self, target: str | None) -> "Quantized":
        device, codes = device_of(self.data), self.parts[0]
        device = device if isinstance(device, Gpu) else Emulator()
        layout = layout_for(device.default_target if target is None else find_target(target))
        has_blocks = self.scales is not None and bool(self.parts[1].shape)
        if not has_blocks or not can_have(layout, find_format(self.format), codes.shape, self.axis):
            layout = CHECKPOINT
        if layout == self.layout:
            return self
        if host := self._host_memory():
            return self.with_arrays(host.to_numpy).relayout(target).with_arrays(host.from_numpy)
        scales, (old, new) = self.scales, (scale_order(name, 1) for name in (self.layout, layout))
        if has_blocks and old != new:
            scales = rearranged(Stored(scales, u8, stored_shape(ALONG_ROWS, codes.shape), old), new)
        return self._with(data=rearranged(codes, code_order(layout)), scales=scales, layout=layout)

    def arrays(self) -> dict[str, FrameworkArray]:
        """Those that it has, by the names of the constructor's parameters."""
        return {name: getattr(self, name) for name in ARRAYS if getattr(self, name) is not None}

    def _with(self, **changes: Any) -> "Quantized":
        fields = {name: getattr(self, name) for name in (*ARRAYS, "format", "block", "axis", "layout")}
        result = Quantized(**fields | changes)
        return result.T if self.is_transposed else result

    def _host_memory(self) -> HostMemory | None:
        device = common_device([device_of(part.array) for part in self.parts])
        return device if isinstance(device, HostMemory) else None

    def with_arrays(self, change: Callable[[FrameworkArray], FrameworkArray]) -> "Quantized":
        """With `change` applied to each, as for moving them to another device."""
        return self._with(**{name: change(array) for name, array in self.arrays().items()})


def quantize(
    array: FrameworkArray, format: str, *, block: int | tuple[int, int] | None = None, zero_points: bool = False
) -> Quantized:
    """A `block` is a length along the last axis, or rows and columns. -1 is a whole row, and (-1, -1) a matrix."""
    if in_torch_compile():  # which would swap NumPy's functions for its own
        return cast(Quantized, outside_graph(quantize, array, format, block=block, zero_points=zero_points))
    assemble = Assembler(Quantized, recipe := Recipe.of(format, block, zero_points))
    if is_tracing():
        return cast(Quantized, quantized(as_value(array), assemble))
    source = describe("the array to quantize", array)
    recipe.check(source.dtype, source.shape, f"{source.dtype}{list(source.shape)}")
    if isinstance(host := device_of(array), HostMemory):
        arrays = map(host.from_numpy, quantized_numpy.quantized(host.to_numpy(array), recipe))
        return cast(Quantized, assemble(arrays))
    if isinstance(array, np.ndarray):
        return cast(Quantized, assemble(iter(quantized_numpy.quantized(np.asarray(array), recipe))))
    return cast(Quantized, quantizer(recipe)(array))


@cache
def quantizer(recipe: Recipe) -> Kernel:
    assemble = Assembler(Quantized, recipe)

    def quantizer(x: Array) -> Array:
        return quantized(as_value(x), assemble)

    return kernel(quantizer)


@kernel
def dequantizer(q: Array) -> Array:
    return q.astype(f32)
