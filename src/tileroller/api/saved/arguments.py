"""Matching a call's arguments with a saved kernel's parameters."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from tileroller.api.saved.interface import Array, Interface, Parameter, constant_text
from tileroller.errors import Error
from tileroller.numerics.types import bf16, f64, i64
from tileroller.program.indexing import stored_shape
from tileroller.runtime.arrays import Composite, Stored


def bind(interface: Interface, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """An argument for each parameter but the constants, which may be left out."""
    positional = [p.name for p in interface.parameters if p.is_positional]
    given = dict(zip(positional, args, strict=False))
    free = {p.name for p in interface.parameters} - given.keys()
    missing = [p.name for p in interface.parameters if p.name in free and p.name not in kwargs and p.constant is None]
    if len(args) > len(positional) or kwargs.keys() - free or missing:
        usage = ", ".join(p.name + "=" * (not p.is_positional) for p in interface.parameters)
        shown = f"{len(args)} arguments" + "".join(f", {name}=" for name in kwargs)
        raise Error(f"the saved kernel is {interface.name}({usage}), and was given {shown}")
    given |= kwargs
    for p in interface.parameters:
        if p.constant is not None and p.name in given and constant_text(given[p.name]) != p.constant:
            raise Error(f"{p.name} is {given[p.name]!r:.60}, and {interface.name} was saved with {p.constant} for good")
    return [_number(p, given[p.name]) if p.number else given[p.name] for p in interface.parameters if not p.constant]


def _number(parameter: Parameter, value: Any) -> Any:
    if parameter.number is i64 and isinstance(value, Integral | np.bool_):
        if parameter.is_signed and int(value) >= 2**63:
            raise Error(f"{parameter.name} is 2^63 or more, which only a seed may be; save the kernel for a float")
        return int(value)
    if parameter.number is f64 and isinstance(value, Real | np.bool_ | bf16.numpy.type):
        return float(value)
    kind = "a whole number" if parameter.number is i64 else "a number"
    raise Error(f"{parameter.name} is {value!r:.60}; the saved kernel takes {kind}")


def parts_of(parameter: Parameter, argument: Any) -> list[tuple[Array, Any]]:
    if not parameter.is_quantized:
        return [(array, argument) for array in parameter.arrays]
    roles = tuple(part.role for part in argument.parts) if isinstance(argument, Composite) else None
    if roles != parameter.roles or argument.is_transposed != parameter.is_transposed:
        form = f"{'the .T of ' * parameter.is_transposed}a Quantized {_with(parameter.roles)}"
        given = f"{argument!r:.60}" + (f" {_with(roles)}" if roles else "")
        raise Error(f"{parameter.name} is {given}; the saved kernel takes {form}")
    shape = argument.parts[0].shape
    return [(x, _in_saved_blocks(part, x, shape)) for x, part in zip(parameter.arrays, argument.parts, strict=True)]


def _with(roles: Sequence[str]) -> str:
    return f"with {' and '.join(roles[1:])}" if roles[1:] else "without scales"


def _in_saved_blocks(part: Stored, saved: Array, shape: tuple[int, ...]) -> Stored:
    """Where a row is a single block, a `Quantized` has a scale for each row, and no blocks."""
    is_per_row = part.role and not part.indexing and part.shape == (*shape[:-1], 1)
    has_blocks_in_rows = len(saved.indexing) == 1 and stored_shape(saved.indexing, shape) == part.shape
    return part._replace(shape=shape, indexing=saved.indexing) if is_per_row and has_blocks_in_rows else part
