"""What both back ends need to turn expressions into instructions: computing each value once, and in the right place."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from tileroller.codegen.lane import statements as lane
from tileroller.codegen.lane.statements import Statement, flatten, written
from tileroller.codegen.lowering import Lowering
from tileroller.expr import FALSE, TRUE, Expr
from tileroller.numerics.types import boolean

ValueT = TypeVar("ValueT")
LineT = TypeVar("LineT")


@dataclass
class _Known(Generic[ValueT]):
    value: ValueT
    depth: int
    last_scope: int


class Selector(ABC, Generic[ValueT, LineT]):
    """Values that do not change in an innermost loop are computed before it. Outer loops are not worth registers."""

    keeps_conditions = True

    def __init__(self, lowering: Lowering, *, hoist: bool = True) -> None:
        self.lower, self._hoist = lowering, hoist
        self.blocks: list[list[LineT]] = [[]]  # those still open, outermost first
        self.depth = 0
        self.origin: int | None = None
        self._known: dict[Expr, _Known[ValueT]] = {}
        self._conditions: list[Expr] = []
        self._users: defaultdict[Expr, list[Expr]] = defaultdict(list)  # of each variable, since it was last written
        self._loop: tuple[int, frozenset[Expr]] | None = None  # the depth outside it, and what it writes
        self._scope, self._labels = 0, Counter[str]()

    @abstractmethod
    def compute(self, x: Expr) -> ValueT:
        """Emit the instructions for one node, whose arguments come from `value`."""

    @abstractmethod
    def execute(self, statement: Statement) -> None:
        """Emit a statement that has no body."""

    @abstractmethod
    def jump(self, label: str, condition: Expr, *, when: bool) -> None: ...

    @abstractmethod
    def label(self, label: str) -> None: ...

    @abstractmethod
    def fence(self) -> None:
        """No instruction may be moved past this point."""

    def new_label(self, name: str) -> str:
        """The second of a name gets a number."""
        self._labels[name := re.sub(r"\W+", "_", name, flags=re.ASCII)] += 1
        return name if self._labels[name] == 1 else f"{name}__{self._labels[name]}"

    def emit(self, line: LineT) -> None:
        self.blocks[self.depth].append(line)

    def value(self, x: Expr) -> ValueT:
        """Where a lowered expression is."""
        known = self._known.get(x)
        if known is None or known.depth > self.depth:
            inside, transient = self.depth, x.dtype is boolean and not self.keeps_conditions
            self.depth = inside if transient else self._depth_for(x)
            known = self._known[x] = _Known(self.compute(x), self.depth, self._scope)
            self.depth = inside
            if transient:
                self._conditions.append(x)
            for var in x.variables:
                self._users[var].append(x)
        known.last_scope = self._scope
        return known.value

    def is_at_hand(self, x: Expr) -> bool:
        """It is computed already, or will be before the loop."""
        return x in self._known or self._depth_for(x) < self.depth

    def changing_in(self, x: Expr) -> frozenset[Expr]:
        """Those of its variables that the innermost loop writes."""
        return self._loop[1].intersection(x.variables) if self._loop else frozenset()

    @contextmanager
    def where_known(self, x: Expr) -> Iterator[None]:
        inside, self.depth = self.depth, self._depth_for(x)
        yield
        self.depth = inside

    def _depth_for(self, x: Expr) -> int:
        """Before the loop, if `x` is the same in every turn."""
        if self._loop is not None and self._loop[1].isdisjoint(x.variables):
            return min(self._loop[0], self.depth)
        return self.depth

    def forget_latest(self, value: ValueT) -> None:
        """Those expressions that were just found to be in `value` are not there after all."""
        while self._known and self._known[next(reversed(self._known))].value == value:
            self._known.popitem()

    def run(self, body: Iterable[Statement]) -> None:
        for statement in body:
            match statement:
                case lane.Branch(condition):
                    self._branch(self.lower(condition), statement)
                case lane.Repeat():
                    self._repeat(statement)
                case lane.Origin(operation):
                    self.origin = operation
                case lane.Scope(inner):
                    self._scope += 1
                    self.fence()
                    self.run(inner)
                    self.fence()
                    # What one scope used, the next may well use too. The rest would only hold registers.
                    self._drop(x for x, known in self._known.items() if known.last_scope < self._scope)
                case _:
                    self.execute(statement)
                    self._overwritten(written(statement))
            self._drop_conditions()

    def _branch(self, condition: Expr, branch: lane.Branch) -> None:
        taken, otherwise = branch.body, branch.otherwise
        if condition is TRUE or condition is FALSE:
            self.run(taken if condition is TRUE else otherwise)
            return
        end = self.new_label(f"after {branch.name}")
        skip = self.new_label(f"else of {branch.name}") if otherwise else end
        self.jump(skip, condition, when=False)
        self._drop_conditions()
        with self._block():
            self.run(taken)
            if otherwise:
                self.jump(end, TRUE, when=True)
        self.label(skip)
        if otherwise:
            with self._block():
                self.run(otherwise)
            self.label(end)

    def _repeat(self, loop: lane.Repeat) -> None:
        turn, condition, hoist = loop.body, self.lower(loop.condition), self._hoist and not loop.is_short
        statements, top = list(flatten(turn)), self.new_label(loop.name)
        changed = self._overwritten(word for statement in statements for word in written(statement))
        if hoist and not any(isinstance(statement, lane.Repeat) for statement in statements):
            self._loop = self.depth, changed
            self.lower.enter_loop(frozenset(var.value for var in changed))
        with self._block():
            self.label(top)
            self.run(turn)
            self.jump(top, condition, when=True)
        self._loop, self.lower.changing = None, frozenset()

    @contextmanager
    def _block(self) -> Iterator[None]:
        self.blocks.append([])
        self.depth += 1
        yield
        self._drop(x for x, known in self._known.items() if known.depth == self.depth)
        self.depth -= 1
        self.blocks[self.depth] += self.blocks.pop()

    def _overwritten(self, variables: Iterable[Expr]) -> frozenset[Expr]:
        changed = frozenset(map(self.lower, variables))
        for var in changed:
            self._drop(self._users.pop(var, ()))
        return changed

    def _drop_conditions(self) -> None:
        self._drop(self._conditions)
        self._conditions.clear()

    def _drop(self, expressions: Iterable[Expr]) -> None:
        for x in list(expressions):
            self._known.pop(x, None)
