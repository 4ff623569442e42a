"""The values that a traced function computes with.

A value is a rule for its element at given axes, so transposes and broadcasts cost nothing: they only change
which axes reach the loads. Its `dtype` is what it would be stored as; arithmetic is done in the working type.
"""

from __future__ import annotations

import inspect
import linecache
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, reduce
from numbers import Integral, Real
from typing import Any, Literal, NoReturn

import numpy as np

from tileroller import command as _package
from tileroller.command.tensor import swap_last_two
from tileroller.errors import Error
from tileroller.expr import Expr, apply, const, convert, select
from tileroller.numerics.types import DType, as_dtype, bf16, boolean, f32, f64, i32, i64, wider, working_type

Axes = tuple[str | None, ...]
Shape = tuple[int, ...]
Kind = Literal["number", "float", "bits", "test"]
Method = Callable[["Value", object], "Value"]
MAX_DEPTH = 64
_EXPONENTS: dict[object, int] = {exponent: exponent for exponent in range(1, 17)}
_uses: ContextVar[Counter[Hashable]] = ContextVar("uses")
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

    def element(self, value: Value, axes: Axes) -> Expr:
        """The element of `value`, broadcast against the last of `axes`."""
        own = axes[len(axes) - len(value.shape) :]
        own = tuple(
            axis if axis and self.sizes[axis] == size else None for axis, size in zip(own, value.shape, strict=True)
        )
        if (id(value), own) not in self.elements:
            self.elements[id(value), own] = value.rule(self, own)
        return self.elements[id(value), own]

    def depth_axis(self, size: int) -> str:
        """Products of one depth share an axis, and so a loop."""
        depths = {known: axis for axis, known in self.sizes.items() if axis.startswith("k")}
        axis = depths.get(size, f"k{len(depths)}")
        self.sizes[axis] = size
        return axis


