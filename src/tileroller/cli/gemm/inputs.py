"""The matrices that a kernel is run on."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.cli.gemm.problem import GemmProblem, Matrix
from tileroller.cli.gemm.value_types import Initialisation
from tileroller.errors import Error
from tileroller.library.quantized_layouts import rearranged, scale_order
from tileroller.numerics import mx, packing
from tileroller.numerics.rounding import converted
from tileroller.numerics.types import DType, f64, u8
from tileroller.runtime.arrays import Stored

_SEED = 31415
_BATCH = 2**22  # elements to work on at a time
_MOST_BYTES = 2**33


@dataclass(frozen=True)
class Filled:
    """A matrix with its elements and scale bytes, as they are stored but not yet packed or shuffled."""

    matrix: Matrix
    elements: NDArray[Any]
    scales: NDArray[np.uint8] | None = None

    def values(self, rows: slice, columns: slice) -> NDArray[np.float64]:
        """A part of the matrix, exactly. It must have all of K."""
        part = (rows, columns) if self.matrix.is_row_major else (columns, rows)
        values = self.elements[part].astype(np.float64)
        if self.scales is not None:
            scales = (
                self.scales[part].repeat(self.matrix.block, self.matrix.block_axis) if self.scales.ndim else self.scales
            )
            values = values * converted(scales.view(self.matrix.scale_type.numpy), f64)
        return values if self.matrix.is_row_major else values.T

    def argument(self, place: Callable[[NDArray[Any]], Any] = np.asarray) -> Any:
        """`place` puts each array where the kernel runs."""
        data, scales, dtype = self.elements, self.scales, self.matrix.dtype
        if self.matrix.is_quantized:
            batches = np.array_split(data, data.size // _BATCH + 1)
            data = np.concatenate([packing.pack(batch, dtype) for batch in batches])
        if scales is not None:
            scales = rearranged(Stored(scales, u8, scales.shape, ()), scale_order(self.matrix.layout, 1))
        return self.matrix.argument(place(data), None if scales is None else place(scales))


def filled(problem: GemmProblem, name: str) -> Filled:
    """D starts as NaN, so that an element that the kernel leaves out is seen."""
    if (size := sum(prod(x.shape) * x.dtype.numpy.itemsize for x in map(problem.matrix, "ABCD"))) > _MOST_BYTES:
        raise Error(f"A, B, C and D would take {size / 2**30:.3g} GiB, and a run is limited to {_MOST_BYTES >> 30}")
    matrix, random = problem.matrix(name), np.random.default_rng([_SEED, ord(name)])
    if name == "D":
        return Filled(matrix, np.full(matrix.stored_shape, np.nan, matrix.dtype.numpy))
    how, (rows, columns) = problem.settings[f"initMode_{name}"], matrix.stored_shape
    elements, step = np.empty((rows, columns), matrix.dtype.numpy), max(_BATCH // max(columns, 1), 1)
    for first in range(0, rows if columns else 0, step):
        values = _values(how, np.arange(first, min(first + step, rows))[:, None], columns, matrix.dtype, random)
        elements[first : first + step] = np.clip(values, -matrix.dtype.largest, matrix.dtype.largest)
    match matrix.scaling:
        case "SingleScale":
            return Filled(matrix, elements, _as_bytes(problem.scale_value(name), matrix.scale_type))
        case "Separate":
            spread = 3 if "bounded" in how.mode.lower() else 0
            scales = 0.5 ** random.integers(spread + 1, size=matrix.scale_shape, dtype=np.uint8)
            return Filled(matrix, elements, _as_bytes(scales, matrix.scale_type))
    return Filled(matrix, elements)


def _as_bytes(scales: Any, dtype: DType) -> NDArray[np.uint8]:
    return np.asarray(converted(scales, dtype)).view(np.uint8)


def _values(how: Initialisation, rows: NDArray[Any], length: int, dtype: DType, random: np.random.Generator) -> Any:
    shape, columns = (len(rows), length), np.arange(length)
    match how.mode:
        case "Zeros" | "Ones":
            return float(how.mode == "Ones")
        case "Identity":
            return (rows == columns).astype(np.float32)
        case "TrigonometricFromFloat":
            return np.cos(random.random(shape, np.float32) * np.float32(2 * np.pi))
        case "NormalFromFloat":
            return how.mean + how.deviation * random.standard_normal(shape)
        case "BoundedAlternatingSign":
            return random.random(shape, np.float32) * (1 - 2 * ((rows + columns) % 2))
    bounded = 2 * random.random(shape, np.float32) - 1
    if how.mode == "Bounded":
        return bounded
    # Over all of a narrow type's exponents, and as many of a wide one's as leave the sums finite.
    largest = min(mx.largest_exponent(dtype) + 1, 16)
    return np.ldexp(bounded, random.integers(max(dtype.least_exponent, -16), largest + 1, shape, np.int8))
