"""The vector ALU's floating-point operations and conversions, on arrays with one element a lane."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tileroller.emulator.decoders.vector.operands import DTYPES
from tileroller.emulator.decoders.vector.operation import Operation, same_kind
from tileroller.emulator.hardware import floats
from tileroller.emulator.hardware.floats import bits_of, encode, encode_stochastic, fma, maximum, minimum, values_of
from tileroller.emulator.hardware.registers import Array
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.instruction import Trait

Function = Callable[..., Any]

# Each test, its name, and the name of its negation.
_COMPARISONS: list[tuple[Function, str, str]] = [
    (np.less, "lt", "nlt"),
    (np.equal, "eq", "neq"),
    (np.less_equal, "le", "nle"),
    (np.greater, "gt", "ngt"),
    (np.greater_equal, "ge", "nge"),
    (lambda a, b: (a < b) | (a > b), "lg", "nlg"),
    (lambda a, b: (a == a) & (b == b), "o", "u"),
]
_ROUNDINGS: dict[str, Function] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rndne": np.rint,
    "fract": lambda x: np.minimum(x - np.floor(x), 1 - np.finfo(x.dtype).epsneg),
    "frexp_mant": lambda x: np.frexp(x)[0],
}
_ROOTS: dict[str, Function] = {"rcp": np.reciprocal, "rsq": lambda x: 1 / np.sqrt(x), "sqrt": np.sqrt}
_SERIES: dict[str, Function] = {
    "exp": np.exp2,
    "log": np.log2,
    "sin": lambda turns: np.sin(2 * np.pi * np.fmod(turns, 1)),
    "cos": lambda turns: np.cos(2 * np.pi * np.fmod(turns, 1)),
}
# What a target needs for the FMA that accumulates, and for those with a literal.
_SHORT_FMAS = {
    "f16": (Feature.FMAC_F16, Feature.FMAC_F16),
    "f32": (None, Feature.FMA_LITERAL),
    "f64": (Feature.FMAC_F64, Feature.WIDE_VOP2),
}


def _negated(test: Function, a: Array, b: Array) -> Any:
    return ~test(a, b)


def _in_f64(function: Function, x: Array) -> Any:
    return function(x.astype(np.float64)).astype(x.dtype)


def _cast(dtype: Any, x: Array) -> Array:
    return x.astype(dtype)


def _median(a: Array, b: Array, c: Array) -> Array:
    low, high = minimum(a, b), maximum(a, b)
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), minimum(low, c), maximum(low, minimum(high, c)))


def _unfused(a: Array, b: Array, c: Array) -> Any:
    return floats.flush(a * b) + c


def _exponent(x: Array) -> Array:
    return np.where(np.isfinite(x), np.frexp(x)[1], 0)


def _join(low: Array, high: Array) -> Any:
    """Two values side by side, as an unsigned integer twice as wide."""
    both = np.empty(2 * len(low), low.dtype)
    both[::2], both[1::2] = low, high
    return both.view(f"u{2 * low.itemsize}")


def _encode_pair(name: str, low: Array, high: Array) -> Any:
    return _join(encode(name, low), encode(name, high))


def _decode(name: str, codes: Array) -> Any:
    return values_of(name)[codes].astype(np.float32)


def _decode_pair(name: str, codes: Array) -> Any:
    return _join(_decode(name, codes & 0xFF), _decode(name, codes >> 8))


def _f16_toward_zero(x: Array) -> Any:
    nearest = x.astype(np.float16)
    return bits_of(nearest) - (np.abs(nearest) > np.abs(x))


def _dot_bf16(a: Array, b: Array, c: Array) -> Any:
    """Takes denormals as zero. AMD's guides say that it rounds to nearest, but it has been measured to truncate."""
    a_low, a_high, b_low, b_high, addend = (
        floats.flush(_decode("bf16", codes)) for codes in (a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16, c)
    )
    return (bits_of(floats.flush(a_low * b_low + a_high * b_high + addend)) >> 16).astype(np.uint16)


def _byte_to_f32(byte: int, x: Array) -> Any:
    return (x >> 8 * byte & 0xFF).astype(np.float32)


def _chained(first: Function, second: Function, a: Array, b: Array, c: Array) -> Any:
    return second(first(a, b), c)


def _propagating_extremes(kind: str, target: Target) -> dict[str, Operation]:
    """The minimum and maximum of IEEE 754-2019, which a NaN wins. gfx950 has only those of three f32."""
    choices = {"minimum": partial(floats.propagating, minimum), "maximum": partial(floats.propagating, maximum)}
    gfx12, table = target.generation == 12, {}
    for name, choose in choices.items():
        if gfx12:
            table[name] = Operation(same_kind(kind, 2), choose)
        for then, choose_again in choices.items():
            if (gfx12 and kind != "f64") or (kind == "f32" and then == name):
                table[f"{name}3" if then == name else name + then] = Operation(
                    same_kind(kind, 3), partial(_chained, choose, choose_again), feature=Feature.MINIMUM3
                )
    return table


