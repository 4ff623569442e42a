"""What `quantize` is asked for, and what follows from that and the format."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from tileroller.errors import Error
from tileroller.numerics.formats import MATRIX, ROW, WHOLE, Block, Format, checked_block, find_format, rows_and_columns
from tileroller.numerics.types import DType


class Recipe(NamedTuple):
    format: Format
    block: Block
    zero_points: bool

    @staticmethod
    def of(name: object, block: Any = None, zero_points: object = False) -> "Recipe":
        format = find_format(name)
        if not isinstance(zero_points, bool | np.bool_):
            raise Error(f"zero_points is {zero_points!r}; give True or False")
        if zero_points and not format.has_zeros:
            raise Error(f"{format.name} has no zero points; only the integer formats do")
        lengths = tuple(block) if isinstance(block, tuple | list) else (1, block)
        if not format.block and all(isinstance(x, int) for x in lengths) and lengths in (ROW, MATRIX):
            return Recipe(format, ROW if lengths == ROW else MATRIX, bool(zero_points))
        checked = checked_block(block, format)
        return Recipe(format, rows_and_columns(checked) if checked else format.usual_block, bool(zero_points))

    @property
    def arrays(self) -> tuple[str, ...]:
        """Those of the `Quantized`, in the order in which a kernel returns them."""
        return ("data", "scales", *["zeros"] * self.zero_points, *["outer_scale"] * self.format.has_outer_scale)

    @property
    def given_block(self) -> int | Block | None:
        """As `Quantized` takes it. The scales of whole rows or matrices broadcast, and need none."""
        rows, columns = self.block
        return None if columns == WHOLE else columns if rows == 1 else self.block

    def scale_type(self, source: DType) -> DType:
        """Pairs of integer codes are decoded fastest with a scale of the other operand's type."""
        allowed = self.format.scales
        return source if self.format.codes.is_integer and source in allowed else allowed[0]

    def check(self, source: DType, shape: tuple[int, ...], shown: object) -> None:
        """`shape` may have the sizes of a trace."""
        multiple = self.format.row_multiple
        if not source.is_float or not shape or shape[-1] % multiple:
            rows = f"of a multiple of {multiple}" if multiple > 1 else "of any length"
            raise Error(f"cannot quantize {shown!s}; give floats in rows {rows}")
        if self.block[0] > 1 and len(shape) < 2:
            raise Error(f"cannot quantize {shown!s}; blocks of {self.block} need a matrix")


class Assembling(Protocol):
    def __call__(self, arrays: Iterator[Any], /) -> Any:
        """Takes some of a call's results, and makes one object of them."""


class Assembler(NamedTuple):
    """Makes the caller's object of a recipe's arrays. `make` is `Quantized`, which the layers below it cannot name."""

    make: Callable[..., Any]
    recipe: Recipe

    def __call__(self, arrays: Iterator[Any]) -> Any:
        parts = {name: next(arrays) for name in self.recipe.arrays}
        return self.make(**parts, format=self.recipe.format.name, block=self.recipe.given_block)
