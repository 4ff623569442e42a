"""The expression node. Nodes are interned, so equal expressions are one object."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable
from enum import IntEnum
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tileroller.expr.semantics import typed
from tileroller.numerics.types import DType, boolean, f64, index

UNBOUNDED = 2**62


class Stage(IntEnum):
    """How early a value is known, and how widely it is shared."""

    CONSTANT = 0
    LAUNCH = 1  # the host can work it out
    UNIFORM = 2  # the same in all lanes of a wave
    LANE = 3


class Expr:
    """`op` applied to `args`. Build them with operators and the functions of `algebra`, which simplify.

    An index also carries its range `lo..hi` and a number that it is a `multiple` of (0 for the constant 0).
    `value` is a constant's number, a variable's name, or a sum's coefficients followed by its constant.
    """

    __slots__ = ("__weakref__", "args", "dtype", "hi", "lo", "multiple", "op", "rank", "stage", "value", "variables")
    __match_args__ = ("op", "args")
    op: str
    args: tuple[Expr, ...]
    dtype: DType
    value: Any
    lo: int
    hi: int
    multiple: int
    stage: Stage
    variables: frozenset[Expr]
    rank: int  # orders operands the same way in every process

    def __add__(self, other: Operand) -> Expr:
        return _apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return _apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return _apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return _apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return _apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return _apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return _apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return _apply("div", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return _apply("floordiv", self, other)

    def __rfloordiv__(self, other: Operand) -> Expr:
        return _apply("floordiv", other, self)

    def __mod__(self, other: Operand) -> Expr:
        return _apply("mod", self, other)

    def __rmod__(self, other: Operand) -> Expr:
        return _apply("mod", other, self)

    def __and__(self, other: Operand) -> Expr:
        return _apply("and", self, other)

    def __rand__(self, other: Operand) -> Expr:
        return _apply("and", other, self)

    def __or__(self, other: Operand) -> Expr:
        return _apply("or", self, other)

    def __ror__(self, other: Operand) -> Expr:
        return _apply("or", other, self)

    def __xor__(self, other: Operand) -> Expr:
        return _apply("xor", self, other)

    def __rxor__(self, other: Operand) -> Expr:
        return _apply("xor", other, self)

    def __lshift__(self, other: Operand) -> Expr:
        return _apply("shl", self, other)

    def __rlshift__(self, other: Operand) -> Expr:
        return _apply("shl", other, self)

    def __rshift__(self, other: Operand) -> Expr:
        return _apply("shr", self, other)

    def __rrshift__(self, other: Operand) -> Expr:
        return _apply("shr", other, self)

    def __lt__(self, other: Operand) -> Expr:
        return _apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return _apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return _apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return _apply("le", other, self)

    def __neg__(self) -> Expr:
        return _apply("neg", self)

    def __abs__(self) -> Expr:
        return _apply("abs", self)

    def __divmod__(self, other: Operand) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __invert__(self) -> Expr:
        return _apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has no truth value until the kernel runs; use select()")

    def __int__(self) -> int:
        if self.op != "const":
            raise TypeError(f"{self} is not a constant")
        return int(self.value)

    def __repr__(self) -> str:
        return _show(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets its own node with these parts."""
        stage = self.stage if self.op in ("var", "uniform") else None
        return node, (self.op, self.args, self.dtype, self.value, self.lo, self.hi, self.multiple, stage)


Operand = Expr | int | float

_apply: Callable[..., Expr]
_show: Callable[[Expr], str]


def define_operators(apply: Callable[..., Expr], show: Callable[[Expr], str]) -> None:
    """Simplifying and printing are built on nodes, so the package supplies them as it is imported."""
    global _apply, _show
    _apply, _show = apply, show


_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_NO_VARIABLES: frozenset[Expr] = frozenset()


def node(
    op: str,
    args: tuple[Expr, ...],
    dtype: DType,
    value: Hashable = None,
    lo: int = -UNBOUNDED,
    hi: int = UNBOUNDED,
    multiple: int = 1,
    stage: Stage | None = None,
) -> Expr:
    """The node with exactly these parts, unsimplified. Its stage is its latest argument's unless given."""
    label = value.hex() if isinstance(value, float) else value  # tells -0.0 from 0.0, and finds NaN again
    key = (op, args, id(dtype), label, lo, hi, multiple, stage)
    found = _interned.get(key)
    if found is not None:
        return found
    new = Expr()
    new.op, new.args, new.dtype, new.value, new.lo, new.hi, new.multiple = op, args, dtype, value, lo, hi, multiple
    latest, variables, rank = Stage.CONSTANT, _NO_VARIABLES, zlib.crc32(f"{op}{label}".encode())
    for arg in args:
        if arg.stage > latest:
            latest = arg.stage
        if not arg.variables <= variables:
            variables = variables | arg.variables if variables else arg.variables
        rank = (rank * 1000003 + arg.rank) & 0xFFFFFFFFFFFFFFF
    new.stage, new.rank = latest if stage is None else stage, rank
    new.variables = frozenset((new,)) if op == "var" else variables
    _interned[key] = new
    return new


def const(value: Any, dtype: DType = index) -> Expr:
    return _whole_constant(value, dtype) if type(value) is int else _constant(value, dtype)


def _constant(value: Any, dtype: DType) -> Expr:
    if dtype is index:
        value = int(value)
        return node("const", (), index, value, value, value, abs(value))
    with np.errstate(all="ignore"):
        rounded = typed(value, dtype)
    return node("const", (), dtype, float(typed(rounded, f64)) if dtype.is_float else int(rounded))


_whole_constant = lru_cache(maxsize=4096)(_constant)  # floats could not be keys: -0.0 equals 0.0


def variable(
    name: Hashable, dtype: DType = index, stage: Stage = Stage.LANE, lo: int = 0, hi: int = 2**31 - 1, multiple: int = 1
) -> Expr:
    """A named value. The range and `multiple` are promises about an index; other types have none."""
    if dtype is not index:
        return node("var", (), dtype, name, stage=stage)
    return node("var", (), index, name, lo, hi, multiple, stage)


def as_expr(value: Operand, dtype: DType = index) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


ZERO, ONE = const(0), const(1)
TRUE, FALSE = const(True, boolean), const(False, boolean)
