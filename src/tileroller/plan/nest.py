"""What one launch computes, over named axes. It has no sizes in it, so it serves every problem of one form.

    batch0, batch1, ...   a workgroup has one place along each, or loops along one that whole tiles are reduced over
    m, n                  a workgroup has a tile
    r0, r1, ...           reduced. They take the place of n in the tile, one after another
    k0, k1, ...           the depths of products
    d0, d1, ...           the depths of inner products: those along m and a k, which a product along that k uses up

A value is an expression over positions along axes, sizes, numbers, and the `element` of each node.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from types import UnionType
from typing import NamedTuple, TypeVar

import numpy as np

from tileroller.expr import TRUE, Expr, Stage, evaluate, subexpressions, substitute, variable
from tileroller.numerics.types import DType, index, u32, working_type
from tileroller.program.indexing import Indexing, block_length
from tileroller.program.sizes import LIMIT
from tileroller.program.source_lines import SourceLine
from tileroller.program.stages import Combine

ONE_ROW = ".view_row"  # after an array's name: all of it, as the only row of a matrix


class AlongAxis(NamedTuple):
    axis: str

    def __str__(self) -> str:
        return self.axis


def along(axis: str) -> Expr:
    """An element's position."""
    return variable(AlongAxis(axis), hi=LIMIT)


def is_batch(axis: str) -> bool:
    return axis.startswith("batch")


def is_depth(axis: str) -> bool:
    return axis.startswith(("k", "d"))


def is_inner_depth(axis: str) -> bool:
    return axis.startswith("d")


def tile_axis(axis: str) -> str:
    return "n" if axis.startswith("r") else axis


def axes_of(*values: Expr) -> frozenset[str]:
    """Those along which any of them varies."""
    names = [var.value for value in values for var in value.variables]
    return frozenset(name.axis for name in names if isinstance(name, AlongAxis)).union(
        *(name.axes for name in names if isinstance(name, Node))
    )


@dataclass(frozen=True)
class Access:
    """A tensor, and the axis that each of its dimensions runs along.

    A dimension with none is broadcast, unless it has one of the `indices`. Those are inside the tensor wherever
    their axes are inside theirs and the guard of the access holds.
    """

    tensor: str
    dtype: DType
    axes: tuple[str | None, ...]
    indexing: Indexing = ()
    indices: tuple[tuple[int, Expr], ...] = ()  # by dimension
    confined: tuple[str, ...] = ()  # axes that may be anywhere, since the indices with them stay inside
    lengths: tuple[Expr, ...] = ()  # of the dimensions that have indices, if the copy engine may need them

    def block(self, axis: str) -> int:
        """How many neighbours along an axis share one stored element."""
        return block_length(self.indexing, self.axes.index(axis) - len(self.axes)) if axis in self.axes else 1

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return tuple(index for _, index in self.indices)

    @property
    def all_axes(self) -> frozenset[str]:
        return axes_of(*self.formulas).union(filter(None, self.axes))

    def runs_along(self, dimension: int) -> str | None:
        """For an index, the last axis whose position is in it."""
        names = (var.value for d, index in self.indices if d == dimension for var in index.variables)
        found = [name.axis for name in names if isinstance(name, AlongAxis)]
        return max(found, key=lambda axis: (not is_batch(axis), axis != "m", axis), default=self.axes[dimension])

    def __str__(self) -> str:
        return f"{self.tensor}[{', '.join(str(dict(self.indices).get(d, x or 0)) for d, x in enumerate(self.axes))}]"


class Node:
    """Something that a workgroup keeps as a tile."""

    @property
    def formulas(self) -> tuple[Expr, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        return self.formulas[0].dtype

    @cached_property
    def axes(self) -> frozenset[str]:
        return axes_of(*self.formulas)

    @property
    def element(self) -> Expr:
        return variable(self, self.dtype)

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()}{sum(x.rank for x in self.formulas) % 2**20:x}"


@dataclass(frozen=True)
class Load(Node):
    access: Access
    guard: Expr = TRUE  # memory is not touched unless this holds

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return self.guard, *self.access.formulas

    @property
    def dtype(self) -> DType:
        return self.access.dtype

    @cached_property
    def axes(self) -> frozenset[str]:
        return axes_of(self.guard) | self.access.all_axes

    @property
    def is_regular(self) -> bool:
        return self.guard is TRUE and not self.access.indices

    @cached_property
    def steps(self) -> int:
        """The most loads that it takes, one after another, to get to it."""
        earlier = (x.value for formula in self.formulas for x in formula.variables)
        return 1 + max((load.steps for load in earlier if isinstance(load, Load)), default=0)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """In a search, each load would spell out all the earlier ones several times."""
        return str(self.access)


