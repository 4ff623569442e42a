"""Element-wise operations."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Literal

from tileroller.expr import TRUE, Expr, apply, const, convert, maximum, minimum, select
from tileroller.numerics.types import DType, as_dtype, boolean, f32, f64, i32, i64, working_type
from tileroller.tracing.promotion import Strength, compare, computed_in, in_type
from tileroller.tracing.recording import refuse, sizes
from tileroller.tracing.value import (
    Value,
    as_stored,
    as_value,
    checked,
    elementwise,
    result_type,
    scalar,
    strongest,
    unchecked,
)

OperandClass = Literal["number", "sum", "float", "bits"]
Side = Literal["below", "above"]
_LARGEST_UNROLLED_POWER = 16


def arithmetic(
    function: Callable[..., Expr],
    *operands: object,
    kind: OperandClass = "number",
    on_booleans: Callable[..., Expr] | None = None,
    clamped: Side | None = None,
) -> Value:
    values = [as_value(operand) for operand in operands]
    dtype = result_type(values, strength := strongest(*values))
    if kind == "bits" and dtype.is_float:
        refuse(f"& | ^ ~ << and >> need conditions or integers, not {dtype}; put comparisons in parentheses")
    if kind == "float" and not dtype.is_float:
        dtype = f32 if strength is Strength.ARRAY else f64
    elif dtype is boolean and on_booleans and (kind == "bits" or strength > Strength.NUMBER):
        function = on_booleans
    elif dtype is boolean:
        dtype = i32 if strength > Strength.NUMBER else i64

    def element(*elements: Expr) -> Expr:
        wanted = computed_in(dtype, elements, may_cancel=kind == "sum")
        result = function(*(in_type(x, own.dtype, wanted) for x, own in zip(elements, values, strict=True)))
        if dtype is i64 and strength is Strength.NUMBER:
            return _without_overflow(result)
        return convert(result, f32) if dtype is not f64 and any(x.dtype is f32 for x in elements) else result

    # Sums and products of 8-bit integers have 32 bits, so a constant in them may too.
    values = [
        fitted(value, working_type(dtype) if _is_known(value) and not clamped else dtype, clamped) for value in values
    ]
    return elementwise(dtype, element, *values, strength=strength)


def _is_known(value: Value) -> bool:
    """A number that is written in the function, or that follows from sizes."""
    return value.is_number and sizes().knows(value.element)


def fitted(value: Value, dtype: DType, clamped: Side | None = None) -> Value:
    """A whole number beside integers of `dtype`. Where it is a limit that never binds, it may be `clamped`."""
    if value.strength > Strength.NUMBER or not value.dtype.is_integer or not dtype.is_integer or dtype is i64:
        return value
    number, wide = value.element, working_type(dtype)
    is_above = TRUE if clamped == "below" else number >= dtype.least
    is_below = TRUE if clamped == "above" else number <= dtype.largest
    name = number.value if number.op == "const" else "a whole number"
    if clamped:
        number = maximum(number, wide.least) if clamped == "below" else minimum(number, wide.largest)
    message = f"{name} does not fit {dtype}; convert the array to a wider type with astype"
    return scalar(checked(number, unchecked(is_above & is_below), message))


def _without_overflow(result: Expr) -> Expr:
    """Python's integers never wrap around, and ours have 64 bits."""

    @cache
    def estimate(x: Expr) -> Expr:
        if x.op in ("shl", "left_shift"):
            return estimate(x.args[0]) * apply("power_of_two", estimate(x.args[1]))
        is_growing = x.op in ("add", "sub", "mul", "neg", "power")
        return apply(x.op, *map(estimate, x.args)) if is_growing else convert(x, f64)

    size = estimate(unchecked(result))
    if size.op == "convert":
        return result
    return checked(result, apply("abs", size) < 2.0**63, "a whole number grows past 64 bits; give a float")


def compared(op: str, a: object, b: object) -> Value:
    """A whole number that is known to fit needs no more bits than the array beside it."""
    values = [as_value(a), as_value(b)]
    typed = list(map(as_stored, values))
    for i, (own, other) in enumerate(zip(typed, typed[::-1], strict=True)):
        if own.dtype is i64 and other.dtype.is_integer and _is_known(own):
            wide, number = working_type(other.dtype), unchecked(own.element)
            if sizes().holds((number >= wide.least) & (number <= wide.largest)):
                typed[i] = Value((), wide, own.element, own.strength)
    return elementwise(boolean, lambda *elements: compare(op, typed, elements), *values, strength=strongest(*values))


def astype(value: Value, dtype: object) -> Value:
    target = as_dtype(dtype)
    return elementwise(target, lambda x: in_type(x, value.default_type, target), as_value(value))


def where(condition: Value, *choices: Value) -> Value:
    strength = strongest(condition, *choices)
    dtype = result_type(choices, strength if strongest(*choices) is Strength.NUMBER else strongest(*choices))

    def choose(holds: Expr, *elements: Expr) -> Expr:
        wanted = computed_in(dtype, elements)
        a, b = (in_type(element, own.dtype, wanted) for element, own in zip(elements, choices, strict=True))
        return select(in_type(holds, condition.dtype, boolean), a, b)

    return elementwise(dtype, choose, condition, *(fitted(choice, dtype) for choice in choices), strength=strength)


def inverted(value: Value) -> Value:
    ones = value.dtype.largest if value.dtype.kind == "u" else -1
    return arithmetic(lambda x: x ^ ones, value, kind="bits", on_booleans=operator.invert)


def magnitude(value: Value) -> Value:
    def size(x: Expr) -> Expr:
        return apply("abs", x) if x.dtype.is_float else select(x < 0, -x, x)

    return value if value.dtype is boolean else arithmetic(size, value)


def shifted(op: Literal["shl", "shr"], value: object, count: object) -> Value:
    def shift(x: Expr, by: Expr) -> Expr:
        is_plain = by.op == "const" and 0 <= by.value < x.dtype.bits
        return apply(op if is_plain else "left_shift" if op == "shl" else "right_shift", x, by)

    return arithmetic(shift, value, count, kind="bits")


def power(base: object, exponent: object) -> Value:
    values = as_value(base), as_value(exponent)
    is_whole = not any(value.default_type.is_float for value in values)
    if is_whole and _is_known(values[1]) and values[1].dtype is not boolean and sizes().holds(values[1].element < 0):
        if not values[0].is_number:
            refuse("integers cannot have negative powers; convert them with astype")
        values = scalar(convert(values[0].element, f64)), values[1]

    def raised(x: Expr, by: Expr) -> Expr:
        if by.op == "const" and by.value in range(_LARGEST_UNROLLED_POWER + 1):
            return reduce(operator.mul, [x] * int(by.value)) if by.value else const(1, x.dtype)
        if by.op == "const" and by.value in (0.5, -1):  # as NumPy does
            return apply("square_root", x) if by.value > 0 else 1 / x
        if is_whole and x.dtype.kind == "i":
            by = checked(by, by >= 0, "integers cannot have negative powers; convert them with astype")
        return apply("power", x, by)

    return arithmetic(raised, *values)
