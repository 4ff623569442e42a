"""`x.at[...]`. Of the updates that go to one place only the last is stored, and if they add, it stores their sum."""

from functools import reduce
from operator import and_

from tileroller.expr import ONE, TRUE, ZERO, Expr, const, convert, equal, select, substitute
from tileroller.numerics.types import boolean, i32
from tileroller.program.program import memories_read
from tileroller.program.segments import Run, sum_of_run
from tileroller.program.sizes import count
from tileroller.program.sorting import FEW_KEYS, Along, Sorted, key_of
from tileroller.program.stages import (
    DEPTH,
    Reduce,
    Scatter,
    Shape,
    Update,
    at,
    flattened,
    guarded,
    positions,
    read_whole,
    unflattened,
)
from tileroller.tracing.arithmetic import astype, fitted
from tileroller.tracing.indexing import IndexedElements, select_from
from tileroller.tracing.promotion import in_type
from tileroller.tracing.recording import refuse, sizes
from tileroller.tracing.size import size_of
from tileroller.tracing.value import Value, computed, differentiated_as, named
from tileroller.tracing.views import broadcast_to

_FEW_UPDATES, _FEW_TERMS = 32, 2**24  # that are added more quickly than sorted


def updated(value: Value, key: object, new: Value, *, adds: bool, mode: object, may_repeat: bool = True) -> Value:
    if mode not in (None, "drop"):
        refuse(f"mode is {mode!r}; leave it out, or use 'drop' to pass over indices that are negative or outside")
    chosen, dtype = select_from(value, key, is_lenient=mode == "drop"), value.default_type
    new = broadcast_to(fitted(new, dtype) if adds else astype(fitted(new, dtype), dtype), [*map(size_of, chosen.shape)])
    old, guard = at(value.working, chosen.indices), chosen.is_inside
    own = change = in_type(new.element, new.default_type, i32 if old.dtype is boolean else old.dtype)
    reads_the_array = not memories_read([change]).isdisjoint(memories_read([value.element]))

    if may_repeat and count(chosen.loaded_shape) is not ONE:
        repeats = _AllPairs(chosen) if _are_few(chosen, adds=adds) else _Runs(chosen, value.sizes)
        guard &= repeats.is_last()
        change = repeats.summed(change) if adds else change
    # In place, an update that is passed over must not read what the last one stores.
    change = guarded(change, guard) if reads_the_array else change
    stored = convert(guarded(convert(old, change.dtype), guard) + change if adds else change, dtype)
    element = in_type(value.element, dtype, dtype)
    scatter = named(Scatter(value.sizes, element, Update(chosen.shape, chosen.indices, stored, guard)))
    if adds and dtype.is_float:
        each = Update(chosen.shape, chosen.indices, own, chosen.is_inside)  # with repeats, for its derivative alone
        added = read_whole(Scatter(value.sizes, const(0, own.dtype), each, replaces_all=True))
        differentiated_as(scatter, convert(element, own.dtype) + added)
    return computed(value.sizes, dtype, scatter)


def _are_few(chosen: IndexedElements, *, adds: bool) -> bool:
    updates = count(chosen.loaded_shape)
    terms = updates * count(chosen.shape)
    return sizes().holds((updates <= _FEW_UPDATES) | (terms <= _FEW_TERMS) if adds else updates <= FEW_KEYS)


class _AllPairs:
    """Each update is compared with every other."""

    def __init__(self, chosen: IndexedElements) -> None:
        self._chosen, lengths = chosen, chosen.loaded_shape
        own = [positions(chosen.shape)[d] for d in chosen.loaded_dimensions]
        self._other = {p: index for p, index in zip(own, unflattened(DEPTH, lengths), strict=True) if p is not ZERO}
        tests = (equal(_word(substitute(place, self._other)), _word(place)) for place in chosen.loaded)
        self._is_same, self._place, self._count = reduce(and_, tests, TRUE), flattened(own, lengths), count(lengths)

    def is_last(self) -> Expr:
        chosen, is_later = self._chosen, self._is_same & (self._place < DEPTH)
        alike = tuple(size if d in chosen.loaded_dimensions else ONE for d, size in enumerate(chosen.shape))
        return named(Reduce(alike, convert(is_later, i32), "max", self._count)) < 1

    def summed(self, change: Expr) -> Expr:
        term = select(self._is_same, guarded(substitute(change, self._other), self._is_same), 0)
        return named(Reduce(self._chosen.shape, term, "add", self._count))


class _Runs:
    """The updates are sorted by their places. Here the dimensions of the indices are flattened into one."""

    def __init__(self, chosen: IndexedElements, shape: Shape) -> None:
        self._chosen, self._first, self._stop = chosen, chosen.loaded_dimensions.start, chosen.loaded_dimensions.stop
        flat = (*chosen.shape[: self._first], count(chosen.loaded_shape), *chosen.shape[self._stop :])
        self._values = Along(flat, self._first)
        self._keys = Along((self._values.length, *[ONE] * len(chosen.shape[self._stop :])), 0)
        picked = [d for d, place in enumerate(chosen.indices) if place in chosen.loaded]
        places, lengths = [chosen.indices[d] for d in picked], [shape[d] for d in picked]
        key = key_of(places, lengths, chosen.is_inside, sizes())
        self._sorted = Sorted.of(self._flat(key), self._keys, sizes())

    def is_last(self) -> Expr:
        return self._unflat(self._unsorted(convert(self._sorted.ends_a_run, i32))) > 0

    def summed(self, change: Expr) -> Expr:
        start, end = (self._keys.stored(x, self._keys.length) for x in self._sorted.run_of(self._sorted.key))
        own = Run(start, select(self._sorted.key >= 0, end - start, 0))
        wanted = Run(*map(self._unsorted, own))
        return self._unflat(sum_of_run(self._flat(change), self._values, self._sorted, own, wanted, sizes()))

    def _unsorted(self, element: Expr) -> Expr:
        return self._keys.scattered(element, self._sorted.origin, self._keys.length)

    def _flat(self, formula: Expr) -> Expr:
        own, first = positions(self._values.like), self._first
        return at(formula, (*own[:first], *unflattened(own[first], self._chosen.loaded_shape), *own[first + 1 :]))

    def _unflat(self, formula: Expr) -> Expr:
        own, first, stop = positions(self._chosen.shape), self._first, self._stop
        return at(formula, (*own[:first], flattened(own[first:stop], self._chosen.loaded_shape), *own[stop:]))


def _word(place: Expr) -> Expr:
    return place.args[0] if place.op == "convert" else convert(place, i32)
