"""The nodes of a program. Each is an array, given by a formula for its element at `position(-1)`, `position(-2)`, ...

A formula reaches other arrays through `read`, at any indices. So views, broadcasts and gathers are no nodes: they only
change the indices.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from tileroller.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expr,
    Stage,
    const,
    convert,
    node,
    rewrite,
    select,
    subexpressions,
    substitute,
    variable,
)
from tileroller.expr import apply as apply_operator
from tileroller.expr.algebra import READ
from tileroller.numerics.types import DType, u32, working_type
from tileroller.program.indexing import Indexing, stored_shape
from tileroller.program.sizes import LIMIT, Sizes, count
from tileroller.program.tensor import Strided

Shape = tuple[Expr, ...]
Combine = Literal["add", "max", "min"]


class Position(NamedTuple):
    dimension: int  # counted from the end, as broadcasting does; 0 is the one that is reduced

    def __str__(self) -> str:
        return f"i{-self.dimension}" if self.dimension else "k"


def position(dimension: int) -> Expr:
    return variable(Position(dimension), hi=LIMIT)


DEPTH = position(0)


def positions(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(ZERO if size is ONE else position(d) for d, size in enumerate(shape, -len(shape)))


def at(element: Expr, indices: Sequence[Expr], depth: Expr = DEPTH) -> Expr:
    """A formula at other indices."""
    moved = {position(d): x for d, x in enumerate((*indices, depth), -len(indices)) if x is not position(d)}
    return substitute(element, moved)


def used_shape(shape: Shape, *formulas: Expr) -> Shape:
    """With size 1 where they do not vary."""
    variables = {var for formula in formulas for var in formula.variables}
    return tuple(size if position(d) in variables else ONE for d, size in enumerate(shape, -len(shape)))


def flattened(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    number = ZERO
    for index, size in zip(indices, shape, strict=True):
        number = number * size + index
    return number


def unflattened(number: Expr, shape: Sequence[Expr]) -> list[Expr]:
    """The first index keeps whatever is left over."""
    if any(size is ZERO for size in shape):
        return [ZERO] * len(shape)
    indices = []
    for size in reversed(shape[1:]):
        indices.append(number % size)
        number //= size
    return [number, *reversed(indices)][: len(shape)]


def identity(combine: Combine, dtype: DType) -> Expr:
    if combine == "add":
        return const(0, dtype)
    least, largest = (-float("inf"), float("inf")) if dtype.is_float else (dtype.least, dtype.largest)
    return const(least if combine == "max" else largest, dtype)


def combined(combine: Combine, a: Expr, b: Expr) -> Expr:
    return apply_operator(combine, a, b)


@dataclass(frozen=True)
class Memory:
    """An argument, a result or a temporary. Its strides are in bits, and are those of the dimensions as stored."""

    name: str
    dtype: DType
    shape: Shape
    strides: Shape
    indexing: Indexing = ()

    def __repr__(self) -> str:
        return self.name

    @staticmethod
    def dense(name: str, dtype: DType, shape: Shape) -> "Memory":
        return Memory(name, dtype, shape, tuple(count(shape[d + 1 :]) * 8 * dtype.itemsize for d in range(len(shape))))

    @property
    def stored_shape(self) -> Shape:
        return stored_shape(self.indexing, self.shape)

    def placed(self, sizes: Sizes, address: int) -> Strided:
        """In the example."""
        shape, strides = (tuple(map(sizes.of, each)) for each in (self.stored_shape, self.strides))
        return Strided(shape, self.dtype, strides, address, self.indexing)


@dataclass(frozen=True, repr=False)
class Computed:
    shape: Shape
    element: Expr

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.element.rank:x}"

    @property
    def dtype(self) -> DType:
        return self.element.dtype

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return (self.element,)

    def with_formulas(self, *formulas: Expr) -> Self:
        return replace(self, element=formulas[0])


@dataclass(frozen=True, repr=False)
class Map(Computed):
    pass


@dataclass(frozen=True, repr=False)
class Transient(Map):
    """The products that it is made of are too large to hold. They are computed again, and stored only in strips."""


@dataclass(frozen=True, repr=False)
class Reduce(Computed):
    """`element` combined over `DEPTH`, from 0 up to `length` and where `guard` holds, in any order."""

    combine: Combine
    length: Expr
    guard: Expr = TRUE

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return self.element, self.guard

    def with_formulas(self, *formulas: Expr) -> Self:
        return replace(self, element=formulas[0], guard=formulas[1])


@dataclass(frozen=True, repr=False)
class RowGroup(Reduce):
    """The group that each row is in: how many groups end at or before it.

    It reads the ends from row 0 of a table, after a zero. Row r has the same in tiles of `r * HEIGHT_STEP` rows, where
    each group starts a new tile. Rows after the last end may be anything in whatever is picked by this.
    """

    use: int = 0  # tells apart those of several products

    @property
    def table(self) -> "Memory | Computed":
        table: Memory | Computed = reads([self.element])[-1].value
        return table


HEIGHT_STEP, TALLEST_TILE = 8, 256


@dataclass(frozen=True, repr=False)
class Contract(Computed):
    """The sum over `DEPTH` of `element` times `other`, on the matrix unit. Both are exact in the type `common`.

    But a code with a scale that is no power of two may be rounded to it.
    """

    other: Expr
    length: Expr
    common: DType

    @property
    def dtype(self) -> DType:
        return working_type(self.common)

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return self.element, self.other

    def with_formulas(self, *formulas: Expr) -> Self:
        return replace(self, element=formulas[0], other=formulas[1])


@dataclass(frozen=True, repr=False)
class Scan(Computed):
    """The sum of `element` along one dimension, up to and including the position."""

    dimension: int


@dataclass(frozen=True)
class Update:
    """For each position in `shape` where `guard` holds, `value` goes to `indices`. No two go to one place."""

    shape: Shape
    indices: tuple[Expr, ...]
    value: Expr
    guard: Expr = TRUE
    groups: tuple["Memory", int] | None = None  # a table: the guard gives each first position one group of these rows

    @staticmethod
    def whole(shape: Shape, value: Expr) -> "Update":
        return Update(shape, positions(shape), value)

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return *self.indices, self.value, self.guard


@dataclass(frozen=True, repr=False)
class Scatter(Computed):
    """`element`, with some places replaced."""

    update: Update
    replaces_all: bool = False  # no place that it leaves out is ever read, so `element` need not be stored

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return self.element, *self.update.formulas

    def with_formulas(self, *formulas: Expr) -> Self:
        element, *indices, value, guard = formulas
        return replace(
            self, element=element, update=replace(self.update, indices=tuple(indices), value=value, guard=guard)
        )


def read(source: Memory | Computed, indices: Sequence[Expr], guard: Expr = TRUE) -> Expr:
    """Where `guard` fails it gives zero bits, and the indices may be anything."""
    return node(READ, (guard, *indices), source.dtype, source, stage=Stage.LANE)


def read_whole(source: Memory | Computed) -> Expr:
    return read(source, positions(source.shape))


def reads(formulas: Iterable[Expr]) -> list[Expr]:
    """Inner ones first."""
    return [x for x in subexpressions(formulas) if x.op == READ]


def asserted(value: Expr, condition: Expr, message: str) -> Expr:
    """`value`, which must not be computed unless `condition` holds: the call is refused, or the kernel stops."""
    return value if condition is TRUE else node("asserted", (value, condition), value.dtype, message)


def guarded(element: Expr, condition: Expr) -> Expr:
    """Nothing is read or checked for it where `condition` fails, and its value is then anything."""

    def with_guard(x: Expr) -> Expr:
        if x.op == "asserted" and x.stage > Stage.LAUNCH:
            return asserted(x.args[0], x.args[1] | ~condition, x.value)
        return read(x.value, x.args[1:], x.args[0] & condition) if x.op == READ else x

    return element if condition is TRUE else rewrite(element, with_guard, {x: x for x in subexpressions([condition])})


def zero_unless(element: Expr, guard: Expr) -> Expr:
    """Nothing is read where the guard fails. A read then gives 0 by itself, and so does its conversion."""
    element = source = guarded(element, guard)
    while source.op == "convert" and guard is not TRUE:
        source = source.args[0]
    return element if source.op == READ else or_zero(element, guard)


def or_zero(element: Expr, condition: Expr) -> Expr:
    """Zero bits where `condition` fails, as a read gives."""
    if condition is TRUE:
        return element
    return convert(select(condition, convert(element, working_type(element.dtype)), 0), element.dtype)


def fails(x: Expr) -> bool:
    return x.op == "asserted" and x.args[1] is FALSE


class GeneratorStep(NamedTuple):
    """One step of one stateful generator."""

    generator: int
    per_thread: bool
    number: int
    for_each_element: bool


def drawn(draw: GeneratorStep, seed: Expr) -> Expr:
    return node("draw", (seed,), u32, draw, stage=Stage.LANE)
