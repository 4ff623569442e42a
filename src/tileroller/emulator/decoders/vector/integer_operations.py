"""The vector ALU's integer operations, on arrays with one element a lane."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tileroller.emulator.decoders.vector.operation import Operation, same_kind
from tileroller.emulator.hardware.registers import LANE, WORD, Array
from tileroller.emulator.hardware.targets import Feature

_UNARY, _BINARY, _TERNARY = (same_kind("u32", count) for count in (1, 2, 3))
_FUNNEL = "u32 = u32 u32 u16"  # the amount may be half of a register
_LANES_BELOW = np.array([(1 << lane) - 1 for lane in LANE.tolist()], np.uint64)
_LOW_BELOW, _HIGH_BELOW = _LANES_BELOW.astype(np.uint32), (_LANES_BELOW >> 32).astype(np.uint32)
_FIRST_CHOICES = 16 * LANE.repeat(4)  # of v_perm_b32, for each byte of the result
_BIT = np.arange(32, dtype=np.uint32)
# By the bytes of what is shifted. NumPy takes twice as long over a Python integer.
_SHIFT_MASKS = {2: np.array(15, np.uint16), 4: np.array(31, np.uint32), 8: np.array(63, np.uint32)}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
# Each sum and what it computes, and then the same with a carry in.
_SUMS: list[tuple[str, Callable[..., Any], str, Callable[..., Any]]] = [
    ("add", operator.add, "addc", lambda a, b, carry: a + b + carry),
    ("sub", operator.sub, "subb", lambda a, b, borrow: a - b - borrow),
    ("subrev", lambda a, b: b - a, "subbrev", lambda a, b, borrow: b - a - borrow),
]


def _wide(x: Array) -> Array:
    return x.astype(np.int64 if x.dtype.kind == "i" else np.uint64)


def _low24(x: Array) -> Any:
    return x << 8 >> 8


def saturating(compute: Callable[..., Any], a: Array, b: Array) -> Any:
    limits = np.iinfo(a.dtype)
    return np.clip(compute(a.astype(np.int64), b), limits.min, limits.max).astype(a.dtype)


def _with_carry(compute: Callable[..., Any], a: Array, *others: Array) -> Any:
    """The low 32 bits of a sum or a difference, and whether it carries or borrows."""
    exact = compute(a.astype(np.int64), *others)
    return exact.astype(np.uint32), exact >> 32 != 0


def _widening_mad(a: Array, b: Array, c: Array) -> Any:
    return a.astype(c.dtype) * b + c


def _mad_u64(a: Array, b: Array, c: Array) -> Any:
    total = _wide(a) * b + c
    return total, total < c


def _mad_i64(a: Array, b: Array, c: Array) -> Any:
    product = _wide(a) * b
    total = product + c
    return total, np.where(product ^ c < 0, total < 0, c < 0)  # bit 64 of the exact sum


def _shift_add_u64(a: Array, amount: Array, b: Array) -> Any:
    amount = amount & 7
    return (a << np.where(amount > 4, 0, amount)) + b  # hardware has no longer shifts, and takes them as none


def _extract(value: Array, offset: Array, width: Array) -> Any:
    spare = (32 - (width & 31)).astype(value.dtype)
    field = value >> (offset & 31).astype(value.dtype) << spare  # NumPy shifts by 32 give zero, as a width of 0 must
    return field >> spare


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Any:
    """Selectors 0 to 7 pick a byte, 8 to 11 spread the sign of a 16-bit half, 12 gives zeros and the rest ones."""
    words = np.empty((len(low), 4), np.uint32)
    words[:, 0], words[:, 1], words[:, 3] = low, high, 0xFF00
    choices = words.view(np.int8)
    choices[:, 8:12] = choices[:, 1:8:2] >> 7
    chosen = np.minimum(np.ascontiguousarray(selectors).view(np.uint8), 13)
    return choices.take(_FIRST_CHOICES[: len(chosen)] + chosen).view(np.uint32)


def _leading_zeros(x: Array) -> Any:
    return np.where(x == 0, WORD, 32 - np.frexp(x)[1].astype(np.int64)).astype(np.uint32)


def _trailing_zeros(x: Array) -> Any:
    return (np.frexp(x & -x)[1] - 1).astype(np.uint32)


def bitop3(table: int, a: Array, b: Array, c: Array) -> Array:
    result = np.zeros_like(a)
    for row in range(8):
        if table >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def shift_left(amount: Array, x: Array) -> Any:
    return x << (amount & _SHIFT_MASKS[x.itemsize]).astype(x.dtype, copy=False)


def shift_right(amount: Array, x: Array) -> Any:
    return x >> (amount & _SHIFT_MASKS[x.itemsize]).astype(x.dtype, copy=False)


def _median(a: Array, b: Array, c: Array) -> Any:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def _arithmetic() -> dict[str, Operation]:
    table = {
        "v_mul_lo_u32": Operation(_BINARY, np.multiply),
        "v_mul_lo_u16": Operation(same_kind("u16", 2), np.multiply, short=True),
        "v_mad_u16": Operation(same_kind("u16", 3), lambda a, b, c: a * b + c, selects_halves=True),
        "v_mad_legacy_u16": Operation(same_kind("u16", 3), lambda a, b, c: a * b + c),
        "v_mad_u32_u16": Operation("u32 = u16 u16 u32", _widening_mad, selects_halves=True),
        "v_mad_i32_i16": Operation("i32 = i16 i16 i32", _widening_mad, selects_halves=True),
        "v_mad_i16": Operation(same_kind("i16", 3), lambda a, b, c: a * b + c, selects_halves=True),
        "v_mad_u64_u32": Operation("u64 mask = u32 u32 u64", _mad_u64, wide_addend=True),
        "v_mad_i64_i32": Operation("i64 mask = i32 i32 i64", _mad_i64, wide_addend=True),
        "v_add3_u32": Operation(_TERNARY, lambda a, b, c: a + b + c),
        "v_lshl_add_u32": Operation(_TERNARY, lambda a, amount, c: (a << (amount & 31)) + c),
        "v_add_lshl_u32": Operation(_TERNARY, lambda a, b, amount: a + b << (amount & 31)),
        "v_xad_u32": Operation(_TERNARY, lambda a, b, c: (a ^ b) + c),
        "v_lshl_add_u64": Operation("u64 = u64 u32 u64", _shift_add_u64, feature=Feature.MOVE_64),
        "v_add_nc_u64": Operation(same_kind("u64", 2), np.add, short=True, feature=Feature.WIDE_VOP2),
        "v_sub_nc_u64": Operation(same_kind("u64", 2), np.subtract, short=True, feature=Feature.WIDE_VOP2),
        "v_mul_u64": Operation(same_kind("u64", 2), np.multiply, short=True, feature=Feature.WIDE_VOP2),
    }
    for name, compute, chained_name, chained in _SUMS:
        clamped = partial(saturating, compute)
        for kind in ("u32", "u16"):
            table[f"v_{name}_{kind}"] = Operation(same_kind(kind, 2), compute, short=True, saturating=clamped)
        if name != "subrev":
            table[f"v_{name}_i32"] = Operation(same_kind("i32", 2), compute, saturating=clamped)
            table[f"v_{name}_i16"] = Operation(same_kind("i16", 2), compute, saturating=clamped, selects_halves=True)
        table[f"v_{name}_co_u32"] = Operation("u32 mask = u32 u32", partial(_with_carry, compute), short=True)
        table[f"v_{chained_name}_co_u32"] = Operation(
            "u32 mask = u32 u32 mask", partial(_with_carry, chained), short=True
        )
    for kind in ("u32", "i32"):
        binary, narrow = same_kind(kind, 2), f"{kind}_{kind[0]}24"
        table |= {
            f"v_mul_hi_{kind}": Operation(binary, lambda a, b: (_wide(a) * b >> 32).astype(a.dtype)),
            f"v_mul_{narrow}": Operation(binary, lambda a, b: _low24(a) * _low24(b), short=True),
            f"v_mul_hi_{narrow}": Operation(
                binary, lambda a, b: (_wide(_low24(a)) * _low24(b) >> 32).astype(a.dtype), short=True
            ),
            f"v_mad_{narrow}": Operation(same_kind(kind, 3), lambda a, b, c: _low24(a) * _low24(b) + c),
        }
        minmax = partial(Operation, same_kind(kind, 3), feature=Feature.MINMAX)
        table[f"v_minmax_{kind}"] = minmax(lambda a, b, c: np.maximum(np.minimum(a, b), c))
        table[f"v_maxmin_{kind}"] = minmax(lambda a, b, c: np.minimum(np.maximum(a, b), c))
    for kind in ("u32", "i32", "u16", "i16"):
        ternary = partial(Operation, same_kind(kind, 3), selects_halves=kind[1:] == "16")
        table |= {
            f"v_min_{kind}": Operation(same_kind(kind, 2), np.minimum, short=True),
            f"v_max_{kind}": Operation(same_kind(kind, 2), np.maximum, short=True),
            f"v_min3_{kind}": ternary(lambda a, b, c: np.minimum(np.minimum(a, b), c)),
            f"v_max3_{kind}": ternary(lambda a, b, c: np.maximum(np.maximum(a, b), c)),
            f"v_med3_{kind}": ternary(_median),
        }
    return table


def _bitwise() -> dict[str, Operation]:
    table = {
        "v_mov_b32": Operation(_UNARY, lambda a: a, short=True),
        "v_mov_b64": Operation("u64 = u64", lambda a: a, short=True, feature=Feature.MOVE_64),
        "v_not_b32": Operation(_UNARY, np.invert, short=True),
        "v_and_b32": Operation(_BINARY, np.bitwise_and, short=True),
        "v_or_b32": Operation(_BINARY, np.bitwise_or, short=True),
        "v_xor_b32": Operation(_BINARY, np.bitwise_xor, short=True),
        "v_xnor_b32": Operation(_BINARY, lambda a, b: ~(a ^ b), short=True),
        "v_or3_b32": Operation(_TERNARY, lambda a, b, c: a | b | c),
        "v_xor3_b32": Operation(_TERNARY, lambda a, b, c: a ^ b ^ c, feature=Feature.XOR3),
        "v_and_or_b32": Operation(_TERNARY, lambda a, b, c: a & b | c),
        "v_lshl_or_b32": Operation(_TERNARY, lambda a, amount, c: a << (amount & 31) | c),
        "v_bfi_b32": Operation(_TERNARY, lambda mask, a, b: mask & a | ~mask & b),
        "v_bfm_b32": Operation(_BINARY, lambda width, at: (1 << (width & 31)) - 1 << (at & 31)),
        "v_bfe_u32": Operation(_TERNARY, _extract),
        "v_bfe_i32": Operation("i32 = i32 u32 u32", _extract),
        "v_perm_b32": Operation(_TERNARY, _permute_bytes),
        "v_alignbit_b32": Operation(_FUNNEL, lambda a, b, n: ((_wide(a) << 32 | b) >> (n & 31)).astype(a.dtype)),
        "v_alignbyte_b32": Operation(_FUNNEL, lambda a, b, n: ((_wide(a) << 32 | b) >> 8 * (n & 3)).astype(a.dtype)),
        "v_bfrev_b32": Operation(
            _UNARY, lambda a: np.bitwise_or.reduce((a[:, None] >> _BIT & 1) << 31 - _BIT, axis=1), short=True
        ),
        "v_ffbh_u32": Operation(_UNARY, _leading_zeros, short=True),
        "v_ffbh_i32": Operation("u32 = i32", lambda a: _leading_zeros(a ^ a >> 31), short=True),
        "v_ffbl_b32": Operation(_UNARY, _trailing_zeros, short=True),
        "v_bcnt_u32_b32": Operation(_BINARY, lambda a, b: np.bitwise_count(a) + b),
        "v_mbcnt_lo_u32_b32": Operation(_BINARY, lambda a, b: np.bitwise_count(a & _LOW_BELOW[: len(a)]) + b),
        "v_mbcnt_hi_u32_b32": Operation(_BINARY, lambda a, b: np.bitwise_count(a & _HIGH_BELOW[: len(a)]) + b),
        "v_prng_b32": Operation(_UNARY, lambda a: a << 1 ^ (a >> 31) * 197, short=True, feature=Feature.PRNG),
    }
    for bits in (16, 32, 64):
        amount, shift = f"u{min(bits, 32)}", partial(Operation, short=bits < 64, narrow_bus=bits == 64)
        table[f"v_lshlrev_b{bits}"] = shift(f"u{bits} = {amount} u{bits}", shift_left)
        table[f"v_lshrrev_b{bits}"] = shift(f"u{bits} = {amount} u{bits}", shift_right)
        table[f"v_ashrrev_i{bits}"] = shift(f"i{bits} = {amount} i{bits}", shift_right)
    return table


def _on_halves() -> dict[str, Operation]:
    operation = partial(Operation, feature=Feature.TRUE16)
    return {
        "v_mov_b16": operation("u16 = u16", lambda a: a, short=True),
        "v_not_b16": operation("u16 = u16", np.invert, short=True),
        "v_and_b16": operation(same_kind("u16", 2), np.bitwise_and),
        "v_or_b16": operation(same_kind("u16", 2), np.bitwise_or),
        "v_xor_b16": operation(same_kind("u16", 2), np.bitwise_xor),
        "v_cvt_u32_u16": operation("u32 = u16", lambda a: a.astype(np.uint32), short=True),
        "v_cvt_i32_i16": operation("i32 = i16", lambda a: a.astype(np.int32), short=True),
    }


def integer_operations() -> dict[str, Operation]:
    comparisons = {
        f"v_cmp_{name}_{kind}": Operation(f"mask = {kind} {kind}", compare, short=True)
        for name, compare in _COMPARISONS.items()
        for kind in ("u16", "i16", "u32", "i32", "u64", "i64")
    }
    return _arithmetic() | _bitwise() | _on_halves() | comparisons
