"""A partition and the classes of its launches, in terms of the values of a call.

A call is first checked against the ranges of those values. Much of what was assumed follows from the ranges and folds
away. The rest becomes conditions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import and_, or_

from tileroller.api.building import Runnable
from tileroller.api.launches import Launch, Launches
from tileroller.api.saved.contents import Step, needed_values
from tileroller.api.saved.declarations import Declarations
from tileroller.api.saved.in_place import AccessedDimension, take_same_steps
from tileroller.api.saved.interface import Array, Condition, Range
from tileroller.api.saved.ranges import ANY_SIZE
from tileroller.expr import FALSE, TRUE, ZERO, Expr, const, equal, maximum, select
from tileroller.plan.problem import Placement
from tileroller.program.program import label
from tileroller.program.sizes import count
from tileroller.runtime.overlap import Walk, walks_in_place

_GUARDED = "as in the call that it was compiled for"


class Assumptions:
    """`built` has the code of each launch."""

    def __init__(self, declared: Declarations, launches: Launches, built: Sequence[Runnable]) -> None:
        self._declared, self._launches = declared, launches
        self._conditions: dict[tuple[Expr, Expr], Condition] = {}
        self._require_guards()
        self.steps = tuple(self._step(launch, code) for launch, code in zip(launches.each, built, strict=True))
        self.conditions = tuple(self._conditions.values())
        self.temporaries = {
            memory.name: declared.in_call(count(memory.shape)) * memory.dtype.itemsize
            for memory in launches.partition.temporaries
        }
        arguments = [name for name in declared.arrays if name.startswith("$")]
        results = [name for name in declared.arrays if name not in arguments]
        in_place = {pair: self._is_in_place(*pair) for pair in product(results, arguments)}
        self.in_place = {pair: when for pair, when in in_place.items() if when is not FALSE}

    def fall_back_on(self, other: "Assumptions") -> None:
        """A call that misses one of its conditions then takes the other's steps, if it meets the other's."""
        suits = reduce(and_, (x.test | x.unless for x in self.conditions), TRUE)
        own = (replace(step, is_skipped=step.is_skipped | ~suits) for step in self.steps)
        spare = (replace(step, is_skipped=step.is_skipped | suits, is_spare=True) for step in other.steps)
        self.steps, self.conditions = (*own, *spare), other.conditions
        self.temporaries |= {name: maximum(x, self.temporaries.get(name, 0)) for name, x in other.temporaries.items()}
        self.in_place = {
            pair: select(suits, self.in_place.get(pair, FALSE), other.in_place.get(pair, FALSE))
            for pair in self.in_place | other.in_place
        }

    # Conditions

    def _require(self, tests: Iterable[Expr], reason: str, unless: Expr = FALSE) -> None:
        for test in tests:
            if test is not TRUE and unless is not TRUE:
                self._conditions.setdefault((test, unless), Condition(test, reason, unless))

    def _require_guards(self) -> None:
        known = self._launches.partition.sizes
        self._require((equal(*self._declared.all_in_call(pair)) for pair in known.equalities.items()), _GUARDED)
        self._require(self._declared.all_in_call(known.guards), _GUARDED)
        for array in self._declared.arrays.values():
            for size in array.shape:
                self._require(ANY_SIZE.tests(size), f"for the shape of {label(array.name)}")

    def _require_dense(self, result: Array) -> None:
        """Views of a result that was compiled without `out=` have row-major strides built in."""
        for d, bits in enumerate(self._declared.all_in_call(self._declared.memories[result.name].strides)):
            is_idle = (result.shape[d] < 2) | _is_empty(result.shape)
            self._require([equal(result.stride_in_bits(d), bits)], f"for a row-major {result.label}", is_idle)

    # Launches

    def _step(self, launch: Launch, built: Runnable) -> Step:
        values = {axis: self._declared.in_call(extent) for axis, extent in launch.fusion.extents.items()}
        for axis, size in launch.problem.sizes:
            self._require(Range.of(size).tests(values[axis]), "for the tiles and vectors of its code")
        is_empty = _is_empty([values[axis] for axis in launch.fusion.nest.axes])
        views = {}
        for name, placement in launch.problem.placements:
            offset, strides = self._placed(launch, name, placement, is_empty)
            values |= strides
            if name in launch.views:
                views[name] = launch.array_of(name), offset
        needed = needed_values(built.code)
        values = {name: x for name, x in values.items() if name in needed}
        copies = launch.fusion.nest.outputs if launch.fusion.is_copy else ()
        copied = [(launch.array_of(x.value.value.access.tensor), launch.array_of(x.access.tensor)) for x in copies]
        return Step(built.schedule, built.code, values, views, is_empty, tuple(copied))

    def _placed(self, launch: Launch, name: str, placement: Placement, is_idle: Expr) -> tuple[Expr, dict[str, Expr]]:
        """A tensor's offset and strides, which must be of the class that the code was generated for."""
        base, view = launch.array_of(name), launch.fusion.views[name]
        shape, strides = self._shape_and_strides(launch, name)
        array, reason = self._declared.arrays.get(base), f"for the way in which it goes through {label(base)}"
        has_no_memory = FALSE if array is None else _is_empty(array.shape)
        is_idle |= has_no_memory | _is_empty(shape)
        if array and name != base and self._is_dense(base):
            self._require_dense(array)

        offset = self._declared.in_call(view.offset)
        address = offset if array is None else array.address + offset  # a temporary is aligned for any access
        self._require([equal(address % placement.address.multiple, 0)], reason, is_idle)
        values = {}
        for d, (bits, wanted) in enumerate(zip(strides, placement.strides, strict=True)):
            tests = [equal(bits, wanted)] if wanted.op == "const" else Range.of(wanted).tests(bits)
            is_unused = is_idle | (shape[d] < 2)
            self._require(tests, reason, is_unused)
            values[f"{name}.stride{d}"] = select(is_unused, 0, bits // 8) if tests else bits // 8
        return select(has_no_memory, ZERO, offset), values

    def _is_dense(self, name: str) -> bool:
        """A result that was compiled without `out=` has no symbols for its strides."""
        return not all(stride.op == "var" for stride in self._declared.memories[name].strides)

    def _shape_and_strides(self, launch: Launch, name: str) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        memory = launch.fusion.views[name].memory
        shape, strides = self._declared.all_in_call(memory.stored_shape), self._declared.all_in_call(memory.strides)
        if name in self._declared.arrays and self._is_dense(name):  # the code takes the whole of it, with any strides
            array = self._declared.arrays[name]
            strides = tuple(
                array.stride_in_bits(d) if isinstance(stride, Range) else const(memory.dtype.bits)
                for d, stride in enumerate(array.strides)
            )
        return shape, strides

    def _is_in_place(self, result: str, argument: str) -> Expr:
        walks = walks_in_place(result, argument, self._launches.placed)
        if walks is None:
            return FALSE
        return reduce(and_, (take_same_steps(*map(self._dimensions, pair)) for pair in walks), TRUE)

    def _dimensions(self, walk: Walk) -> list[AccessedDimension]:
        shape, strides = self._shape_and_strides(self._launches.each[walk.launch], walk.tensor)
        return list(map(AccessedDimension, walk.indices, shape, strides))


def _is_empty(shape: Iterable[Expr]) -> Expr:
    return reduce(or_, (size < 1 for size in shape), FALSE)
