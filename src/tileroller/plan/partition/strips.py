"""A temporary that is too large to hold is made and used a strip at a time, and all strips take the same memory.

A store that reads it has the strips' dimension as one of its own, and then writes a strip too; or it sums over that
dimension in a product, and then keeps a running total.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tileroller.expr import Expr, ceil_div, rewrite
from tileroller.plan.partition.inlining import Job
from tileroller.program.program import Store, memories_read, sources
from tileroller.program.sizes import Sizes, count
from tileroller.program.stages import (
    DEPTH,
    Computed,
    Contract,
    Memory,
    Reduce,
    Shape,
    Update,
    position,
    read,
    read_whole,
    reads,
)

_STRIP_COUNTS = (8, 4, 2)
_SHORTEST, _STEP = 256, 64  # a shorter strip would not keep a GPU busy, and the step keeps each aligned
ROWS_FOR_ALL_STRIPS = _STRIP_COUNTS[0] * _SHORTEST


class Stripped(NamedTuple):
    jobs: list[Job]
    temporaries: list[Memory]  # that take the place of the whole one


class _Entangled(Exception):
    """A formula needs more than one strip."""


def in_strips(jobs: Sequence[Job], whole: Memory, sizes: Sizes) -> Stripped | None:
    """Along the dimension that needs least memory, if there is any."""
    writers = [job.store for job in jobs if job.store.memory.name == whole.name]
    before, readers, after, pending = list[Job](), list[Store](), list[Job](), set[str]()
    for job in (job for job in jobs if job.store.memory.name != whole.name):
        (memory, update), names = job.store, memories_read(job.store.update.formulas)
        is_reader, must_wait = whole.name in names, not pending.isdisjoint({memory.name, *names})
        if is_reader and (must_wait or update.groups):
            return None
        if is_reader:
            readers.append(job.store)
        else:
            (after if must_wait else before).append(job)
        pending |= {memory.name} if is_reader or must_wait else set()
    options = []
    for dimension in range(len(whole.shape) if len(writers) == 1 else 0):
        if number := _number_of_strips(whole.shape, dimension, sizes):
            with suppress(_Entangled):
                options.append(_along(whole, dimension, number, [*writers, *readers]))
    if not options:
        return None
    best = min(options, key=lambda x: sum(sizes.of(count(each.shape)) * each.dtype.itemsize for each in x.temporaries))
    return best._replace(jobs=[*before, *best.jobs, *after])


def _number_of_strips(shape: Shape, dimension: int, sizes: Sizes) -> int | None:
    """All rows of a batch count together."""
    size = shape[dimension]
    extent = size if dimension == len(shape) - 1 else count(shape[:-1])
    fitting = (x for x in _STRIP_COUNTS if sizes.holds((extent >= x * _SHORTEST) & (size > (x - 1) * _length(size, x))))
    return next(fitting, None)


def _length(size: Expr, number: int) -> Expr:
    """Of all but the last."""
    return ceil_div(size, number * _STEP) * _STEP


def _along(whole: Memory, dimension: int, number: int, stores: list[Store]) -> Stripped:
    size = whole.shape[dimension]
    length = _length(size, number)
    memory = Memory.dense(whole.name, whole.dtype, _with(whole.shape, dimension, length))
    lengths = [length] * (number - 1) + [size - (number - 1) * length]
    strips = [_Strip(whole, dimension, memory, i * length, own) for i, own in enumerate(lengths)]
    columns, temporaries = [[strip.written(stores[0].update) for strip in strips]], [memory]
    for store in stores[1:]:
        products = [x for x in sources(store.update.formulas) if isinstance(x, Contract) and strips[0].is_summed_by(x)]
        if products:
            temporaries.append(Memory.dense(f"{whole.name}_{len(temporaries)}", products[0].dtype, products[0].shape))
            columns.append(list(_accumulated(store, products[0], temporaries[-1], strips)))
        else:
            columns.append([strip.part_of(store) for strip in strips])
    return Stripped([Job(store) for row in zip(*columns, strict=True) for store in row], temporaries)


def _accumulated(store: Store, product: Contract, total: Memory, strips: list["_Strip"]) -> Iterator[Store]:
    """The last strip's product goes straight into what the store makes of the sum."""
    others = (x for x in reads(store.update.formulas) if x.value != product)
    if strips[0].whole.name in memories_read([*others, *store.update.indices, store.update.guard]):
        raise _Entangled
    for strip in strips:
        part = replace(product, length=strip.length).with_formulas(*strip.restricted(product.formulas, DEPTH))
        if strip is not strips[-1]:
            value = read_whole(part) if strip is strips[0] else read_whole(part) + read_whole(total)
            yield Store(total, Update.whole(total.shape, value))
    sums = {
        x: read(part, x.args[1:], x.args[0]) + read(total, x.args[1:], x.args[0])
        for x in reads([store.update.value])
        if x.value == product
    }
    yield Store(store.memory, replace(store.update, value=rewrite(store.update.value, lambda same: same, sums)))


class _Strip(NamedTuple):
    whole: Memory
    dimension: int
    memory: Memory
    start: Expr
    length: Expr

    def written(self, update: Update) -> Store:
        if update != Update.whole(self.whole.shape, update.value):
            raise _Entangled
        (value,) = self.restricted([update.value], position(self.dimension - len(update.shape)))
        return Store(self.memory, Update.whole(_with(update.shape, self.dimension, self.length), value))

    def part_of(self, store: Store) -> Store:
        update = store.update
        for d in (d for d in range(-len(update.shape), 0) if update.shape[d] is self.whole.shape[self.dimension]):
            with suppress(_Entangled):
                *indices, value, guard = self.restricted(update.formulas, position(d))
                return Store(store.memory, Update(_with(update.shape, d, self.length), tuple(indices), value, guard))
        raise _Entangled

    def is_summed_by(self, product: Contract) -> bool:
        places = [x.args[1 + self.dimension] for x in reads(product.formulas) if x.value == self.whole]
        return DEPTH in places and product.length is self.whole.shape[self.dimension]

    def restricted(self, formulas: Sequence[Expr], place: Expr) -> list[Expr]:
        """With `place` counted from the start of the strip."""
        done = {place: place + self.start}

        def moved(x: Expr) -> Expr:
            return rewrite(x, lambda same: same, done)

        for each in reads(formulas):
            source, (guard, *indices) = each.value, each.args
            d = indices.index(place) if place in indices else None
            if source == self.whole and indices[self.dimension] is place:
                d, source = self.dimension, self.memory
            elif d is not None and self._can_restrict(source, d):
                own = self.restricted(source.formulas, position(d - len(indices)))
                source = replace(source, shape=_with(source.shape, d, self.length)).with_formulas(*own)
            elif self.whole.name in memories_read([each]):
                raise _Entangled
            else:
                continue
            done[each] = read(source, _with(tuple(map(moved, indices)), d, place), moved(guard))
        return list(map(moved, formulas))

    def _can_restrict(self, source: Memory | Computed, d: int) -> bool:
        return type(source) in (Contract, Reduce) and source.shape[d] is self.whole.shape[self.dimension]


def _with(items: tuple[Expr, ...], place: int, item: Expr) -> tuple[Expr, ...]:
    own = list(items)
    own[place] = item
    return tuple(own)
