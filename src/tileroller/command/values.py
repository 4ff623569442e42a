"""The values that a traced function computes with.

A value is a rule for its element at given axes, so transposes and broadcasts cost nothing: they only change
which axes reach the loads. Its `dtype` is what it would be stored as; arithmetic is done in the working type.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from math import prod
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from tileroller import command as _package
from tileroller.command.limits import check_chain, count_operation
from tileroller.command.recording import current_trace, refuse
from tileroller.command.tensor import swap_last_two
from tileroller.command.unfusable import Unfusable
from tileroller.expr import Expr, apply, const, convert, select
from tileroller.numerics.types import DType, as_dtype, bf16, boolean, f32, f64, i32, i64, wider, working_type

Axes = tuple[str | None, ...]
Shape = tuple[int, ...]
Kind = Literal["number", "float", "bits", "test"]
Method = Callable[["Value", object], "Value"]
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.matmul: operator.matmul,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
}


@dataclass
class Space:
    """The axes of one trace, and the elements worked out so far."""

    sizes: dict[str, int]
    elements: dict[tuple[int, Axes], Expr] = field(default_factory=dict)
    depths: dict[Expr, int] = field(default_factory=dict)

    def element(self, value: Value, axes: Axes) -> Expr:
        """The element of `value`, broadcast against the last of `axes`."""
        own = axes[len(axes) - len(value.shape) :]
        own = tuple(
            axis if axis and self.sizes[axis] == size else None for axis, size in zip(own, value.shape, strict=True)
        )
        if (id(value), own) not in self.elements:
            self.elements[id(value), own] = value.rule(self, own)
            check_chain(self.elements[id(value), own], self.depths)
        return self.elements[id(value), own]

    def depth_axis(self, size: int) -> str:
        """Products of one depth share an axis, and so a loop."""
        depths = {known: axis for axis, known in self.sizes.items() if axis.startswith("k")}
        axis = depths.get(size, f"k{len(depths)}")
        self.sizes[axis] = size
        return axis


def traced(name: str, *given: object) -> list[Value]:
    """The arguments of a function that users call."""
    if current_trace() is None:
        refuse(f"{name} works only inside a function that is decorated with tileroller.kernel")
    return [as_value(x) for x in given]


def _both_ways(function: Callable[..., Expr], kind: Kind = "number") -> tuple[Method, Method]:
    return (lambda a, b: arithmetic(function, a, b, kind=kind)), (lambda a, b: arithmetic(function, b, a, kind=kind))


def _shifted(shift: Callable[..., Expr], value: Value, count: object) -> Value:
    if not (value.dtype.is_integer and value.dtype.bits <= 32 and isinstance(count, Integral) and 0 <= int(count) < 32):
        refuse(f"cannot shift {value!r} by {count!r}; shift an integer of up to 32 bits by a constant below 32")
    return arithmetic(lambda x: shift(x, int(count)), value)


@dataclass(frozen=True, eq=False, repr=False)
class Value(Unfusable):
    """An array inside a kernel. A Python number is `weak`: it takes the type of what it is combined with."""

    shape: Shape
    dtype: DType
    rule: Callable[[Space, Axes], Expr]
    weak: bool = False
    depth: int = 0
    has_array: bool = False  # an array of no dimensions is weak too, as in PyTorch
    is_quantized: bool = False  # its dtype is only that of its codes
    literal: int | None = None  # if it is a whole number that is written in the function
    lacks: str | None = None  # "m" or "n", if it comes of a batch of products with a vector

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0] if self.shape else refuse(f"{self!r} has no dimensions, and so no length")

    @property
    def default_type(self) -> DType:
        """What it is stored as. Python's numbers have 64 bits only so that they can become any type."""
        if self.is_quantized:
            return f32
        return {f64: f32, i64: i32}.get(self.dtype, self.dtype) if self.weak and not self.has_array else self.dtype

    @property
    def T(self) -> Value:
        """With the last two dimensions exchanged."""
        return self if self.ndim < 2 else Transposed.of(self)

    mT = T

    def astype(self, dtype: object) -> Value:
        """Rounded to `dtype`, which is also what it will be stored as."""
        target = as_dtype(dtype)
        return derived(target, lambda x: convert(convert(x, target), working_type(target)), self)

    def stored_as(self, dtype: DType) -> Value:
        """Not rounded yet, so that an `out=` of a wider type loses nothing."""
        return Value(self.shape, dtype, self.rule, depth=self.depth, lacks=self.lacks)

    def __matmul__(self, other: object) -> Value:
        return _package.products.product(self, as_value(other))

    def __rmatmul__(self, other: object) -> Value:
        return _package.products.product(as_value(other), self)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv, "float")
    __and__, __rand__ = _both_ways(operator.and_, "bits")
    __or__, __ror__ = _both_ways(operator.or_, "bits")
    __xor__, __rxor__ = _both_ways(operator.xor, "bits")
    __lt__, __gt__ = _both_ways(operator.lt, "test")
    __le__, __ge__ = _both_ways(operator.le, "test")
    __eq__ = _both_ways(partial(apply, "eq"), "test")[0]  # type: ignore[assignment]
    __ne__ = _both_ways(partial(apply, "ne"), "test")[0]  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __lshift__(self, count: object) -> Value:
        return _shifted(operator.lshift, self, count)

    def __rshift__(self, count: object) -> Value:
        return _shifted(operator.rshift, self, count)

    def __pow__(self, exponent: Any, modulus: object = None) -> Value:
        if modulus is not None:
            self.__mod__(modulus)
        if not isinstance(exponent, Real) or exponent not in range(1, 17):
            refuse(f"the exponent is {exponent!r}; use a whole number from 1 to 16 that is written in the function")
        return arithmetic(lambda x: reduce(operator.mul, [x] * int(float(exponent))), self)

    def __invert__(self) -> Value:
        return arithmetic(operator.invert, self, kind="bits")

    def __abs__(self) -> Value:
        return arithmetic(lambda x: apply("abs", x) if x.dtype.is_float else select(x < 0, -x, x), self)

    def __neg__(self) -> Value:
        return arithmetic(operator.neg, self)

    def __pos__(self) -> Value:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, first: object, *others: object, **options: object) -> Any:
        """A NumPy scalar on the left of an operator arrives here."""
        if method != "__call__" or options or ufunc not in _UFUNCS or first is self:
            self.__array__()
        return _UFUNCS[ufunc](as_value(first[()] if isinstance(first, np.ndarray) else first), *others)


