"""A formula with its arguments, and what NumPy says of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tileroller.library.quantized import Quantized
from tileroller.numerics import mx, packing
from tileroller.numerics.formats import spelled
from tileroller.numerics.rounding import converted
from tileroller.numerics.types import DType, e8m0
from tileroller.schedule import Schedule
from tileroller.tracing.array import Array

Table = NDArray[Any]
HostOrTraced: TypeAlias = Any  # an operand of a formula that runs in a kernel, and in NumPy for the wanted result
Random = np.random.Generator
Comparison = Callable[[Table, Table], str | None]  # of a result and what is wanted: what is wrong, if anything


def within(tolerance: Table | float) -> Comparison:
    @np.errstate(invalid="ignore")
    def mismatch(got: Table, wanted: Table) -> str | None:
        got, wanted = (x if x.dtype.kind in "iub" else x.astype(np.float64) for x in (got, wanted))
        is_wrong = (got != wanted) & ((got == got) | (wanted == wanted))
        if np.any(tolerance):
            is_wrong &= ~(abs(got - wanted) <= tolerance)
        if not is_wrong.any():
            return None
        first = (f"{at.tolist()} is {got[*at]:.9g}, not {wanted[*at]:.9g}" for at in np.argwhere(is_wrong)[:3])
        return f"wrong in {is_wrong.sum()} of {is_wrong.size} elements: {'; '.join(first)}"

    return mismatch


@dataclass(frozen=True)
class Case:
    """The kernel writes to an array like `wanted`. All arrays keep their strides, with NaN in the gaps."""

    formula: Callable[..., Any]
    arguments: tuple[Any, ...]
    wanted: Table
    schedule: Schedule = field(default_factory=Schedule)
    uses: str = ""  # an instruction, without which the kernel would not cover its fact
    compare: Comparison = field(default=within(0))


class Peer(NamedTuple):
    name: str
    function: Callable[..., Any]  # of the same arguments, as PyTorch's tensors


class Check(NamedTuple):
    fact: str
    name: str
    case: Callable[[Random], Case]
    rounds: int = 1  # each with other values, so that what a cache has kept of the last would show
    needs_gpu: bool = False
    is_captured: bool = False  # in a graph, and replayed
    peer: Peer | None = None


def integers(random: Random, shape: tuple[int, ...], dtype: DType, largest: int = 3) -> Table:
    """Small and never zero, so that a sum is exact in any order, and every term counts."""
    values = np.array([*range(-largest, 0), *range(1, largest + 1)]).astype(dtype.numpy)
    return np.asarray(values[random.integers(len(values), size=shape, dtype=np.uint8)])


def exact(values: Table) -> Table:
    return values.astype(np.float64)


def padded(values: Table, gap: int, offset: int = 0) -> Table:
    """With `gap` elements after each row, and the first `offset` elements away from an aligned address."""
    wider = np.zeros((*values.shape[:-1], offset + values.shape[-1] + gap), values.dtype)
    rows = wider[..., offset : offset + values.shape[-1]]
    rows[...] = values
    return rows


def block_scaled(
    random: Random,
    rows: int,
    depth: int,
    dtype: DType,
    scale_type: DType = e8m0,
    block: int = mx.BLOCK,
    *,
    has_scales: bool = True,
    along_rows: bool = True,
) -> tuple[Quantized, Table]:
    """A matrix of `rows` by `depth`, and its values. Its scales differ from block to block."""
    name, elements = spelled(dtype, scale_type, block), integers(random, (rows, depth), dtype)
    factors = random.choice([0.5, 1, 2 if scale_type is e8m0 else 1.5] if has_scales else [1], (rows, depth // block))
    values, scales = exact(elements) * factors.repeat(block, 1), converted(factors, scale_type).view(np.uint8)
    if along_rows:
        return Quantized(packing.pack(elements, dtype), scales if has_scales else None, name), values
    data = packing.pack(elements.T.copy(), dtype)
    return Quantized(data, scales.T.copy() if has_scales else None, name, axis=-2).T, values


def product(a: Array, b: Array) -> Array:
    return a @ b.T


def product_case(a: Table, b: Table, schedule: Schedule, uses: str = "") -> Case:
    return Case(product, (a, b), (exact(a) @ exact(b).T).astype(np.float32), schedule, uses)
