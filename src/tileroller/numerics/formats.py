"""The formats of quantized arrays, as data. An element is (code - zero) · scale · outer scale."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tileroller.errors import Error
from tileroller.numerics import mx
from tileroller.numerics.types import DType, bf16, e2m1, e4m3, e5m2, e5m3, e8m0, f16, f32, i4, i8, u8

Block = tuple[int, int]  # rows and columns
WHOLE = -1
ROW: Block = 1, WHOLE
MATRIX: Block = WHOLE, WHOLE
_ANY_FLOAT = f32, f16, bf16


@dataclass(frozen=True)
class Format:
    name: str
    codes: DType
    scales: tuple[DType, ...]  # the types that they may have. One of 8 bits may come as plain bytes
    block: int | None = None  # how many codes share a scale, unless each array says so itself
    usual_block: Block = MATRIX  # where `quantize` is left to choose
    has_outer_scale: bool = False  # whether `quantize` makes one

    @property
    def row_multiple(self) -> int:
        """Packed codes are read 32 at a time."""
        return mx.BLOCK if self.block or self.codes.bits < 8 else 1

    @property
    def has_zeros(self) -> bool:
        """Whether it may."""
        return self.codes.is_integer


FORMATS = {
    each.name: each
    for each in (
        *(Format(name, codes, (e8m0,), mx.BLOCK) for name, codes in mx.FORMATS.items()),
        Format("nvfp4", e2m1, (e4m3,), 16, has_outer_scale=True),
        Format("int4", i4, _ANY_FLOAT, usual_block=(1, 128)),
        Format("int8", i8, _ANY_FLOAT, usual_block=ROW),
        Format("e4m3", e4m3, _ANY_FLOAT),
        Format("e5m2", e5m2, _ANY_FLOAT),
    )
}


def spelled(codes: DType, scales: DType, block: int) -> str:
    return f"{codes}:{scales}:{block}"


# Their relatives that matrix units take, which have no names of their own
_SPELLED = {
    name: Format(name, codes, (scales,), block, has_outer_scale=scales is not e8m0)
    for codes, scales, block in product(mx.FORMATS.values(), (e8m0, e4m3, e5m3), (16, 32))
    for name in [spelled(codes, scales, block)]
}
_SPELLED |= {spelled(x.codes, x.scales[0], x.block): x for x in FORMATS.values() if x.block}


def find_format(name: object) -> Format:
    if isinstance(name, str) and (format := FORMATS.get(name.lower(), _SPELLED.get(name.lower()))):
        return format
    raise Error(f"unknown format {name!r}; use one of {', '.join(FORMATS)}, or codes:scales:block as in e2m1:e5m3:16")


def checked_block(block: Any, format: Format) -> int | Block | None:
    lengths = [*block] if isinstance(block, tuple | list) and len(block) == 2 else [block]
    if block is None:
        return format.block
    if not all(isinstance(x, int | np.integer) and not isinstance(x, bool) and x > 0 for x in lengths):
        raise Error(f"block is {block!r}; give a length, or rows and columns such as (128, 128)")
    rows, columns = [1, *map(int, lengths)][-2:]
    if format.block and (rows, columns) != (1, format.block):
        raise Error(f"block is {block!r}, and {format.name} has blocks of {format.block}; leave it out")
    return (rows, columns) if len(lengths) == 2 and not format.block else columns


def rows_and_columns(block: int | Block, axis: int = -1) -> Block:
    return block if isinstance(block, tuple) else (1, block) if axis == -1 else (block, 1)


def held_as(dtype: DType) -> DType:
    """The type of an array that `quantize` makes of such elements. Not every framework has the narrow ones."""
    return u8 if dtype.bits <= 8 and dtype is not i8 else dtype