def user_line() -> str:
    """Where the user's code called us from, as the end of a message."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("tileroller", "numpy"):
        frame = frame.f_back
    if frame is None:
        return ""
    file, number = frame.f_code.co_filename, frame.f_lineno
    return f"\n  at {file}:{number}: {linecache.getline(file, number).strip()}"


def refuse(message: str) -> NoReturn:
    raise Error(message + user_line())


@contextmanager
def counting_uses() -> Iterator[None]:
    """Surrounds each trace."""
    token = _uses.set(Counter())
    try:
        yield
    finally:
        _uses.reset(token)


def next_use(of: Hashable) -> int:
    """How often this was asked for before, in this trace."""
    uses = _uses.get()
    uses[of] += 1
    return uses[of] - 1


def traced(name: str, *given: object) -> list[Value]:
    """The arguments of a function that users call."""
    if _uses.get(None) is None:
        refuse(f"{name} works only inside a function that is decorated with tileroller.kernel")
    return [as_value(x) for x in given]


def _both_ways(function: Callable[..., Expr], kind: Kind = "number") -> tuple[Method, Method]:
    return (lambda a, b: arithmetic(function, a, b, kind=kind)), (lambda a, b: arithmetic(function, b, a, kind=kind))


def _unfusable(value: Value, other: object) -> NoReturn:
    refuse("this operator cannot be fused; do it before or after the kernel")


def _shifted(shift: Callable[..., Expr], value: Value, count: object) -> Value:
    if not (value.dtype.is_integer and value.dtype.bits <= 32 and isinstance(count, int) and 0 <= count < 32):
        refuse(f"cannot shift {value!r} by {count!r}; shift an integer of up to 32 bits by a constant below 32")
    return arithmetic(lambda x: shift(x, count), value)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """An array inside a kernel. A Python number is `weak`: it takes the type of what it is combined with."""

    shape: Shape
    dtype: DType
    rule: Callable[[Space, Axes], Expr]
    weak: bool = False
    depth: int = 0
    has_array: bool = False  # an array of no dimensions is weak too, as in PyTorch
    is_quantized: bool = False  # its dtype is only that of its codes

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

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
        return Value(self.shape, dtype, self.rule, depth=self.depth)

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
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __rpow__ = __rlshift__ = __rrshift__ = _unfusable
    __hash__ = object.__hash__

    def __lshift__(self, count: object) -> Value:
        return _shifted(operator.lshift, self, count)

    def __rshift__(self, count: object) -> Value:
        return _shifted(operator.rshift, self, count)

    def __pow__(self, exponent: object) -> Value:
        if exponent not in _EXPONENTS:
            refuse(f"the exponent is {exponent!r}; use a whole number from 1 to 16 that is written in the function")
        return arithmetic(lambda x: reduce(operator.mul, [x] * _EXPONENTS[exponent]), self)

    def __invert__(self) -> Value:
        return arithmetic(operator.invert, self, kind="bits")

    def __abs__(self) -> Value:
        return arithmetic(lambda x: apply("abs", x) if x.dtype.is_float else select(x < 0, -x, x), self)

    def __neg__(self) -> Value:
        return arithmetic(operator.neg, self)

    def __pos__(self) -> Value:
        return self

    def __bool__(self) -> bool:
        refuse("a traced value has no truth value: the function runs once, before any data is known")

    def __float__(self) -> float:
        refuse("a traced value is not a number yet: the function runs once, before any data is known")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse("NumPy cannot work on a traced value; use tileroller's functions")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, first: object, *others: object, **options: object) -> Any:
        """A NumPy scalar on the left of an operator arrives here."""
        if method != "__call__" or options or ufunc not in _UFUNCS or first is self:
            self.__array__()
        return _UFUNCS[ufunc](as_value(first[()] if isinstance(first, np.ndarray) else first), *others)

    def __getitem__(self, key: object) -> NoReturn:
        refuse("indexing cannot be fused; slice the array before passing it, which copies nothing")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f".{name} cannot be fused; do it before or after the kernel")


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
            original=value,
        )


def scalar(value: Expr) -> Value:
    return Value((), value.dtype, lambda space, axes: value, weak=True)


def as_value(given: object) -> Value:
    if isinstance(given, Value):
        return given
    if isinstance(given, bool | np.bool_):
        return scalar(const(bool(given), boolean))
    if isinstance(given, Integral):
        return scalar(const(int(given), i64))
    if isinstance(given, Real) or (isinstance(given, np.generic) and given.dtype == bf16.numpy):
        return scalar(const(float(given), f64))
    refuse(f"a {type(given).__name__} cannot be used inside a kernel; pass arrays as arguments of the function")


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
    depth = 1 + max(operand.depth for operand in operands)
    if depth > MAX_DEPTH:
        refuse(f"more than {MAX_DEPTH} operations follow from one another; split the function into two kernels")

    def rule(space: Space, axes: Axes) -> Expr:
        return function(*(space.element(operand, axes) for operand in operands))

    shape, has_array = broadcast(*(operand.shape for operand in operands)), any(x.has_array for x in operands)
    return Value(shape, dtype, rule, weak, depth, has_array)


def common_type(*values: Value) -> DType:
    typed = [value.default_type for value in values if not value.weak] or [value.dtype for value in values]
    dtype = typed[0]
    for other in typed[1:]:
        dtype = wider(dtype, other)
    if not dtype.is_float and any(value.dtype.is_float for value in values):
        return f32
    return i32 if dtype is boolean and any(value.dtype.is_integer for value in values) else dtype


def arithmetic(function: Callable[..., Expr], *operands: object, kind: Kind = "number") -> Value:
    values = [as_value(operand) for operand in operands]
    dtype, weak = common_type(*values), all(value.weak for value in values)
    if kind == "bits" and dtype.is_float:
        refuse(f"& | ^ and ~ need conditions or integers, not {dtype}; put comparisons in parentheses")
    if kind == "float" and not dtype.is_float:
        dtype = f64 if weak and not any(value.has_array for value in values) else f32
    elif kind != "bits" and dtype is boolean:
        dtype = i32

    def in_working_type(*elements: Expr) -> Expr:
        return function(*(convert(element, working_type(dtype)) for element in elements))

    return derived(boolean if kind == "test" else dtype, in_working_type, *values, weak=weak)
