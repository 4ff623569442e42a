"""Evaluating a program with NumPy, a whole stage at a time. It is a reference to check kernels against."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any, Generic

import numpy as np

from tileroller.errors import Error
from tileroller.expr import Expr, convert, rewrite, select, subexpressions
from tileroller.expr.algebra import READ
from tileroller.expr.random import round_stochastically
from tileroller.expr.semantics import typed
from tileroller.program.arithmetic import Arithmetic, Float64, ValuesT
from tileroller.program.indexing import Indexing, stored_indices
from tileroller.program.program import Program, Store, label, stages_of, value_name
from tileroller.program.rewrites import narrowed, spelled
from tileroller.program.sizes import Sizes
from tileroller.program.stages import (
    Computed,
    Contract,
    Memory,
    Position,
    Reduce,
    Scan,
    Scatter,
    Update,
    identity,
    position,
)
from tileroller.program.tables import Table, gathered, scattered

_PANEL = 2**17  # elements to work on at a time
_THREADS = 8
_PART = re.compile("%2E(scales|zeros|outer_scale|order)$")


class BadValue(Error):
    """An index is outside its axis, or something else would stop the kernel."""


def evaluate_program(program: Program, arguments: Mapping[str, Any]) -> list[Table]:
    """The results, with all floats as float64. `arguments` are by parameter, and have the example's shapes.

    A quantized argument `q` is its codes, unpacked and in their stored order; its scales are `q.scales`, and so on.
    """
    given = {_PART.sub(r".\1", value_name(name)): value for name, value in arguments.items()}
    evaluation, results = Evaluation(Float64(), program.sizes, given), []
    for store in program.stores:
        dtype = store.memory.dtype
        values = evaluation.stored(store, np.zeros(evaluation.shape(store.memory), dtype.numpy))
        results.append(values.astype(np.float64 if dtype.is_float else dtype.numpy))
    return results


def spread(stored: Table, indexing: Indexing, shape: Sequence[int]) -> Table:
    """With each element at its own indices."""
    return stored[tuple(stored_indices(indexing, np.indices(shape, sparse=True)))] if indexing else stored


class Evaluation(Generic[ValuesT]):
    """At the example's sizes. `given` has the numbers, and the arrays as they are stored. It creates expressions.

    A formula's values have a dimension for each of its stage's, and a last one for `DEPTH`.
    """

    def __init__(self, arithmetic: Arithmetic[ValuesT], sizes: Sizes, given: Mapping[str, Any]) -> None:
        self._arithmetic, self._sizes, self._given = arithmetic, sizes, given
        self._known: dict[Memory | Computed, ValuesT] = {}

    def shape(self, array: Memory | Computed | Update) -> tuple[int, ...]:
        return tuple(map(self._sizes.of, array.shape))

    def stored(self, store: Store, before: Table) -> ValuesT:
        """What its memory holds afterwards, with each element at its own indices."""
        with np.errstate(all="ignore"):
            for stage in stages_of(store.update.formulas):
                if stage not in self._known:
                    self._known[stage] = self._stage(stage)
            if store.update == Update.whole(store.memory.shape, store.update.value):
                return self._elements(store.update.value, before.shape)
            return self._updated(self._arithmetic.exactly(before), before.shape, store.update)

    def _stage(self, stage: Computed) -> ValuesT:
        arithmetic, shape = self._arithmetic, self.shape(stage)
        match stage:
            case Reduce():
                nothing, length = identity(stage.combine, stage.dtype), self._sizes.of(stage.length)
                term = select(stage.guard, stage.element, nothing) if length else nothing
                return self._tabulated(term, (*shape, length or 1), lambda terms: arithmetic.reduce(stage, terms))
            case Contract():
                sums = arithmetic.contract(stage, *(self._operand(x, stage) for x in stage.formulas))
                return arithmetic.moved(lambda table: np.broadcast_to(table, shape), sums)
            case Scan():
                return arithmetic.scan(stage, self._elements(stage.element, shape))
            case Scatter():
                return self._updated(self._elements(stage.element, shape), shape, stage.update)
        return self._elements(stage.element, shape)

    def _operand(self, formula: Expr, stage: Contract) -> ValuesT:
        shape = self.shape(stage)
        own = [size if position(d) in formula.variables else 1 for d, size in enumerate(shape, -len(shape))]
        return self._tabulated(formula, (*own, self._sizes.of(stage.length)), lambda values: values)

    def _elements(self, formula: Expr, shape: tuple[int, ...]) -> ValuesT:
        return self._tabulated(formula, (*shape, 1), lambda values: self._arithmetic.moved(_without_depth, values))

    def _updated(self, base: ValuesT, shape: tuple[int, ...], update: Update) -> ValuesT:
        arithmetic = self._arithmetic
        *places, values, guard = (self._elements(x, self.shape(update)) for x in update.formulas)
        indices, is_stored, doubts = self._checked(places, guard, shape)
        result = arithmetic.moved(lambda old, new: scattered(old, new, indices, is_stored), base, values)
        return arithmetic.doubted(result, np.asarray(doubts.any()))

    def _checked(
        self, places: Sequence[ValuesT], guard: ValuesT, shape: tuple[int, ...]
    ) -> tuple[list[Table], Table, Table]:
        """Indices that are all inside `shape`, where they count, and where any of that is in doubt."""
        is_wanted, doubts = self._arithmetic.decided(guard)
        indices = []
        for place, size in zip(places, shape, strict=True):
            index, doubt = self._arithmetic.decided(place)
            doubts = doubts | (doubt & is_wanted) if doubt.any() else doubts
            if (is_outside := (index < 0) | (index >= size)).any():
                if (is_outside & is_wanted & ~doubts).any():
                    raise BadValue("an index is outside its axis")
                index = np.asarray(np.clip(index, 0, max(size - 1, 0)))
            indices.append(index)
        return indices, is_wanted, doubts

    def _tabulated(self, formula: Expr, shape: tuple[int, ...], finish: Callable[[ValuesT], ValuesT]) -> ValuesT:
        """In panels that fit a cache. `finish` may take away the last dimension."""
        arithmetic = self._arithmetic
        nodes = subexpressions([arithmetic.prepared(rewrite(formula, _plain))])
        for x in nodes:
            if x.op == READ and x.value not in self._known:
                self._known[x.value] = self._loaded(x.value)
        axis, parts = _panels(shape)

        def panel(part: range) -> ValuesT:
            ranges = [part if d == axis else range(size) for d, size in enumerate(shape)]
            places, done = np.ix_(*(np.arange(own.start, own.stop) for own in ranges)), dict[Expr, ValuesT]()
            with np.errstate(all="ignore"):
                for x in nodes:
                    done[x] = self._node(x, [done[arg] for arg in x.args], places)
                own = tuple(map(len, ranges))
                return finish(arithmetic.moved(lambda table: np.broadcast_to(table, own), done[nodes[-1]]))

        if len(parts) == 1:
            return panel(parts[0])
        with ThreadPoolExecutor(_THREADS) as threads:
            return arithmetic.moved(lambda *tables: np.concatenate(tables, axis), *threads.map(panel, parts))

    def _node(self, x: Expr, args: list[ValuesT], places: Sequence[Table]) -> ValuesT:
        arithmetic = self._arithmetic
        match x.op:
            case "const":
                return arithmetic.exactly(np.asarray(typed(x.value, x.dtype)))
            case "var" if isinstance(x.value, Position):
                return arithmetic.exactly(places[x.value.dimension - 1])
            case "var":
                number = self._sizes.example[x.value] if self._sizes.knows(x) else self._argument(x.value)
                return arithmetic.exactly(np.asarray(typed(number, x.dtype)))
            case "asserted":
                holds, doubt = arithmetic.decided(args[1])
                if not np.all(holds | doubt):
                    raise BadValue(x.value)
                return args[0]
            case "read":
                indices, is_wanted, doubts = self._checked(args[1:], args[0], self.shape(x.value))
                values = arithmetic.moved(lambda table: _read(table, indices, is_wanted), self._known[x.value])
                return arithmetic.doubted(values, doubts)
        return arithmetic.apply(x, args)

    def _argument(self, name: str) -> Any:
        if name not in self._given:
            raise Error(f"the program needs a value for {label(name)}")
        return self._given[name]

    def _loaded(self, memory: Memory) -> ValuesT:
        array, shape = np.asarray(self._argument(memory.name)), tuple(map(self._sizes.of, memory.stored_shape))
        if (array.shape, array.dtype) != (shape, memory.dtype.numpy):
            wanted = f"{memory.dtype}{list(shape)}"
            raise Error(
                f"{label(memory.name)} is {array.dtype}{list(array.shape)}; the program was traced for {wanted}"
            )
        return self._arithmetic.exactly(spread(array, memory.indexing, self.shape(memory)))


def _plain(x: Expr) -> Expr:
    """Without the operators that only programs have."""
    match x.op:
        case "at_extreme":
            return spelled(x)
        case "narrowed":
            return narrowed(x.args[0], {})
        case "stochastic":
            return convert(round_stochastically(x.args[0], x.args[1], x.dtype), x.dtype)
    return x


def _panels(shape: tuple[int, ...]) -> tuple[int, list[range]]:
    """A dimension, and its parts. It is the first that is long enough, and never cut along the depth."""
    wanted, outer = prod(shape) // _PANEL, shape[:-1]
    if wanted < 2 or not outer:
        return 0, [range(shape[0])]
    axis = next(d for d, size in enumerate(outer) if size >= min(wanted, max(outer)))
    step = max(shape[axis] // wanted, 1)
    return axis, [range(first, min(first + step, shape[axis])) for first in range(0, shape[axis], step)]


def _without_depth(table: Table) -> Table:
    return table[..., 0]


def _read(source: Table, indices: Sequence[Table], is_wanted: Table) -> Table:
    zero = np.zeros((), source.dtype)
    values = gathered(source, indices) if source.size else zero
    return values if is_wanted.all() else np.where(is_wanted, values, zero)
