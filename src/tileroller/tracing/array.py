"""The array that a user's function sees: a traced value with NumPy's operators and methods."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tileroller.expr import Expr, apply
from tileroller.numerics.recipes import Assembler, Assembling
from tileroller.program.sizes import count
from tileroller.tracing import indexing, reductions, views
from tileroller.tracing.arithmetic import (
    OperandClass,
    arithmetic,
    astype,
    compared,
    inverted,
    magnitude,
    power,
    shifted,
)
from tileroller.tracing.products import product
from tileroller.tracing.recording import refuse, sizes
from tileroller.tracing.reductions import Reduction
from tileroller.tracing.size import size_of
from tileroller.tracing.updates import updated
from tileroller.tracing.value import Value, as_value, dimensions

Method = Callable[["Array", object], "Array"]
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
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
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
}
_TOO_EARLY = "the function runs once, before any data is known"
# What PyTorch calls a method, and what to write here.
_INSTEAD = dict.fromkeys(
    ("float", "half", "bfloat16", "double", "int", "long", "bool", "to", "type", "type_as"), ".astype(dtype)"
)
_INSTEAD |= {"view": ".reshape", "permute": ".transpose(*axes)", "t": ".T", "unsqueeze": "x[:, None]", "pow": "**"}
_INSTEAD |= {
    "expand": "tileroller.broadcast_to",
    "gather": "tileroller.take_along_axis",
    "amax": ".max",
    "amin": ".min",
}
_INSTEAD |= {"chunk": "slices", "split": "slices", "masked_fill": "tileroller.where", "clamp": "tileroller.clip"}


def array(value: Value) -> Array:
    if isinstance(value, Array):
        return value
    return Array(value.sizes, value.dtype, value.element, value.strength, value.is_quantized, value.recording)


def _both_ways(function: Callable[[object, object], Value]) -> tuple[Method, Method]:
    return (lambda a, b: array(function(a, b))), (lambda a, b: array(function(b, a)))


def _operator(
    function: Callable[..., Expr], kind: OperandClass = "number", on_booleans: Callable[..., Expr] | None = None
) -> tuple[Method, Method]:
    return _both_ways(partial(arithmetic, function, kind=kind, on_booleans=on_booleans))


def _reduction(function: Callable[[Reduction], Value]) -> Callable[..., Array]:
    def method(self: Array, axis: object = None, *, keepdims: bool = False, **others: object) -> Array:
        for name, given in others.items():
            if given is not None or name not in ("dtype", "out"):  # as np.sum(x) gives them
                refuse(f"a reduction takes axis= and keepdims=, and not {name}=; for a type use astype")
        return array(function(Reduction(as_value(self), axis, keepdims)))

    return method


def _refusal(message: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse(message)


@dataclass(frozen=True, eq=False, repr=False)
class Array(Value):
    untransposed: Array | None = None  # what it is the `.T` of, so that a transposed result is a transposed store
    packed_codes: Value | None = None  # if its bytes hold narrower elements, which are stored as they are

    @property
    def shape(self) -> tuple[int, ...]:
        """A size that is no constant is a `Size`, which acts as an int."""
        return tuple(size_of(size, self.recording.sizes) for size in self.sizes)

    @property
    def size(self) -> int:
        size: int = size_of(count(self.sizes), self.recording.sizes)
        return size

    def __len__(self) -> int:
        return int(self.shape[0]) if self.ndim else refuse(f"{self!r} has no dimensions, and so no length")

    def astype(self, dtype: object) -> Array:
        """Rounded to `dtype`, which is also what it will be stored as."""
        return array(astype(self, dtype))

    # Arithmetic

    __add__, __radd__ = _operator(operator.add, "sum", operator.or_)
    __sub__, __rsub__ = _operator(operator.sub, "sum")
    __mul__, __rmul__ = _operator(operator.mul, "number", operator.and_)
    __truediv__, __rtruediv__ = _operator(operator.truediv, "float")
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv, "sum")
    __mod__, __rmod__ = _operator(operator.mod, "sum")
    __and__, __rand__ = _operator(operator.and_, "bits", operator.and_)
    __or__, __ror__ = _operator(operator.or_, "bits", operator.or_)
    __xor__, __rxor__ = _operator(operator.xor, "bits", operator.xor)
    __lshift__, __rlshift__ = _both_ways(partial(shifted, "shl"))
    __rshift__, __rrshift__ = _both_ways(partial(shifted, "shr"))
    __matmul__, __rmatmul__ = _both_ways(lambda a, b: product(as_value(a), as_value(b)))
    __lt__, __gt__ = _both_ways(partial(compared, "lt"))
    __le__, __ge__ = _both_ways(partial(compared, "le"))
    __eq__ = _both_ways(partial(compared, "eq"))[0]  # type: ignore[assignment]
    __ne__ = _both_ways(partial(compared, "ne"))[0]  # type: ignore[assignment]
    __rpow__ = _both_ways(power)[1]
    __hash__ = object.__hash__

    def __pow__(self, exponent: object, modulus: object = None) -> Array:
        return array(power(self, exponent)) if modulus is None else refuse("pow takes no modulus here; use ** and %")

    def __divmod__(self, other: object) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[Array, Array]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __invert__(self) -> Array:
        return array(inverted(self))

    def __abs__(self) -> Array:
        return array(magnitude(self))

    def __neg__(self) -> Array:
        return array(arithmetic(partial(apply, "neg"), self))

    def __pos__(self) -> Array:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, first: object, *others: object, **options: object) -> Any:
        """A NumPy scalar on the left of an operator arrives here."""
        if method != "__call__" or options or ufunc not in _UFUNCS or first is self:
            self.__array__()
        return _UFUNCS[ufunc](array(as_value(first[()] if isinstance(first, np.ndarray) else first)), *others)

    # Reductions

    sum = _reduction(reductions.total)
    mean = _reduction(reductions.mean)
    max = _reduction(partial(reductions.extreme, "max"))
    min = _reduction(partial(reductions.extreme, "min"))
    any = _reduction(partial(reductions.truth, "max"))
    all = _reduction(partial(reductions.truth, "min"))
    argmax = _reduction(partial(reductions.place_of_extreme, "max"))
    argmin = _reduction(partial(reductions.place_of_extreme, "min"))

    def var(self, axis: object = None, *, ddof: float = 0, **options: object) -> Array:
        return _reduction(partial(reductions.variance, ddof=ddof))(self, axis, **options)

    def std(self, axis: object = None, **options: Any) -> Array:
        return self.var(axis, **options) ** 0.5

    def cumsum(self, axis: object = None) -> Array:
        return array(reductions.running_total(as_value(self), axis))

    # Views

    @property
    def T(self) -> Array:
        """With the last two dimensions exchanged."""
        if self.ndim < 2 or self.untransposed is not None:
            return self if self.untransposed is None else self.untransposed
        own = views.swapped(as_value(self), -1, -2)
        return Array(own.sizes, own.dtype, own.element, own.strength, own.is_quantized, untransposed=self)

    mT = T

    def transpose(self, *axes: Any) -> Array:
        given = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list | None) else axes or None
        return array(views.transposed(as_value(self), given))

    def swapaxes(self, first: object, second: object) -> Array:
        return array(views.swapped(as_value(self), first, second))

    def reshape(self, *shape: object) -> Array:
        return array(views.reshaped(as_value(self), shape[0] if len(shape) == 1 else shape))

    def ravel(self) -> Array:
        return self.reshape(-1)

    flatten = ravel

    def squeeze(self, axis: object = None) -> Array:
        gone = [d for d in dimensions(self, axis) if axis is not None or self.shape[d] == 1]
        if not all(sizes().unify(self.sizes[d], 1) for d in gone):
            refuse(f"cannot squeeze axis {axis!r} of {self!r}, since its size is not 1")
        return self[tuple(0 if d in gone else slice(None) for d in range(self.ndim))]

    def __getitem__(self, key: object) -> Array:
        return array(indexing.indexed(as_value(self), key))

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    @property
    def at(self) -> AtIndexer:
        """`x.at[key].set(y)` and `.add(y)` give `x` with those elements changed, as in JAX."""
        return AtIndexer(self)

    # Refusals, each of which names the user's line

    __bool__ = _refusal(f"a traced value has no truth value: {_TOO_EARLY}; use tileroller.where, or pass a bool")
    __float__ = __index__ = _refusal(f"a traced value is not a number yet: {_TOO_EARLY}")
    __array__ = _refusal("NumPy cannot work on a traced value; use tileroller's functions")
    __setitem__ = __delitem__ = _refusal("a kernel cannot change its arguments; return x.at[key].set(y), with out=x")
    __contains__ = _refusal("`in` needs the data; use (x == y).any()")
    __call__ = _refusal("a traced value cannot be called; .T needs no parentheses")
    __round__ = __trunc__ = __floor__ = __ceil__ = _refusal("for rounding use tileroller.round, floor or ceil")

    def __format__(self, specification: str) -> str:
        return self.__float__() if specification else repr(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"a traced value has no .{name}; use {_INSTEAD.get(name, 'a function of tileroller, or do it outside')}")


ArrayOrNumber = Array | float


@dataclass(frozen=True, eq=False)
class AtIndexer:
    whole: Array
    key: object = ...

    def __getitem__(self, key: object) -> AtIndexer:
        return AtIndexer(self.whole, key)

    def set(self, values: object, *, mode: str | None = None) -> Array:
        return array(updated(as_value(self.whole), self.key, as_value(values), adds=False, mode=mode))

    def add(self, values: object, *, mode: str | None = None) -> Array:
        return array(updated(as_value(self.whole), self.key, as_value(values), adds=True, mode=mode))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assembled(Array):
    """As a result, it is the arrays of its `parts`, of which `assemble` makes the caller's object."""

    parts: tuple[Array, ...]
    assemble: Assembling


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantizedArray(Assembled):
    """What `quantize` gives inside a kernel."""

    assemble: Assembler

    def __getattr__(self, name: str) -> Any:
        """It has the arrays of a `Quantized`."""
        if name not in ("data", "scales", "zeros", "outer_scale"):
            return super().__getattr__(name)
        return dict(zip(self.assemble.recipe.arrays, self.parts, strict=True)).get(name)
