"""Arithmetic for the host as straight-line Python, which runs a hundred times as fast as `evaluate` walks it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from tileroller.expr.node import Expr
from tileroller.expr.traversal import evaluate
from tileroller.numerics.types import boolean, i32, i64, index, u32

_TEMPLATES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "neg": "-{0}",
    "shl": "{0} << min({1}, 64)",
    "shr": "{0} >> {1}",
    "mulhi": "{0} * {1} >> 32",
    "convert": "{0}",
    "ceil_log2": "({0} - 1).bit_length()",
    "magic": "-(-(1 << 31 + ({0} - 1).bit_length()) // {0})",
    "mul": "{0} * {1}",
    "floordiv": "{0} // {1}",
    "mod": "{0} % {1}",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{1} if {0} < {1} else {0}",
    "select": "{1} if {0} else {2}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "not {0}",
    "assume": "{0}",
    "uniform": "{0}",
}
_OF_TRUTH_VALUES = {"const", "var", "select", "lt", "le", "eq", "ne", "and", "or", "xor", "not"}
_PLAIN_TYPES = {dtype.name for dtype in (index, boolean, i32, u32, i64)}
_MOST_REMEMBERED = 256  # values of one formula


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """A Python expression with a `{}` for each operand. An operand is a term, or any other object for a constant."""

    template: str
    operands: tuple[Any, ...]


class Script:
    """Makes terms, so that equal ones are one object and are computed once."""

    def __init__(self) -> None:
        self._terms: dict[Hashable, Term] = {}

    def term(self, template: str, *operands: Hashable) -> Term:
        key = template, operands, *map(type, operands)  # 1 is not 1.0
        return self._terms.get(key) or self._terms.setdefault(key, Term(template, operands))

    def given(self, key: Hashable) -> Term:
        """An item of the function's one argument."""
        return self.term("given[{}]", key)

    def call(self, function: Callable[..., Any], *operands: Hashable) -> Term:
        return self.term("{}(" + "{}, " * len(operands) + ")", function, *operands)

    def formula(self, root: Expr, variable: Callable[[Any], Hashable]) -> Hashable:
        """`variable` gives the operand for a name. It does not recurse, for the reason that `evaluate` does not."""
        done: dict[Expr, Hashable] = {}
        pending = [root]
        while pending:
            if not _is_plain(x := pending[-1]):
                done[pending.pop()] = self.evaluated(x, variable, python_type(x))
            elif missing := [arg for arg in x.args if arg not in done]:
                pending += missing
            else:
                done[pending.pop()] = self._operation(x, [done[arg] for arg in x.args], variable)
        return done[root]

    def evaluated(self, x: Expr, variable: Callable[[Any], Hashable], finish: Callable[[Any], Any]) -> Term:
        """Left to `evaluate`, which knows how each type rounds. Its result goes through `finish`."""
        names = sorted((var.value for var in x.variables), key=str)
        return self.call(_remembering(x, tuple(names), finish), *map(variable, names))

    def _operation(self, x: Expr, operands: list[Hashable], variable: Callable[[Any], Hashable]) -> Hashable:
        match x.op:
            case "const":
                return bool(x.value) if x.dtype is boolean else int(x.value)
            case "var":
                return variable(x.value) if x.dtype is index else self.call(python_type(x), variable(x.value))
            case "sum":
                *factors, rest = x.value
                parts = ["{}" if factor == 1 else f"{factor} * {{}}" for factor in factors]
                return self.term(" + ".join([*parts, str(rest)] if rest else parts), *operands)
        exact = operands[0] if _TEMPLATES[x.op] == "{0}" else self.term(_TEMPLATES[x.op], *operands)
        if x.dtype is index or x.dtype is boolean:
            return exact
        mask, least = (1 << x.dtype.bits) - 1, int(x.dtype.least)
        return self.term("({0} - {2} & {1}) + {2}", exact, mask, least) if least else self.term("{} & {}", exact, mask)


def python_type(x: Expr) -> Callable[[Any], Any]:
    return bool if x.dtype is boolean else float if x.dtype.is_float else int


def _is_plain(x: Expr) -> bool:
    """Whether Python's own integers compute it."""
    is_known = x.op in _TEMPLATES or x.op in ("const", "var", "sum")
    if (x.dtype is not boolean and x.op == "not") or (x.dtype is boolean and x.op not in _OF_TRUTH_VALUES):
        return False
    return is_known and all(part.dtype.name in _PLAIN_TYPES for part in (x, *x.args))


@lru_cache(maxsize=1024)
def _remembering(x: Expr, names: tuple[Any, ...], finish: Callable[[Any], Any]) -> Callable[..., Any]:
    known: dict[Hashable, Any] = {}

    def value(*numbers: Any) -> Any:
        key = tuple([n if type(n) is int else np.asarray(n).tobytes() for n in numbers])  # -0.0 equals 0.0
        if (found := known.get(key)) is None:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            found = known[key] = finish(evaluate(x, dict(zip(names, numbers, strict=True))))
        return found

    return value


def function_of(statements: Iterable[Term]) -> Callable[[Any], Any]:
    """Its body has these, each after the terms that it needs."""
    names: dict[Term, str] = {}
    constants: dict[str, Any] = {}
    lines = []

    def spelled(operand: Any) -> str:
        if isinstance(operand, Term):
            return names[operand]
        if type(operand) is int:
            return f"({operand})"
        constants[name := f"c{len(constants)}"] = operand
        return name

    for statement in statements:
        pending = [statement]
        while pending:
            if missing := [x for x in pending[-1].operands if isinstance(x, Term) and x not in names]:
                pending += reversed(missing)
            elif (term := pending.pop()) not in names:
                text = term.template.format(*map(spelled, term.operands))
                names[term] = f"t{len(names)}"
                lines.append(text if term is statement else f"{names[term]} = {text}")
    exec(_compiled("\n ".join(["def function(given):", *lines])), constants)
    function: Callable[[Any], Any] = constants.pop("function")
    return function


def tuple_of(operands: Sequence[Any]) -> Term:
    return Term("(" + "{}, " * len(operands) + ")", tuple(operands))


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<tileroller>", "exec")
