"""The edges of the coordinate graph, and the arithmetic of those that relate indices.

Index edges point from memory toward the hardware. Computing their inputs from their outputs therefore
turns lane and loop numbers into an address. The last operand always varies fastest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tileroller.errors import GraphError
from tileroller.expr import ZERO, Expr, equal, select
from tileroller.graph.hypergraph import Tag


@dataclass(frozen=True)
class Tile:
    """One to many: the input is the outputs read as the digits of one number."""


@dataclass(frozen=True)
class Flatten:
    """Many to one: the output is the inputs read as the digits of one number."""


@dataclass(frozen=True)
class Split:
    """One to many: input = offset + Σ stride·output."""

    strides: tuple[Expr, ...]
    offset: Expr = ZERO


@dataclass(frozen=True)
class Sunder:
    """Ranges laid end to end. The many side's last operand selects which of the others gives the index."""


@dataclass(frozen=True)
class Piecewise:
    """One to many: the input is `if_true` or `if_false` of the outputs."""

    condition: Expr
    if_true: Split
    if_false: Split


@dataclass(frozen=True)
class Formula:
    """One to many: the input is any expression of the outputs."""

    value: Expr


@dataclass(frozen=True)
class PassThrough:
    """The same index on both sides."""


@dataclass(frozen=True)
class MakeOutput(PassThrough):
    """The same index, marking a result's."""


@dataclass(frozen=True)
class Xor:
    """(row, column) on both sides: the columns differ by xor with `row // period % count`.

    The bits of that number are first rotated left by `turn`.
    """

    period: int
    count: int
    turn: int = 0


@dataclass(frozen=True)
class ConstructMacroTile:
    """From the dimensions that give an element's position in a tile, to the tile."""


@dataclass(frozen=True)
class DestructMacroTile:
    """From a tile to the dimensions that number one lane's share of it."""


@dataclass(frozen=True)
class View:
    """From a tensor or LDS buffer to a dimension that is an offset into it, in bits."""


@dataclass(frozen=True)
class Alias:
    """The output buffer lives in the input buffer's memory."""


@dataclass(frozen=True)
class DataFlow:
    """From all that an operation reads to what it writes. The kernel graph keeps these up to date."""

    operation: Tag


IndexEdge = Tile | Flatten | Split | Sunder | Piecewise | Formula | PassThrough | Xor
CoordinateEdge = IndexEdge | ConstructMacroTile | DestructMacroTile | View | Alias | DataFlow
Indices = Sequence[Expr]


def input_indices(edge: CoordinateEdge, indices: Indices, input_sizes: Indices, output_sizes: Indices) -> list[Expr]:
    """From the outputs' `indices`."""
    match edge:
        case Tile():
            return [_combine(indices, output_sizes)]
        case Flatten():
            return _separate(indices[0], input_sizes)
        case Split():
            return [_affine(edge, indices)]
        case Formula(value):
            return [value]
        case PassThrough():
            return list(indices)
        case Xor(period, count, turn):
            key, low = indices[0] // period % count, count >> turn
            return [indices[0], indices[1] ^ key % low * 2**turn + key // low]
        case Piecewise(condition, if_true, if_false):
            return [select(condition, _affine(if_true, indices), _affine(if_false, indices))]
        case Sunder():
            result, start = indices[0], ZERO
            for part in range(1, len(indices) - 1):
                start += output_sizes[part - 1]
                result = select(equal(indices[-1], part), start + indices[part], result)
            return [result]
    raise GraphError(f"a {type(edge).__name__} edge relates no indices")


def _affine(edge: Split, indices: Indices) -> Expr:
    return sum((index * stride for index, stride in zip(indices, edge.strides, strict=True)), edge.offset)


def _combine(digits: Indices, sizes: Indices) -> Expr:
    number = digits[0] if digits else ZERO
    for digit, size in zip(digits[1:], sizes[1:], strict=True):
        number = number * size + digit
    return number


def _separate(number: Expr, sizes: Indices) -> list[Expr]:
    """The first digit keeps whatever is left over, so its size does not matter."""
    digits = []
    for size in reversed(sizes[1:]):
        digits.append(number % size)
        number //= size
    return [number, *reversed(digits)]
