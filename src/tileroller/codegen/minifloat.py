"""Floats of 8 bits or fewer, in integer arithmetic, for targets that cannot convert them."""

from tileroller.expr import Expr, apply, bitcast, const, equal, minimum, select
from tileroller.numerics.types import DType, e5m2, e5m3, e8m0, f32, u32

_NAN, _INFINITY = 0x7FC00000, 0x7F800000


def bias_gap(dtype: DType) -> int:
    """By how much the exponent's bias is less than that of f32 and bf16."""
    return 126 + dtype.least_exponent


def decode(word: Expr, dtype: DType) -> Expr:
    """The f32 for the code in a word's low bits."""
    if dtype is e8m0:
        code = word & 0xFF
        return bitcast(select(equal(code, 0xFF), _NAN, apply("max", code << 23, 2**22)), f32)
    top = 2 ** (dtype.bits - (dtype is not e5m3))
    size, sign = word & (top - 1), 0 if dtype is e5m3 else (word << (32 - dtype.bits)) & 2**31
    # With its fields in an f32's places a code is off by a power of two, subnormal or not.
    in_place = (size << (23 - dtype.mantissa_bits)) | sign
    bits = bitcast(bitcast(in_place, f32) * 2.0 ** bias_gap(dtype), u32)
    if dtype is e5m2:
        bits = select(size >= 0x7C, (size << 21) | sign | _INFINITY, bits)
    elif dtype.nan_code is not None:
        bits = select(equal(word & 0xFF if dtype.nan_code == top else size, dtype.nan_code), _NAN, bits)
    return bitcast(bits, f32)


def encode(x: Expr, dtype: DType) -> Expr:
    """The nearest code, ties to even. It saturates, and a type with no NaN gets zero for one."""
    size = bitcast(minimum(apply("abs", x), dtype.largest), u32)
    if dtype is e8m0:
        return select(x > 0, select(size >= 3 * 2**21, (size + 2**22) >> 23, 0), dtype.nan_code or 0)
    dropped, smallest_normal = 23 - dtype.mantissa_bits, 2.0**dtype.least_exponent
    under_half, is_odd = 2 ** (dropped - 1) - 1, (size >> dropped) & 1
    normal = (size + (under_half - (bias_gap(dtype) << 23)) + is_odd) >> dropped
    ruler = const(smallest_normal * 2**dropped, f32)  # its last bit is worth one subnormal step
    subnormal = bitcast(bitcast(size, f32) + ruler, u32) - bitcast(ruler, u32)
    code = select(bitcast(size, f32) < smallest_normal, subnormal, normal)
    signed = code if dtype is e5m3 else code | ((bitcast(x, u32) >> 31) << (dtype.bits - 1))
    if dtype.nan_code == 2 ** (dtype.bits - 1):  # in the place of negative zero
        signed = select(equal(code, 0), 0, signed)
    return select(equal(x, x), signed, dtype.nan_code or 0)