def is_zero_past_the_end(value: Expr, axis: str) -> bool:
    """Of an axis that is summed along, where loads give zeros. But one of blocks gives its last block's element."""
    loads = [var for var in value.variables if isinstance(var.value, Load) and axis in var.value.axes]
    if len(loads) < len(value.variables) or any(x.op in ("asserted", "stochastic") for x in subexpressions([value])):
        return False
    return bool(evaluate(value, {x.value: np.array(x.value.access.block(axis) > 1, x.dtype.numpy) for x in loads}) == 0)


@dataclass(frozen=True)
class Operand:
    """One side of a product."""

    value: Expr
    axis: str  # "m", or the product's column
    depth: str

    @cached_property
    def loads(self) -> list[Load]:
        """Those that move along the depth, or that it consists of."""
        parts = self.value.args if self.value.op == "scaled" else (self.value,)
        if all(isinstance(part.value, Load) for part in parts):
            return [part.value for part in parts]
        return [x for x in nodes_of([self.value], into=Load) if isinstance(x, Load) and self.depth in x.axes]

    @property
    def is_as_stored(self) -> bool:
        """It is a load, times any scales that hold for whole blocks along the depth."""
        if self.value.op != "scaled":
            return isinstance(self.value.value, Load) and self.depth in self.load.axes
        if not all(isinstance(part.value, Load) and part.value.is_regular for part in self.value.args):
            return False
        coding = (load.access for load in self.loads[1:])
        return self.depth in self.load.axes and all(self.depth not in x.axes or x.block(self.depth) > 1 for x in coding)

    @property
    def name(self) -> str:
        return self.load.access.tensor if self.loads else "operand"

    @property
    def load(self) -> Load:
        """The one with the most axes."""
        return max(self.loads, key=lambda load: len(load.axes))

    @property
    def coding(self) -> list[Load]:
        """Its scales, and then any zeros."""
        return self.loads[1:] if self.value.op == "scaled" and self.is_as_stored else []

    @property
    def scale(self) -> Load | None:
        return next(iter(self.coding), None)


@dataclass(frozen=True)
class Product(Node):
    a: Operand  # along m
    b: Operand
    common: DType  # what both are converted to, where no instruction takes them as they are
    pivot: "Pivot | None" = None  # that the terms of `a` are about

    @property
    def depth(self) -> str:
        return self.a.depth

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return self.a.value, self.b.value, *([self.pivot.term, self.pivot.centre] if self.pivot else [])

    @property
    def dtype(self) -> DType:
        return working_type(self.common)

    @cached_property
    def axes(self) -> frozenset[str]:
        return axes_of(*self.formulas) - {self.depth} | {"m", self.b.axis}


def common_type(types: Iterable[DType]) -> DType:
    """That all products of a chain take, so that the same lanes hold their results."""
    first, *others = set(types)
    return working_type(first) if others else first


@dataclass(frozen=True)
class Placeholder:
    name: str

    def __str__(self) -> str:
        return self.name


def placeholder(name: str, dtype: DType) -> Expr:
    return variable(Placeholder(name), dtype)


def filled(formula: Expr, **values: Expr) -> Expr:
    names = (var for var in formula.variables if isinstance(var.value, Placeholder) and var.value.name in values)
    return substitute(formula, {var: values[var.value.name] for var in names})


@dataclass(frozen=True)
class Pivot:
    """A `program.rewrites.Repair` as data. The fold's term is about the placeholder "pivot"."""

    combine: Combine
    term: Expr
    value: Expr  # from "total", which is the fold of that term so far, and "count"
    moved: Expr  # "partial", of "count" terms, from "old" to "pivot"
    centre: Expr  # the last pivot
    rate: float = 0  # beside an inner product the term has the placeholder "power" instead: 2^(rate·(`term` - pivot))


