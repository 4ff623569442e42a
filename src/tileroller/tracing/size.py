"""What `x.shape` holds. It stays a symbol through arithmetic, and wherever Python needs its value, that is guarded."""

import operator
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.expr import Expr, apply, const, convert, equal, select
from tileroller.expr.watched import value_of
from tileroller.numerics.types import f64, index
from tileroller.program.sizes import Sizes
from tileroller.tracing.recording import sizes

Method = Callable[["Size", Any], Any]


def size_of(x: Expr, known: Sizes | None = None) -> Any:
    """A Python number, if it is a constant."""
    known = known or sizes()
    x = known.resolve(x)
    return x.value if x.op == "const" else Size(x, known)


def _formula(number: object, known: Sizes) -> Expr | None:
    if type(number) is Size:
        return number.formula if number.known is known else _formula(number.value(), known)
    if isinstance(number, np.generic) or not isinstance(number, int | float):
        return None
    return const(number, f64) if isinstance(number, float) else const(int(number))


def _arithmetic(function: Callable[[Any, Any], Any], op: str) -> tuple[Method, Method]:
    def forward(size: "Size", a: object, b: object) -> Any:
        x, y = _formula(a, size.known), _formula(b, size.known)
        if x is not None and y is not None:
            function(*(n.example if type(n) is Size else n for n in (a, b)))  # which may divide by zero
            if (result := _symbolic(op, x, y, size.known)) is not None:
                return size_of(result, size.known)
        elif not all(isinstance(n, Real | np.generic) for n in (a, b)) and not isinstance(a, tuple | list):
            return NotImplemented
        return function(*(n.value() if type(n) is Size else n for n in (a, b)))

    return (lambda size, other: forward(size, size, other)), (lambda size, other: forward(size, other, size))


def _symbolic(op: str, x: Expr, y: Expr, known: Sizes) -> Expr | None:
    are_whole = x.dtype is y.dtype is index
    if are_whole and (op in ("add", "sub", "mul") or (op in ("floordiv", "mod") and known.holds(y > 0))):
        return apply(op, x, y)
    if op in ("add", "sub", "mul", "div") or (op == "power" and not are_whole and known.holds(x > 0)):
        return apply(op, convert(x, f64), convert(y, f64))
    return None


def _comparison(function: Callable[[Any, Any], Any]) -> Method:
    def compare(size: "Size", other: object) -> Any:
        x, y = size.formula, _formula(other.item() if isinstance(other, np.generic) else other, size.known)
        if y is None:
            return NotImplemented
        return size.known.holds(function(x, y) if x.dtype is y.dtype else function(convert(x, f64), convert(y, f64)))

    return compare


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda size, *others: function(size.value(), *others)


class Size:
    """It is an int, or after `/` or `**` a float, in all but `type`."""

    def __init__(self, formula: Expr, known: Sizes) -> None:
        self.formula, self.known = formula, known

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int if self.formula.dtype is index else float

    @property
    def example(self) -> Any:
        return value_of(self.formula, self.known.example)

    def value(self) -> Any:
        """The kernel then holds only for sizes that give this one."""
        for whole in [self.formula] if self.formula.dtype is index else self.formula.variables:
            self.known.pin(whole)
        return self.__class__(self.example)

    __add__, __radd__ = _arithmetic(operator.add, "add")
    __sub__, __rsub__ = _arithmetic(operator.sub, "sub")
    __mul__, __rmul__ = _arithmetic(operator.mul, "mul")
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, "div")
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, "floordiv")
    __mod__, __rmod__ = _arithmetic(operator.mod, "mod")
    __pow__, __rpow__ = _arithmetic(operator.pow, "power")
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, "shl")
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, "shr")
    __and__, __rand__ = _arithmetic(operator.and_, "and")
    __or__, __ror__ = _arithmetic(operator.or_, "or")
    __xor__, __rxor__ = _arithmetic(operator.xor, "xor")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__ = _comparison(equal)
    __ne__ = _comparison(lambda a, b: apply("ne", a, b))
    __int__, __float__, __index__, __hash__ = map(_on_value, (int, float, operator.index, hash))
    __round__, __invert__ = _on_value(round), _on_value(operator.invert)
    __str__, __format__ = _on_value(str), _on_value(format)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return size_of(-self.formula, self.known)

    def __pos__(self) -> "Size":
        return self

    def __abs__(self) -> Any:
        return size_of(select(self.formula < 0, -self.formula, self.formula), self.known)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __floor__(self) -> int:
        return int(self.value() // 1)

    def __ceil__(self) -> int:
        return -int(-self.value() // 1)

    __trunc__ = __int__

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.array(self.value(), dtype)

    def __repr__(self) -> str:
        return repr(self.example)

    def __getattr__(self, name: str) -> Any:
        """Such as `bit_length`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value(), name)


def as_size(given: object) -> Expr | None:
    """A whole number that is known while tracing."""
    is_traced = type(given) is Size
    if not isinstance(given, Integral) or isinstance(given, bool):
        return None
    return _formula(given if is_traced else int(given), sizes())
