"""The table of rules, and the conversions between types that they share.

A rule takes the `ResultSpec` that PyTorch expects, and then the operator's arguments, with traced arrays for tensors.
It calls `refuse` for arguments that it cannot express, and the operator then runs in PyTorch.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar, overload

from tileroller.api.gradients import vjp
from tileroller.numerics.types import DType, f32, f64
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array, ArrayOrNumber, array
from tileroller.tracing.value import as_value

_Lower = TypeVar("_Lower", bound=Callable[..., Any])


class OpKind(Enum):
    """What an element of the result costs, which decides where it is worth storing."""

    VIEW = auto()  # only a change of indices, in PyTorch too
    MAP = auto()  # a few instructions
    FUNCTION = auto()  # tens of instructions, as for `exp`
    REDUCTION = auto()
    PRODUCT = auto()
    UPDATE = auto()  # of some elements of an array, which must be in memory


class ResultSpec(NamedTuple):
    """For an operator with several results, it describes the first."""

    shape: tuple[int, ...]
    dtype: DType
    operand_dtype: DType  # that its operands are promoted to
    is_in_place: bool  # it is stored in the memory of the first operand


class OpRule(NamedTuple):
    kind: OpKind
    lower: Callable[..., Any]


_RULES: dict[str, OpRule] = {}


def rule(kind: OpKind, *names: str) -> Callable[[_Lower], _Lower]:
    """A name is ATen's unless it has a namespace. Without an overload it stands for all that have no other rule."""

    def register(lower: _Lower) -> _Lower:
        _RULES.update({name if "::" in name else f"aten::{name}": OpRule(kind, lower) for name in names})
        return lower

    return register


def find_rule(name: str, overload_name: str) -> OpRule | None:
    return _RULES.get(f"{name}.{overload_name}") or _RULES.get(name)


@overload
def typed(x: Array, dtype: DType) -> Array: ...
@overload
def typed(x: float, dtype: DType) -> float: ...
def typed(x: ArrayOrNumber, dtype: DType) -> ArrayOrNumber:
    """In `dtype`. A float keeps its 32 bits until it is stored or multiplied, and a number stays a number."""
    if not isinstance(x, Array) or x.dtype is dtype or x.is_number:
        return x
    if not dtype.is_float or dtype is f64:
        return x.astype(dtype)
    single = x if x.element.dtype is f32 else x.astype(f32)
    return Array(single.sizes, dtype, single.element)


def gradient_by(x: Array, function: Callable[[Array], Array], cotangent: Array) -> Array:
    _, pullback = vjp(function, x)
    gradient: Array = pullback(cotangent)[0]
    return gradient


def filled(number: ArrayOrNumber, shape: tuple[int, ...], dtype: DType) -> Array:
    """`number` may also be an array that broadcasts to the shape."""
    return tr.broadcast_to(array(as_value(number)).astype(dtype), shape)


def conformed(x: ArrayOrNumber, shape: tuple[int, ...], dtype: DType) -> Array:
    """What a rule gave, as PyTorch's operator gives it. Integers of 8 bits wrap around after each operator."""
    if not isinstance(x, Array) or x.is_number:
        return filled(x, shape, dtype)
    wraps = dtype.is_integer and dtype.bits < 32
    return tr.broadcast_to(x.astype(dtype) if wraps else typed(x, dtype), shape)