@dataclass(frozen=True)
class Fold(Node):
    """`term` combined along an axis, where `guard` holds; or in each aligned `block` along it."""

    combine: Combine
    term: Expr
    axis: str
    guard: Expr = TRUE
    block: int | None = None
    pivot: Pivot | None = None

    @property
    def terms(self) -> tuple[Expr, ...]:
        """What is computed all along the axis."""
        return self.term, self.guard, *([self.pivot.term] if self.pivot else [])

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return *self.terms, *([self.pivot.centre] if self.pivot else [])

    @cached_property
    def axes(self) -> frozenset[str]:
        return axes_of(*self.formulas) | {self.axis} if self.block else axes_of(*self.formulas) - {self.axis}


@dataclass(frozen=True)
class RunningSum(Node):
    """Along n."""

    term: Expr

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return (self.term,)

    @cached_property
    def axes(self) -> frozenset[str]:
        return axes_of(self.term) | {"n"}


@dataclass(frozen=True)
class Shifted(Node):
    """`value` at another `index` along an axis. That stays in its aligned `block`, or else the axis is resident."""

    value: Expr
    axis: str
    index: Expr
    block: int = 1

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return self.value, self.index

    @cached_property
    def axes(self) -> frozenset[str]:
        return axes_of(self.value) - {self.axis} | axes_of(self.index)


@dataclass(frozen=True)
class Seed:
    """Stands for one generator."""

    number: int
    value: Expr
    per_thread: bool


@dataclass(frozen=True)
class Draw(Node):
    generator: Seed
    number: int
    for_each_element: bool

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return (self.generator.value,)

    @property
    def dtype(self) -> DType:
        return u32

    def __str__(self) -> str:
        return f"draw{self.generator.number}.{self.number}"


@dataclass(frozen=True)
class Output:
    access: Access
    value: Expr
    guard: Expr = TRUE
    is_piece: bool = False  # its guard is a range along n, and each place is in that of exactly one piece

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return self.value, self.guard, *self.access.formulas

    @property
    def axes(self) -> frozenset[str]:
        """Along any other, only the first place stores. Along one that only the guard has, that picks the place."""
        return self.access.all_axes | axes_of(self.guard)


_SHORTEST_SEARCH = 6
NodeT = TypeVar("NodeT", bound=Node)


def nodes_of(values: Iterable[Expr], *, into: type | UnionType = Node) -> list[Node]:
    """All that they need, each after those that it needs. It looks only `into` some kinds."""
    found: dict[Node, None] = {}

    def visit(roots: Iterable[Expr]) -> None:
        for x in subexpressions(roots):
            if isinstance(node := x.value, Node) and node not in found:
                visit(node.formulas if isinstance(node, into) else ())
                found[node] = None

    visit(values)
    return list(found)


@dataclass(frozen=True)
class Groups:
    """Each place along a batch `axis` stores only its own group of rows. `program.stages.RowGroup` has the table."""

    axis: str
    table: Access


