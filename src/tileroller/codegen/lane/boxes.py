"""Describing a view to a unit that walks it by itself: the copy engine, or a matrix unit that reads LDS.

The description is read off the view's addresses, and then checked against them, element by element.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tileroller.codegen.lane.statements import SwizzledMatrix, TensorMap
from tileroller.errors import PathError
from tileroller.expr import ONE, ZERO, Expr, const, evaluate, maximum, substitute, terms
from tileroller.graph.coordinates import CoordinateGraph, Tensor
from tileroller.graph.hypergraph import Tag

_WIDTHS = (16, 32, 64, 128)
_WINDOW = 2**30


def tensor_map(
    c: CoordinateGraph, view: Tag, indices: dict[Tag, Expr], inside: Sequence[Expr]
) -> tuple[TensorMap, list[Expr]]:
    """The tensor under a view, and a box's coordinates. `inside` counts the box's rows and then its columns."""
    tensor, strides = c.get(c.storage(view), Tensor), c.strides(view)
    moved = {tag: [x for x in inside if x in index.variables] for tag, index in indices.items()}
    order = sorted(strides, key=lambda tag: [x not in moved[tag] for x in reversed(inside)])
    starts = [substitute(indices[tag], dict.fromkeys(inside, ZERO)) for tag in order]
    walked = [indices[tag] - start for tag, start in zip(order, starts, strict=True)]
    expected = [*reversed(inside), *[ZERO] * (len(order) - len(inside))]
    if walked != expected or terms(strides[order[0]]) != ([], tensor.dtype.bits):
        raise PathError(f"the copy engine cannot walk {tensor.name} in this order; load and store through registers")
    sizes, box, bits = list(map(c.size, order)), [x.hi + 1 for x in walked], tensor.dtype.bits
    if bits < 8:  # the engine moves the bytes
        sizes[0], starts[0], box[0] = sizes[0] * bits // 8, starts[0] * bits // 8, box[0] * bits // 8
    pitches = tuple(strides[tag] // 8 for tag in order[1:])
    if len(sizes) == 1:  # a vector is a matrix of one row
        sizes, box, starts, pitches = [*sizes, ONE], [*box, 1], [*starts, ZERO], (const(_WIDTHS[0]),)
    return TensorMap(tensor.address, max(bits // 8, 1), tuple(sizes), pitches, tuple(box)), starts


def with_sliding_end(tensor: TensorMap, start: Sequence[Expr]) -> tuple[TensorMap, list[Expr]]:
    """For a map that the host makes, though only the kernel knows where the rows end.

    The rows become a long window, and a second dimension says where in the tensor that ends. A third steps back by the
    window's length, as addresses wrap at 2^64. The map's own address cannot: the engine reads it for what is outside.
    """
    (columns, end, *others), window = tensor.sizes, const(_WINDOW)
    pitch = maximum(tensor.strides[0], _WIDTHS[0])  # a single row may have none
    slid = replace(
        tensor,
        sizes=(columns, window, window + 1, window + 1, *others),
        strides=(pitch, pitch, 2**64 // _WINDOW - pitch, *tensor.strides[1:]),
        box=(*tensor.box[:2], 1, 1, *tensor.box[2:]),
    )
    return slid, [start[0], window - end + start[1], end, window, *start[2:]]


def box_swizzle(offset: Expr, rows: Expr, columns: Expr, bits: int) -> int:
    """A box must lie in LDS as one panel. The engine swizzles it unless its width is odd."""
    addresses = _addresses(offset, rows, columns)
    width = addresses.shape[1] * bits // 8
    if len(addresses) == 1 and (np.diff(addresses) == bits // 8).all():
        return _WIDTHS[0]
    _check(addresses, bits, width, 0)
    return width if width in _WIDTHS else _WIDTHS[0]


def box_padding(offset: Expr, rows: Expr, columns: Expr, bits: int) -> int:
    """For an engine that puts plain rows a fixed distance apart."""
    steps = dict(terms(offset)[0])
    if steps.get(columns) != bits or rows not in steps:
        raise PathError("the copy engine needs plain rows in LDS")
    return (steps[rows] - (columns.hi + 1) * bits) // 8


def swizzled_matrix(offset: Expr, side: Expr, depth: Expr, bits: int) -> SwizzledMatrix:
    """`offset` is in bits, over one instruction's two dimensions."""
    addresses = _addresses(offset, side, depth)
    transposed = bool(addresses[0, 1] - addresses[0, 0] != bits // 8)
    addresses = addresses.T if transposed else addresses
    width = int(addresses[1, 0] - addresses[0, 0]) // 16 * 16
    width = max((known for known in _WIDTHS if known <= width), default=16)  # the swizzle adds less than a row
    columns = 8 * width // bits
    pitch = int(addresses[0, columns] - addresses[0, 0]) if addresses.shape[1] > columns else 0
    _check(addresses, bits, width, pitch)
    return SwizzledMatrix(substitute(offset, {side: ZERO, depth: ZERO}) // 8, width, pitch, transposed)


def _addresses(offset: Expr, rows: Expr, columns: Expr) -> NDArray[np.int64]:
    values: dict[object, object] = {var.value: var.lo for var in offset.variables}
    values[rows.value], values[columns.value] = np.ix_(np.arange(rows.hi + 1), np.arange(columns.hi + 1))
    return np.broadcast_to(evaluate(offset, values) // 8, (rows.hi + 1, columns.hi + 1))


def _check(addresses: NDArray[np.int64], bits: int, width: int, panel_pitch: int) -> None:
    """Hardware computes a plain address, and then flips its 16-byte chunk by its 128-byte line."""
    rows, columns = np.indices(addresses.shape)
    panel, byte = np.divmod(columns * bits // 8, width)
    plain = addresses[0, 0] + panel * panel_pitch + rows * width + byte
    chunks = width // 16 if width in _WIDTHS else 1
    if width % 16 or not np.array_equal(addresses, plain ^ (plain // 128 % chunks * 16)):
        raise PathError("the copy engine and the matrix units know only the built-in layouts of LDS; keep those")