def _arithmetic(kind: str, target: Target) -> dict[str, Operation]:
    unary, binary, ternary = (same_kind(kind, count) for count in (1, 2, 3))
    half, double = kind == "f16", kind == "f64"
    fused = Trait.FMA_F64 if double else Trait.NONE
    exponent = "i16" if half else "i32"
    table = {
        "add": Operation(binary, np.add, short=not double),
        "mul": Operation(binary, np.multiply, short=not double),
        "min": Operation(binary, minimum, short=not double),
        "max": Operation(binary, maximum, short=not double),
        "fma": Operation(ternary, fma, selects_halves=half, trait=fused),
        "ldexp": Operation(f"{kind} = {kind} {exponent}", np.ldexp, short=half),
        f"frexp_exp_{exponent}": Operation(f"{exponent} = {kind}", _exponent, short=True),
        "div_fixup": Operation(ternary, floats.division_fixup, selects_halves=half),
        "cmp_class": Operation(
            f"mask = {kind} {'u16' if half else 'u32'}", floats.classify, short=True, exact_bits=True
        ),
    }
    table |= {name: Operation(unary, function, short=True) for name, function in _ROUNDINGS.items()}
    for name, function in (_ROOTS if double else _ROOTS | _SERIES).items():
        compute = partial(_in_f64, function)
        table[name] = Operation(unary, compute, short=True, flushes=kind == "f32", trait=Trait.TRANSCENDENTAL)
    for test, name, opposite in _COMPARISONS:
        table[f"cmp_{name}"] = Operation(f"mask = {kind} {kind}", test, short=True)
        table[f"cmp_{opposite}"] = Operation(f"mask = {kind} {kind}", partial(_negated, test), short=True)
    if not double:
        table |= {
            "sub": Operation(binary, np.subtract, short=True),
            "subrev": Operation(binary, lambda a, b: b - a, short=True),
            "min3": Operation(ternary, partial(_chained, minimum, minimum), selects_halves=half),
            "max3": Operation(ternary, partial(_chained, maximum, maximum), selects_halves=half),
            "med3": Operation(ternary, _median, selects_halves=half),
            "minmax": Operation(ternary, partial(_chained, minimum, maximum), feature=Feature.MINMAX),
            "maxmin": Operation(ternary, partial(_chained, maximum, minimum), feature=Feature.MINMAX),
        }
    fmac, with_literal = _SHORT_FMAS[kind]
    table |= {
        "fmamk": Operation(ternary, fma, short=True, literal_at=1, feature=with_literal),
        "fmaak": Operation(ternary, fma, short=True, literal_at=2, feature=with_literal),
        "fmac": Operation(ternary, fma, short=True, accumulates=True, trait=fused, feature=fmac),
    }
    if not half:
        table |= {
            "div_scale": Operation(f"{kind} mask = {kind} {kind} {kind}", floats.division_scale),
            "div_fmas": Operation(f"{ternary} mask", floats.division_fma, trait=Trait.DIV_FMAS),
        }
    if kind == "f32":
        unfused = partial(Operation, ternary, _unfused, flushes=True, feature=Feature.MAD_F32)
        table |= {
            "mad": unfused(),
            "mac": unfused(short=True, accumulates=True),
            "madmk": unfused(short=True, literal_at=1),
            "madak": unfused(short=True, literal_at=2),
            "rcp_iflag": table["rcp"],
        }
    table |= _propagating_extremes(kind, target)
    if target.generation == 12:
        for name in table.keys() & {"min", "max", "min3", "max3", "med3", "minmax", "maxmin"}:
            table[name] = replace(table[name], compute=partial(floats.ignoring_signals, table[name].compute))
    return {f"v_{name}_{kind}": operation for name, operation in table.items()}


def _conversions(target: Target) -> dict[str, Operation]:
    table = {
        "v_pack_b32_f16": Operation("u32 = f16 f16", _join, selects_halves=True),
        "v_cvt_pkrtz_f16_f32": Operation("u32 = f32 f32", lambda a, b: _join(_f16_toward_zero(a), _f16_toward_zero(b))),
        "v_cvt_f32_bf16": Operation(
            "f32 = u16", partial(_decode, "bf16"), short=True, exact_bits=True, feature=Feature.CONVERSIONS_16
        ),
    }
    for pair in ("f32 f16", "f32 f64", "f32 i32", "f32 u32", "f64 i32", "f64 u32", "f16 i16", "f16 u16"):
        for result, source in (pair.split(), pair.split()[::-1]):
            convert = partial(_cast if result[0] == "f" else floats.to_integer, DTYPES[result])
            table[f"v_cvt_{result}_{source}"] = Operation(f"{result} = {source}", convert, short=True)
    for byte in range(4):
        table[f"v_cvt_f32_ubyte{byte}"] = Operation("f32 = u32", partial(_byte_to_f32, byte), short=True)
    for name in ("f16", "bf16"):
        table[f"v_cvt_pk_{name}_f32"] = Operation(
            "u32 = f32 f32", partial(_encode_pair, name), feature=Feature.CONVERSIONS_16
        )
        table[f"v_cvt_sr_{name}_f32"] = Operation(
            "u16 = f32 u32", partial(encode_stochastic, name), selects_halves=True, feature=Feature.STOCHASTIC_16
        )
    widening = partial(Operation, short=True, selects_halves=target.generation == 12, feature=Feature.FP8)
    narrowing = partial(Operation, selects_halves=True, feature=Feature.FP8)
    for alias, name in (("fp8", target.fp8), ("bf8", target.bf8)):
        table |= {
            f"v_cvt_f32_{alias}": widening("f32 = u8", partial(_decode, name)),
            f"v_cvt_pk_f32_{alias}": widening("u64 = u16", partial(_decode_pair, name)),
            f"v_cvt_pk_{alias}_f32": narrowing("u16 = f32 f32", partial(_encode_pair, name)),
            f"v_cvt_sr_{alias}_f32": narrowing("u8 = f32 u32", partial(encode_stochastic, name)),
        }
    return table


def float_operations(target: Target) -> dict[str, Operation]:
    table = _arithmetic("f16", target) | _arithmetic("f32", target) | _arithmetic("f64", target) | _conversions(target)
    table["v_dot2_bf16_bf16"] = Operation(
        "u16 = u32 u32 u16", _dot_bf16, selects_halves=True, only_integer_constants=True, feature=Feature.DOT_BF16
    )
    return table