@dataclass(frozen=True)
class Nest:
    name: str
    axes: tuple[str, ...]  # of the results
    outputs: tuple[Output, ...]
    checks: tuple[tuple[Expr, str], ...] = ()  # on numbers, and on arrays of one element
    resident: tuple[str, ...] = ()  # axes that one tile covers. Other reduced ones are loops
    loops_along_n: bool = False  # or else workgroups share it out
    groups: Groups | None = None
    source_lines: tuple[SourceLine | None, ...] = ()  # of its nodes and then its outputs, if any is known

    @cached_property
    def _roots(self) -> list[Expr]:
        return [*(x for output in self.outputs for x in output.formulas), *(test for test, _ in self.checks)]

    @cached_property
    def nodes(self) -> list[Node]:
        return nodes_of(self._roots)

    @cached_property
    def source_line_of(self) -> dict[Node | Output, SourceLine | None]:
        return dict(zip((*self.nodes, *self.outputs), self.source_lines, strict=False))

    def all(self, kind: type[NodeT]) -> list[NodeT]:
        return [node for node in self.nodes if isinstance(node, kind)]

    @cached_property
    def products(self) -> list[Product]:
        """Apart from inner ones."""
        return [x for x in self.all(Product) if not is_inner_depth(x.depth)]

    @cached_property
    def inner_products(self) -> list[Product]:
        return [x for x in self.all(Product) if is_inner_depth(x.depth)]

    @cached_property
    def chain_axes(self) -> list[str]:
        return list(dict.fromkeys(x.b.axis for x in self.inner_products))

    @cached_property
    def chain_type(self) -> DType:
        return common_type(x.common for x in self.all(Product))

    @cached_property
    def operands(self) -> list[Operand]:
        return list(dict.fromkeys(side for product in self.products for side in (product.a, product.b)))

    @cached_property
    def loads(self) -> list[Load]:
        """Apart from those of operands."""
        nodes = nodes_of(self._roots, into=Load | Fold | RunningSum | Shifted | Draw)
        return [node for node in nodes if isinstance(node, Load) and not any(map(is_depth, node.axes))]

    @cached_property
    def accesses(self) -> list[Access]:
        own = [*(load.access for load in self.all(Load)), *(output.access for output in self.outputs)]
        return [*own, self.groups.table] if self.groups else own

    @cached_property
    def values(self) -> list[Expr]:
        """The arithmetic that is done on tiles along m and n."""
        folds = [x for fold in self.all(Fold) if not is_depth(fold.axis) for x in fold.terms]
        others = [node.formulas[0] for node in self.nodes if isinstance(node, RunningSum | Shifted)]
        return [*(output.value for output in self.outputs), *folds, *others]

    @cached_property
    def divisions(self) -> list[Expr]:
        """Of indices, and other than by shifts."""
        nodes = subexpressions([*self._roots, *(x for node in self.nodes for x in node.formulas)])
        found = [x for x in nodes if x.op in ("floordiv", "mod") and x.dtype is index and x.stage > Stage.LAUNCH]
        return [x for x in found if x.args[1].op != "const" or x.args[1].value.bit_count() > 1]

    @cached_property
    def folds_of_results(self) -> list[Fold]:
        """Those that are taken in the layout of the results. Beside a product, the others have a better one."""
        folds = self.all(Fold)
        of_products = {x.b.axis for x in self.products} | {"n", *self.resident}
        return [fold for fold in folds if not self.products or fold.axis in of_products]

    @cached_property
    def folds_of_tiles(self) -> list[Fold]:
        """Along a batch axis, element by element."""
        return [fold for fold in self.all(Fold) if is_batch(fold.axis)]

    @cached_property
    def batch_axes(self) -> tuple[str, ...]:
        """Those of the results, and any that it loops along."""
        return *self.axes[:-2], *(fold.axis for fold in self.folds_of_tiles)

    @property
    def reduces_rows(self) -> bool:
        return any(not fold.block for fold in self.all(Fold)) or bool(self.all(RunningSum))

    def repacks(self, output: Output) -> bool:
        """Whether it must change lanes, since those of a product do not hold whole words of it."""
        return bool(self.products) and output.access.dtype.bits < 8

    @property
    def owns_rows(self) -> bool:
        """Whether one workgroup does all the work for its places along m."""
        return self.loops_along_n or "n" in self.resident

    @cached_property
    def block(self) -> int:
        """Tiles along n must be a multiple of it."""
        return max((node.block or 1 for node in self.nodes if isinstance(node, Fold | Shifted)), default=1)

    @property
    def searches(self) -> bool:
        """Its time is the latency of a long chain of loads, so each lane should have as few elements as it can."""
        return any(load.steps >= _SHORTEST_SEARCH for load in self.all(Load))

    def __str__(self) -> str:
        roles = [f"{axis} is resident" for axis in self.resident] + ["n is a loop"] * self.loops_along_n
        roles += [f"{self.groups.axis} has a group of m, by {self.groups.table.tensor}"] if self.groups else []
        lines = [f"over {', '.join(self.axes)}{''.join(f'; {role}' for role in roles)}"]
        for node in self.nodes:
            match node:
                case Product(a, b, _, pivot):
                    lines.append(f"{node} = sum over {a.depth} of ({a.value}) * ({b.value}){_about(pivot)}")
                case Fold(combine, term, axis, _, block, pivot):
                    how = f" in blocks of {block}" if block else _about(pivot)
                    lines.append(f"{node} = {combine.replace('add', 'sum')} over {axis} of {term}{how}")
                case RunningSum(term):
                    lines.append(f"{node} = running sum over n of {term}")
                case Shifted(value, axis, index):
                    lines.append(f"{node} = {value} at {axis} = {index}")
        stores = (f"{o.access} = {o.value}{'' if o.guard is TRUE else f' if {o.guard}'}" for o in self.outputs)
        return "\n".join([*lines, *stores])


def _about(pivot: Pivot | None) -> str:
    power = f", where power = exp2({pivot.rate:.4g} * ({pivot.term} - pivot))" if pivot and pivot.rate else ""
    return f"{power}, until the pivot is {pivot.centre}" if pivot else ""