@dataclass(frozen=True, eq=False, repr=False)
class Transposed(Value):
    """Known apart from other values so that a transposed result is a transposed store."""

    original: Value | None = None

    @staticmethod
    def of(value: Value) -> Value:
        if isinstance(value, Transposed) and value.original is not None:
            return value.original

        def rule(space: Space, axes: Axes) -> Expr:
            return space.element(value, swap_last_two(axes))

        return Transposed(
            swap_last_two(value.shape),
            value.dtype,
            rule,
            depth=value.depth,
            is_quantized=value.is_quantized,
            lacks=value.lacks,
            original=value,
        )


def scalar(value: Expr) -> Value:
    return Value((), value.dtype, lambda space, axes: value, weak=True)


def only_element(value: Value) -> Value:
    """Of an array that has one, so that its dimensions are not broadcast into the result."""
    return replace(value, shape=(), rule=lambda space, axes: space.element(value, (None,) * value.ndim))


def as_value(given: object) -> Value:
    if isinstance(given, Value):
        return given
    if isinstance(given, bool | np.bool_):
        return scalar(const(bool(given), boolean))
    if isinstance(given, Integral) and _holds(i64, int(given)):
        return replace(scalar(const(int(given), i64)), literal=int(given))
    if getattr(given, "shape", None) is not None and not isinstance(given, np.generic):
        refuse("an array from outside cannot be used inside a kernel; pass it as an argument of the function")
    if not isinstance(given, Real | bf16.numpy.type):
        refuse(f"{given!r:.60} is used where a kernel needs an array or a real number")
    try:
        return scalar(const(float(given), f64))
    except OverflowError:
        refuse("this number is too large for any type; use inf")


def _holds(dtype: DType, number: int) -> bool:
    return dtype.least <= number <= dtype.largest


def check_literals(dtype: DType, *values: Value) -> None:
    """A whole number would otherwise wrap around without a word."""
    for value in values:
        if dtype.is_integer and value.literal is not None and not _holds(working_type(dtype), value.literal):
            refuse(f"{value.literal} does not fit {dtype}; convert the array to a wider type with astype")


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [
        set(sizes) - {1} for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    ]
    if any(len(sizes) > 1 for sizes in columns):
        refuse(f"shapes {' and '.join(map(str, shapes))} do not broadcast: sizes must be equal or 1, from the right")
    return tuple(sizes.pop() if sizes else 1 for sizes in columns)


def derived(dtype: DType, function: Callable[..., Expr], *operands: Value, weak: bool = False) -> Value:
    """`function` of the operands' elements."""
    depth = count_operation(*(operand.depth for operand in operands))

    def rule(space: Space, axes: Axes) -> Expr:
        return function(*(space.element(operand, axes) for operand in operands))

    shape, has_array = broadcast(*(operand.shape for operand in operands)), any(x.has_array for x in operands)
    lacks = next((operand.lacks for operand in operands if operand.lacks), None)
    return Value(shape, dtype, rule, weak, depth, has_array, lacks=lacks)


def common_type(*values: Value) -> DType:
    typed = [value.default_type for value in values if not value.weak] or [value.dtype for value in values]
    dtype = typed[0]
    for other in typed[1:]:
        dtype = wider(dtype, other)
    if not dtype.is_float and any(value.dtype.is_float for value in values):
        return f32
    return i32 if dtype is boolean and any(value.dtype.is_integer for value in values) else dtype


def _fits(value: Value, dtype: DType) -> bool:
    """Whether a comparison in this integer type is sure to see the value as it is."""
    if value.literal is not None:
        return _holds(working_type(dtype), value.literal)
    return not value.weak or wider(value.dtype, dtype) is dtype


def arithmetic(function: Callable[..., Expr], *operands: object, kind: Kind = "number") -> Value:
    values = [as_value(operand) for operand in operands]
    dtype, weak = common_type(*values), all(value.weak for value in values)
    if kind == "bits" and dtype.is_float:
        refuse(f"& | ^ and ~ need conditions or integers, not {dtype}; put comparisons in parentheses")
    if kind == "float" and not dtype.is_float:
        dtype = f64 if weak and not any(value.has_array for value in values) else f32
    elif kind != "bits" and dtype is boolean:
        dtype = i32
    if kind == "test" and dtype.is_integer and not all(_fits(value, dtype) for value in values):
        dtype = i64
    check_literals(dtype, *values)

    def in_working_type(*elements: Expr) -> Expr:
        return function(*(convert(element, working_type(dtype)) for element in elements))

    return derived(boolean if kind == "test" else dtype, in_working_type, *values, weak=weak)
