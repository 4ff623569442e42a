"""Sizes and strides as symbols, with the values of one example and all that has been assumed of them."""

from collections.abc import Iterable
from copy import copy
from math import prod

from tileroller.expr import (
    FALSE,
    ONE,
    TRUE,
    Expr,
    Operand,
    Stage,
    as_expr,
    const,
    equal,
    substitute,
    variable,
)
from tileroller.expr.watched import value_of

LIMIT = 2**40
LONGEST_FLATTENED = 2**30  # the GPU divides indices in 32 bits


def count(sizes: Iterable[Expr]) -> Expr:
    """The elements of a shape."""
    return prod(sizes, start=ONE)


class Sizes:
    """A question about sizes is answered for the example, and the answer becomes a guard.

    The guards say when the code is right. When it would be made just so is known if the example's numbers are watched.
    """

    def __init__(self) -> None:
        self.example: dict[str, int] = {}
        self.equalities: dict[Expr, Expr] = {}  # symbols that have turned out to follow from others
        self.guards: dict[Expr, None] = {}

    def copy(self) -> "Sizes":
        twin = copy(self)
        twin.equalities, twin.guards = self.equalities.copy(), self.guards.copy()
        return twin

    def absorb(self, twin: "Sizes") -> None:
        """Assume all that a copy has."""
        for symbol, value in twin.equalities.items():
            self.unify(value, symbol)
        self.guards |= twin.guards

    def symbol(self, name: str, value: int, lo: int = 0, hi: int = LIMIT) -> Expr:
        self.example[name] = value
        return variable(name, stage=Stage.LAUNCH, lo=lo, hi=hi)

    def of(self, x: Operand) -> int:
        """In the example. Nothing is assumed, so use it only for what is right either way, such as a cost."""
        x = as_expr(x)
        value: int = (
            x.value if x.op == "const" else self.example[x.value] if x.op == "var" else value_of(x, self.example)
        )
        return value

    def knows(self, x: Expr) -> bool:
        return all(var.value in self.example for var in x.variables)

    def resolve(self, x: Expr) -> Expr:
        """In terms of the symbols that are still free."""
        return substitute(x, self.equalities)

    def holds(self, condition: Expr) -> bool:
        condition = self.resolve(condition)
        if condition is TRUE or condition is FALSE:
            return condition is TRUE
        answer = bool(self.of(condition))
        self.guards[condition if answer else ~condition] = None
        return answer

    def is_assumed(self, condition: Expr) -> bool:
        return self.resolve(condition) in map(self.resolve, self.guards)

    def unify(self, a: Operand, b: Operand) -> bool:
        """Whether they are equal. If so they must stay so; if not, nothing is assumed."""
        a, b = self.resolve(as_expr(a)), self.resolve(as_expr(b))
        if a is b or self.of(a) != self.of(b):
            return a is b
        for symbol, value in ((b, a), (a, b)):
            if symbol.op == "var" and symbol not in value.variables:
                self.equalities = {old: substitute(x, {symbol: value}) for old, x in self.equalities.items()}
                self.equalities[symbol] = value
                return True
        return self.holds(equal(a, b))

    def are_related(self, a: Expr, b: Expr) -> bool:
        """`unify`, except for sizes that are equal only by chance."""
        a, b = self.resolve(a), self.resolve(b)
        return a is b or (not a.variables.isdisjoint(b.variables) and self.unify(a, b))

    def pin(self, x: Expr) -> int:
        """Its value, which it must keep."""
        self.unify(x, const(value := int(self.of(x))))
        return value
