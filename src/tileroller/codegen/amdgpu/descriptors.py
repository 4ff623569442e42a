"""The scalar words that describe memory to a buffer instruction, or to gfx1250's Tensor Data Mover."""

from tileroller.codegen.lane.statements import TensorMap
from tileroller.codegen.lane.words import halves
from tileroller.codegen.lowering import Lowering
from tileroller.expr import ONE, ZERO, Expr, const, maximum, node, select, total
from tileroller.numerics.types import u32

BUFFER_BYTES = 2**31  # every buffer claims this size, so this is also an offset that is out of range


def _words(*words: Expr | int) -> Expr:
    return node("descriptor", tuple(const(word, u32) if isinstance(word, int) else word for word in words), u32)


def buffer(base: Expr, is_open: Expr, flags: int) -> Expr:
    """All are lowered. A buffer that is not open is empty. Without flags, the size starts at bit 57.

    No address reaches the fields above it.
    """
    low, high = halves(base)
    size = select(is_open, const(BUFFER_BYTES if flags else BUFFER_BYTES >> 7, u32), 0)
    return _words(low, high, size, flags)


def tensor(lower: Lowering, of: TensorMap, offset: Expr, start: tuple[Expr, ...], guard: Expr) -> tuple[Expr, Expr]:
    """The two groups for one box. Its extents count from its own corner, and what is beyond them loads as zero."""
    address = of.address + total(
        (x * pitch, 1) for x, pitch in zip(start, (of.element_bytes * ONE, *of.strides), strict=True)
    )
    width, height = (
        lower(select(guard, maximum(size - x, 0), ZERO)) for size, x in zip(of.sizes[:2], start, strict=False)
    )
    low, high = halves(lower.wide(address))
    pitch_low, pitch_high = halves(lower.wide(of.strides[0] // of.element_bytes))
    flags = (of.element_bytes.bit_length() - 1) << 16 | _padding(of)
    first = _words(1, lower(offset), low, (high & (2**25 - 1)) | 2**31)
    # The tensor's extents each straddle two words.
    extents = width << 16, (width >> 16) | (height << 16), (height >> 16) | (of.box[0] << 16)
    return first, _words(flags, *extents, of.box[1], pitch_low, pitch_high & 0xFFFF, 0)


def _padding(of: TensorMap) -> int:
    """Whether there is any, after how many words, and how many it has."""
    if not of.padding:
        return 0
    row_words = of.box[0] * of.element_bytes // 4
    return (1 << 20) | ((row_words.bit_length() - 2) << 22) | ((of.padding // 4 - 1) << 25)
