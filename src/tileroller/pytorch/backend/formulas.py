"""A region as a function in the language of kernels. It is plain data, so that equal regions compare equal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tileroller.errors import Error
from tileroller.numerics.types import DType
from tileroller.pytorch.backend.rules import ResultSpec, conformed
from tileroller.pytorch.backend.sizes import Size, Symbolic, evaluated
from tileroller.tracing.array import Array
from tileroller.tracing.functions import broadcast_to
from tileroller.tracing.recording import sizes
from tileroller.tracing.size import as_size


@dataclass(frozen=True)
class Earlier:
    """The value of a parameter, or of an operation after them."""

    number: int


@dataclass(frozen=True)
class Number:
    """Python takes 1, 1.0 and True for equal, as it does 0.0 and -0.0."""

    text: str
    value: Any = field(compare=False)


@dataclass(frozen=True)
class RegionParameter:
    shape: tuple[Size, ...] | None  # None for a number, or where the kernel is not told it
    dtype: DType | None = None  # that a number stands for an array of

    def as_operand(self, x: Any) -> Any:
        """An array's shape is restated with what is known of it, as those of all operations are."""
        if self.dtype is not None:
            return conformed(x, (), self.dtype)
        return x if self.shape is None else broadcast_to(x, x.shape)


@dataclass(frozen=True)
class RuleCall:
    lower: Any
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    shape: tuple[Size, ...]
    dtype: DType
    operand_dtype: DType
    is_stored: bool
    is_in_place: bool


class Inexpressible(Error):
    """The rule of an operation cannot express it."""

    def __init__(self, number: int, reason: str) -> None:
        super().__init__(reason)
        self.number = number


@dataclass(frozen=True)
class RegionFormula:
    parameters: tuple[RegionParameter, ...]
    operations: tuple[RuleCall, ...]
    results: tuple[tuple[Earlier, tuple[Size, ...]], ...]  # each with the shape that it is stored in

    def trace(self, kernels: object, *given: Any) -> tuple[Array, ...]:
        """`kernels` has those that it inlines, so that changes to the Python state that they read are noticed."""
        symbols = self._symbols(given)
        values = [parameter.as_operand(x) for x, parameter in zip(given, self.parameters, strict=True)]
        for number, operation in enumerate(self.operations):
            try:
                values.append(_lowered(operation, values, symbols))
            except Error as error:
                raise Inexpressible(number, str(error)) from None
        shapes = [tuple(evaluated(size, symbols) for size in shape) for _, shape in self.results]
        found = [values[result.number] for result, _ in self.results]
        return tuple(x if x.ndim == len(shape) else x.reshape(shape) for x, shape in zip(found, shapes, strict=True))

    def _symbols(self, given: Sequence[Any]) -> dict[str, Any]:
        """Tells the trace all that PyTorch knows of the sizes."""
        dimensions = [
            (size, x, d)
            for x, parameter in zip(given, self.parameters, strict=True)
            for d, size in enumerate(parameter.shape or ())
        ]
        symbols: dict[str, Any] = {}
        for size, x, d in dimensions:
            if isinstance(size, Symbolic) and not size.arguments:
                symbols.setdefault(size.name, x.shape[d])
        for size, x, d in dimensions:
            known = as_size(evaluated(size, symbols))
            assert known is not None
            sizes().unify(known, x.sizes[d])
        return symbols


def _lowered(operation: RuleCall, values: Sequence[Any], symbols: Mapping[str, Any]) -> Any:
    def argument(x: Any) -> Any:
        match x:
            case Earlier():
                return values[x.number]
            case Number():
                return x.value
            case tuple():
                return tuple(map(argument, x))
        return evaluated(x, symbols)

    result = ResultSpec(argument(operation.shape), operation.dtype, operation.operand_dtype, operation.is_in_place)
    found = operation.lower(result, *argument(operation.args), **{name: argument(x) for name, x in operation.kwargs})
    if isinstance(found, tuple):
        return found
    array = conformed(found, result.shape, result.dtype)
    # Whatever else this kernel makes of a stored value must agree with what later ones read.
    return array.astype(result.dtype) if operation.is_stored and not operation.is_in_place else array
