"""PyTorch's symbolic sizes as plain data, which can be evaluated on numbers and on a trace's sizes alike."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tileroller.pytorch.backend.nodes import value

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": max,
    "Min": min,
}


@dataclass(frozen=True)
class Symbolic:
    """A symbol, or one of `_OPERATORS` with its arguments."""

    name: str
    arguments: tuple["Size", ...] = ()


Size = int | Symbolic


def evaluated(size: Size, symbols: Mapping[str, Any]) -> Any:
    if not isinstance(size, Symbolic):
        return size
    if not size.arguments:
        return symbols[size.name]
    return reduce(_OPERATORS[size.name], [evaluated(argument, symbols) for argument in size.arguments])


def symbols_in(sizes: Iterable[Size]) -> Iterator[str]:
    for size in sizes:
        if isinstance(size, Symbolic):
            yield from symbols_in(size.arguments) if size.arguments else [size.name]


class SymbolSource(NamedTuple):
    """Where a call finds a symbol's value: in an input, or in one of its sizes or strides."""

    input: int
    method: str | None = None
    dimension: int = 0

    def read(self, inputs: list[Any]) -> int:
        given = inputs[self.input]
        return int(given if self.method is None else getattr(given, self.method)(self.dimension))


class Symbols:
    """Those that a graph's inputs give a value to, and that are never negative."""

    def __init__(self, inputs: Iterable[Node]) -> None:
        self.sources: dict[str, SymbolSource] = {}
        self.example: dict[str, int] = {}
        for number, seen in enumerate(map(value, inputs)):
            if isinstance(seen, torch.SymInt) and seen.node.shape_env.bound_sympy(seen.node.expr).lower >= 0:
                self._add(seen, SymbolSource(number))
            elif isinstance(seen, torch.Tensor) and seen.layout == torch.strided:
                for d in range(seen.ndim):
                    self._add(seen.size(d), SymbolSource(number, "size", d))
                    self._add(seen.stride(d), SymbolSource(number, "stride", d))

    def _add(self, size: int | torch.SymInt, source: SymbolSource) -> None:
        if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and size.node.hint is not None:
            self.sources.setdefault(name := size.node.expr.name, source)
            self.example[name] = int(size.node.hint)

    def find(self, size: int | torch.SymInt) -> Size | None:
        """None unless it follows from these symbols by whole-number arithmetic."""
        if isinstance(size, torch.SymInt):
            return self._converted(size.node.expr)
        return size if type(size) is int else None

    def all_of(self, sizes: Iterable[int | torch.SymInt]) -> tuple[Size, ...]:
        found = tuple(map(self.find, sizes))
        assert None not in found
        return tuple(size for size in found if size is not None)

    def _converted(self, x: Any) -> Size | None:
        if x.is_Integer:
            return int(x)
        if x.is_Symbol:
            return Symbolic(x.name) if x.name in self.sources else None
        name, arguments = type(x).__name__, list(x.args)
        if x.is_Pow and x.exp.is_Integer and x.exp > 0:
            name, arguments = "Mul", [x.base] * int(x.exp)
        parts = tuple(part for part in map(self._converted, arguments) if part is not None)
        return Symbolic(name, parts) if name in _OPERATORS and len(parts) == len(arguments) else None
