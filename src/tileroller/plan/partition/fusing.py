"""Stores that share a domain, as one nest. What does not fit in is left out, and a cut is asked for there."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import and_
from typing import ClassVar, NamedTuple

from tileroller.expr import (
    ONE,
    TRUE,
    ZERO,
    Expr,
    conjuncts,
    equal,
    rewrite,
    substitute,
    variable,
)
from tileroller.expr.algebra import READ
from tileroller.numerics.types import i32
from tileroller.plan import nest
from tileroller.plan.nest import Fold, Nest, Node, along, axes_of, is_batch, is_depth, nodes_of, placeholder
from tileroller.plan.partition.accesses import Tensors, View, axis_of, linear
from tileroller.plan.partition.chains import (
    products_in_the_way,
)
from tileroller.plan.partition.columns import as_shuffle, is_always_inside
from tileroller.plan.partition.domains import LONGEST_BLOCK
from tileroller.plan.partition.folds import is_strided, matrices_reduced, phase, waits_for_its_like
from tileroller.plan.partition.scales import is_being_quantized, with_stored_blocks
from tileroller.program.indexing import Part
from tileroller.program.program import Store, sources, stages_in, stages_of
from tileroller.program.rewrites import find_repair, spelled
from tileroller.program.sizes import LIMIT, Sizes
from tileroller.program.stages import (
    DEPTH,
    Computed,
    Contract,
    Memory,
    Reduce,
    Scan,
    at,
    guarded,
    or_zero,
    read,
    reads,
)

# The longest axis that a workgroup keeps in registers
_RESIDENT, _RESIDENT_IF_STRIDED, _RESIDENT_IN_A_WAVE, _RESIDENT_PRODUCT, _RESIDENT_OPERAND = 32768, 512, 1024, 256, 128
_MOST_PRODUCTS = 8
MISPLACED = "its rows and columns are not those of the launch"
_UNSHARED_LOOP = "it takes a loop around the products, which nothing else can share"
_CHEAP_TERMS = 1024  # so many may be folded again for each tile of a long row


class Placed(NamedTuple):
    store: Store
    places: tuple[Expr, ...]  # along each dimension of its update
    guard: Expr = TRUE


class Request(NamedTuple):
    """For a cut at a stage, or at one of its operands; or for splitting it into chunks."""

    stage: Computed
    reason: str
    operand: int | None = None
    chunk: int | None = None
    or_else: int | None = None  # the operand to cut at, if a cut at the stage does not help


@dataclass(frozen=True)
class Fusion:
    """One launch."""

    nest: Nest
    extents: dict[str, Expr]  # of its axes, and of the sizes in its formulas
    views: dict[str, View]
    stores: tuple[Store, ...]  # the same work, as a program says it
    is_copy: bool = False  # each output is an argument that is loaded. It is not needed if they are the same memory


class Fuser:
    """`fusion` is valid if there are no `requests`, and under what `sizes` has come to assume."""

    copies_uneven_tensors: ClassVar[bool] = False

    def __init__(self, name: str, extents: dict[str, Expr], stores: Sequence[Placed], sizes: Sizes) -> None:
        self.sizes, self.extents = sizes, {axis: sizes.resolve(extent) for axis, extent in extents.items()}
        self.requests: list[Request] = []
        self.wishes: list[Request] = []  # for cuts that it can do without
        self.stages: dict[Node, Computed] = {}
        self.operand_numbers: dict[nest.Product, list[int]] = {}  # in the stage, of those along m and n
        self.first_columns: dict[Computed, Expr] = {}  # of the products whose columns run along n
        self._lowered: dict[Expr, Expr] = {}
        self._rows_multiplied: list[tuple[Contract, set[Expr]]] = []  # with what their operands along m read
        self._stored_where: list[Expr] = []  # for the present output. Elsewhere its value may be anything
        self._checks: dict[Expr, str] = {}
        self._axes: dict[object, str] = {}
        formulas = [x for placed in stores for x in placed.store.update.formulas]
        self._products, self._folds = stages_in(formulas, Contract), stages_in(formulas, Reduce)
        self._has_scan = bool(stages_in(formulas, Scan))
        packed_axes = "" if self._products else "nr" if self._folds or self._has_scan else "mn"
        self._tensors = Tensors(sizes, self.extents, packed_axes, keeps_lengths=self.copies_uneven_tensors)
        self._reduced_tiles: dict[tuple[Expr, ...], str] = {}  # the batch axis that a loop takes, by the fold's indices
        self._single_rows: set[Memory] = set()  # operands that are given the axis m, though it has one place
        self._resident = ["n"] if self._keeps_rows() else []

        self._groups = self._common_groups(stores)
        outputs = tuple(map(self._output, stores))
        checks, resident = tuple(self._checks.items()), tuple(self._resident)
        whole = Nest(name, tuple(extents), outputs, checks, resident, groups=self._groups)
        whole = replace(whole, loops_along_n=True) if self._loops_along_n(whole) else whole
        outside = nodes_of((x for output in outputs for x in output.formulas), into=nest.Load | nest.Shifted)
        if any(isinstance(node, nest.Product) for node in outside):
            self.requests += (Request(self.stages[fold], _UNSHARED_LOOP) for fold in whole.folds_of_tiles)
        roots = [x for output in outputs for x in output.formulas] + [x for node in whole.nodes for x in node.formulas]
        roots += [x for access in whole.accesses for x in access.lengths]
        symbols = {var for x in (*roots, *self._checks) for var in x.variables if sizes.knows(var)}
        own = self.extents | {var.value: var for var in sorted(symbols, key=lambda var: var.value)}
        used = {access.tensor for access in whole.accesses}
        views = {name: view for name, view in self._tensors.views.items() if name in used}
        self.fusion = Fusion(whole, own, views, tuple(placed.store for placed in stores))

    # The roles of axes

    def _common_groups(self, stores: Sequence[Placed]) -> nest.Groups | None:
        """Without them the guards still give the right result, but every group computes all rows."""
        found = {
            (groups[0], axis_of(places[0]), axis_of(places[groups[1]])) if (groups := store.update.groups) else None
            for store, places, _ in stores
        }
        if found == {None} or not self._products:
            return None
        (table, axis, rows), is_chain = next(filter(None, found)), self.copies_uneven_tensors
        if len(found) == 1 and axis and is_batch(axis) and rows == "m" and not is_chain:
            return nest.Groups(axis, self._tensors.whole(table))
        (self.requests if len(stores) > 1 else self.wishes).extend(Request(x, MISPLACED) for x in self._products)
        return None

    def _fits(self, length: Expr, folds: Sequence[Reduce]) -> bool:
        limits = [_RESIDENT, *[_RESIDENT_PRODUCT] * bool(self._products), *[_RESIDENT_IN_A_WAVE] * self._has_scan]
        limits += [_RESIDENT_IF_STRIDED for fold in folds if is_strided(fold, self.sizes)]
        limits += [_RESIDENT // 2 for fold in folds if fold.dtype.bits == 64]
        # A row that fills a compute unit's registers only in part is faster in a loop, beside another.
        return (size := self.sizes.of(length)) <= min(limits) and not _RESIDENT // 2 < size <= _RESIDENT * 7 // 8

    def _keeps_rows(self) -> bool:
        columns = self.extents["n"]
        folds = [fold for fold in self._folds if not self._products or stages_in(fold.formulas, Contract)]
        folds = [x for x in folds if not matrices_reduced(x) and self.sizes.are_related(x.length, columns)]
        return bool(folds) and columns is not ONE and self._fits(columns, folds)

    def _loops_along_n(self, whole: Nest) -> bool:
        if "n" in whole.resident:
            return False
        if whole.all(nest.RunningSum) or any(product.b.axis != "n" for product in whole.products):
            return self.extents["n"] is not ONE
        terms = sum(self.sizes.of(self.extents[axis]) for axis in {x.axis for x in whole.all(Fold) if not x.block})
        is_cheap = terms <= _CHEAP_TERMS and 16 * terms <= self.sizes.of(self.extents["n"])
        return not whole.products and not is_cheap and self.extents["n"] is not ONE

    def _axis(self, letter: str, length: Expr, *key: object) -> str:
        if (letter, length, key) not in self._axes:
            name = f"{letter}{sum(axis.startswith(letter) for axis in self._axes.values())}"
            self._axes[letter, length, key], self.extents[name] = name, length
        return self._axes[letter, length, key]

    def _resident_axis(self, length: Expr) -> str:
        if "n" in self._resident and self.sizes.are_related(length, self.extents["n"]):
            return "n"
        if (axis := self._axis("r", length)) not in self._resident:
            self._resident.append(axis)
        return axis

    def _reduced_axis(self, fold: Reduce) -> str:
        alike = [other for other in self._folds if other.length is fold.length]
        is_along_n = "n" in self._resident and self.sizes.are_related(fold.length, self.extents["n"])
        if is_along_n or (any(map(waits_for_its_like, alike)) and self._fits(fold.length, alike)):
            return self._resident_axis(fold.length)
        return self._axis("r", fold.length, phase(fold))

    # Formulas

    def _output(self, placed: Placed) -> nest.Output:
        memory, update = placed.store
        if self._groups and update.groups:
            others = (x for x in conjuncts(update.guard) if all(y.value != update.groups[0] for y in reads([x])))
            update = replace(update, guard=reduce(and_, others, TRUE))
        if (tests := conjuncts(placed.guard)) != self._stored_where:
            self._stored_where, self._lowered = tests, {}
        for x in reads([guarded(at(update.value, placed.places), placed.guard)]):
            if isinstance(x.value, Contract):  # first, since reductions may join its loop
                self._lower(x)
        *indices, value, guard = (self._lower(guarded(at(x, placed.places), placed.guard)) for x in update.formulas)
        if not memory.indexing and (block := _block_of_columns(indices)):
            indices[-1] = along("n")
            memory = replace(memory, shape=(*memory.shape[:-1], self.extents["n"]), indexing=((Part(-1, block),),))
        access, is_inside = self._tensors.access(memory, indices)
        return nest.Output(
            access, value, placed.guard & guard & is_inside, placed.guard is not TRUE and guard & is_inside is TRUE
        )

    def _lower(self, x: Expr) -> Expr:
        return rewrite(self._simplified(x), self._rule, self._lowered)

    def _simplified(self, x: Expr) -> Expr:
        return self.sizes.resolve(x)

    def _rule(self, x: Expr) -> Expr:
        if x.op == "at_extreme":
            return spelled(x)
        if x.op == "draw":
            generator = nest.Seed(x.value.generator, x.args[0], x.value.per_thread)
            return nest.Draw(generator, x.value.number, x.value.for_each_element).element
        if x.op == "asserted" and _is_one_for_the_launch(x.args[1]):
            self._checks[x.args[1]] = x.value
            return x.args[0]
        if x.op != READ:
            return x
        guard, *indices = x.args
        own_guard = reduce(and_, (test for test in conjuncts(guard) if test not in self._stored_where), TRUE)
        match stage := x.value:
            case Memory():
                is_safe = guard is own_guard or self._needed(stage, indices, guard) is TRUE
                return self._tensors.element(stage, indices, own_guard if is_safe else guard)
            case _:
                return or_zero(self._computed(stage, indices, guard), own_guard)

    def _computed(self, stage: Computed, indices: Sequence[Expr], guard: Expr) -> Expr:
        if isinstance(stage, Contract):
            return self._product(stage, indices, guard)
        if isinstance(stage, Reduce):
            return self._fold(stage, indices, guard)
        assert isinstance(stage, Scan)
        return self._scan(stage, indices, guard)

    def _refuse(self, stage: Computed, reason: str, operand: int | None = None) -> Expr:
        self.requests.append(Request(stage, reason, operand))
        return placeholder("cut", stage.dtype)

    def _element(self, node: Node, stage: Computed) -> Expr:
        self.stages[node] = stage
        return node.element

    def _needed(self, stage: Computed | Memory, indices: Sequence[Expr], guard: Expr) -> Expr:
        """A stage that is read inside its shape anyway can be computed without the guard."""
        pairs = zip(indices, stage.shape, strict=True)
        is_inside = guard is TRUE or all(is_always_inside(x, size, self.extents, self.sizes) for x, size in pairs)
        return TRUE if is_inside else guard

    def _fold(self, stage: Reduce, indices: Sequence[Expr], guard: Expr) -> Expr:
        for x in reads([stage.element]):
            if isinstance(x.value, Contract) and not any(DEPTH in index.variables for index in x.args[1:]):
                self._refuse(x.value, "a reduction's terms all need it")
                return placeholder("cut", stage.dtype)
        guard = self._needed(stage, indices, guard)
        if guard is TRUE and within_tile(*indices) == {"m", "n"} and matrices_reduced(stage):
            return self._fold_of_tiles(stage, indices)
        if within_tile(*indices, guard) - {"m"}:
            block = self._block_fold(stage, indices) if guard is TRUE else None
            return self._refuse(stage, "it is used along another axis than its own") if block is None else block
        axis = self._shared_depth(stage, indices) if guard is TRUE else None
        axis = axis or self._reduced_axis(stage)

        def lowered(formula: Expr) -> Expr:
            term = guarded(at(formula, indices, along(axis)), guard)
            return self._lower(self._with_row(term) if is_depth(axis) else term)

        term, pivot = stage.element, None
        if axis not in self._resident and (repair := find_repair(stage.combine, term)):
            new, old, total = (placeholder(name, repair.centre.dtype) for name in ("pivot", "old", "total"))
            count, term = placeholder("count", i32), repair.term(new)
            moved = repair.moved(placeholder("partial", stage.dtype), count, old, new)
            parts = lowered(repair.pivot_term), repair.pivot(total, count), moved, lowered(repair.centre)
            pivot = nest.Pivot(repair.pivot_combine, *parts)
        return self._element(Fold(stage.combine, lowered(term), axis, lowered(stage.guard), pivot=pivot), stage)

    def _fold_of_tiles(self, stage: Reduce, indices: Sequence[Expr]) -> Expr:
        """A loop around the products, along a batch axis of its own. The launch has no other sums."""
        reason, own = "it needs a launch of its own, beside a reduction of whole matrices", matrices_reduced(stage)
        others = [x for x in sources(stage.formulas) if all(x != each.value for each in own)]
        self.requests += (Request(x, reason) for x in others)
        for product in (x.value for x in own):
            self.requests += (Request(product, reason, i) for i, x in enumerate(product.formulas) if sources([x]))
        is_alone = {*self._products, *self._folds} <= {stage, *stages_of(stage.formulas)} and not self._has_scan
        is_repeated = not axes_of(*indices) >= {*filter(is_batch, self.extents)} - {*self._reduced_tiles.values()}
        if not is_alone or is_repeated or self._groups or self._reduced_tiles.keys() - {tuple(indices)}:
            return self._refuse(stage, _UNSHARED_LOOP)
        if self.requests:
            return placeholder("cut", stage.dtype)
        axis = self._reduced_tiles.setdefault(tuple(indices), f"batch{sum(map(is_batch, self.extents))}")
        self.extents[axis] = stage.length
        return self._element(Fold(stage.combine, self._lower(at(stage.element, indices, along(axis))), axis), stage)

    def _shared_depth(self, fold: Reduce, indices: Sequence[Expr]) -> str | None:
        """A product's loop has all that it needs, if it reads nothing but that product's rows."""
        own = set(reads([at(fold.element, indices)])) if self._rows_multiplied and fold.guard is TRUE else set()
        own = set(map(self._with_row, own))
        for stage, rows in self._rows_multiplied if "m" in axes_of(*own) else ():
            if stage.length is fold.length and own <= rows and all(isinstance(x.value, Memory) for x in rows):
                is_needed_first = any(fold in stages_in(x.formulas, Reduce) for x in (*self._products, *self._folds))
                return None if is_needed_first else self._axis("k", stage.length, "n", phase(stage))
        return None

    def _block_fold(self, stage: Reduce, indices: Sequence[Expr]) -> Expr | None:
        """If each column needs the fold of the aligned block that it is in."""
        block = self.sizes.of(stage.length)
        if within_tile(*indices) - {"m"} != {"n"} or not 1 < block <= LONGEST_BLOCK or block.bit_count() != 1:
            return None
        block = (known := self.sizes.copy()).pin(stage.length)
        number, element = variable("block", hi=LIMIT), variable("element", hi=block - 1)
        whole = [substitute(known.resolve(x), {along("n"): block * number + element}) for x in indices]
        term = at(known.resolve(stage.element), whole, along("n") - block * number)
        if {number, element} & term.variables or not known.holds(equal(self.extents["n"] % block, 0)):
            return None
        self.sizes.absorb(known)
        return self._element(Fold(stage.combine, self._lower(term), "n", block=block), stage)

    def _scan(self, stage: Scan, indices: Sequence[Expr], guard: Expr) -> Expr:
        if self._products:
            inner = stages_in(stage.formulas, Contract)
            self._refuse(inner[-1] if inner else stage, "a running sum needs each row in one wave")
            return placeholder("cut", stage.dtype)
        others = [x for d, x in enumerate(indices, -len(indices)) if d != stage.dimension]
        guard = self._needed(stage, indices, guard)
        if indices[stage.dimension] is not along("n") or within_tile(*others, guard) - {"m"}:
            return self._refuse(stage, "it is used in another order than it is summed in")
        return self._element(nest.RunningSum(self._lower(guarded(at(stage.element, indices), guard))), stage)

    def _product(self, stage: Contract, indices: Sequence[Expr], guard: Expr) -> Expr:
        columns = within_tile(*indices) - {"m"}
        if len(columns) > 1 or any(map(is_depth, columns)):
            return self._refuse(stage, MISPLACED)
        column = min(columns, default="n")
        moving = [d for d, x in enumerate(indices) if column in axes_of(x)]
        if len(moving) == 1:
            (d,), parts = moving, linear(indices[moving[0]], self.sizes)
            if set(parts) - {ONE} != {along(column)}:
                if shuffle := as_shuffle(indices[d], guard, column, self.extents[column], self.sizes):
                    plain = [*indices[:d], along(column) + shuffle.start, *indices[d + 1 :]]
                    if is_always_inside(plain[d], stage.shape[d], self.extents, self.sizes):
                        value = self._product(stage, plain, guard)
                        return nest.Shifted(value, column, shuffle.within, shuffle.block).element
            elif column == "n" and parts[along("n")] is ONE:
                self.first_columns.setdefault(stage, first := parts.get(ONE, ZERO))
                indices = [*indices[:d], along("n") + first, *indices[d + 1 :]]  # without the digits of a reshape
        return self._multiplied(stage, indices, self._needed(stage, indices, guard), column)

    def _multiplied(self, stage: Contract, indices: Sequence[Expr], guard: Expr, column: str) -> Expr:
        if not (sides := self._sides(stage, indices, guard, column)):
            return self._refuse(stage, MISPLACED)
        depth = self._axis("k", stage.length, column, phase(stage))
        operands = []
        for (number, formula), axis in zip(sides, ("m", column), strict=True):
            inner = [x for x in reads([formula]) if isinstance(x.value, Contract | Scan)]
            if is_being_quantized(formula):
                return self._refuse(stage, "its operand is first quantised, a block at a time", number)
            if not inner:
                if axis == "m" and self.extents["m"] is ONE and not self.copies_uneven_tensors:
                    self._single_rows.update(_row_of(formula))
                    formula = self._with_row(formula)
                value = self._lower(at(with_stored_blocks(formula, stage.length), (), along(depth)))
            elif axis == "m" and column == "n" and self._keeps_operand(stage, inner):
                middle = self._resident_axis(stage.length)
                value = nest.Shifted(self._lower(at(formula, (), along(middle))), middle, along(depth)).element
            elif in_the_way := products_in_the_way(stage, self.sizes):
                for later, operand in in_the_way:
                    self._refuse(later, "a product of a product needs it before it can start", operand)
                return placeholder("cut", stage.dtype)
            else:
                return self._refuse(stage, "its operand comes of another, and is too wide to keep on the chip", number)
            operands.append(nest.Operand(value, axis, depth))
        product = nest.Product(operands[0], operands[1], stage.common)
        others = [x for x in self.stages if isinstance(x, nest.Product)]
        if product not in others and (
            len(others) >= _MOST_PRODUCTS or any(x.common is not stage.common for x in others)
        ):
            earliest = next(iter(stages_in(stage.formulas, Contract)), stage)  # this one may be all that is stored
            self._refuse(earliest, "the launch has too many products, or some of another type")
            return placeholder("cut", stage.dtype)
        if column == "n" and guard is TRUE:
            self._rows_multiplied.append((stage, set(reads([self._with_row(sides[0][1])]))))
        self.operand_numbers[product] = [number for number, _ in sides]
        return self._element(product, stage)

    def _with_row(self, formula: Expr) -> Expr:
        def as_matrix(x: Expr) -> Expr:
            if x.op != READ or x.value not in self._single_rows:
                return x
            return read(self._tensors.as_one_row(x.value), [along("m"), *x.args[1:]], x.args[0])

        return rewrite(formula, as_matrix) if self._single_rows else formula

    def _keeps_operand(self, stage: Contract, inner: Sequence[Expr]) -> bool:
        is_plain = all(isinstance(x.value, Contract) and DEPTH in x.variables for x in inner)
        is_plain = is_plain and all(
            x.value.common is stage.common and not stages_in(x.value.formulas, Contract) for x in inner
        )
        return is_plain and self.sizes.of(stage.length) <= _RESIDENT_OPERAND

    def _sides(
        self, stage: Contract, indices: Sequence[Expr], guard: Expr, column: str, *, is_reversed: bool = False
    ) -> list[tuple[int, Expr]]:
        """Along m and along the column, each with its number in the stage. Nothing if they do not come apart so."""
        sides = [(number, self._simplified(at(x, indices))) for number, x in enumerate(stage.formulas)]
        if column in axes_of(sides[0][1]) or "m" in axes_of(sides[1][1]) or is_reversed:
            sides.reverse()
        tests = conjuncts(guard)
        guards = [[x for x in tests if within_tile(x) <= {axis}] for axis in ("m", column)]
        if column in axes_of(sides[0][1]) or "m" in axes_of(sides[1][1]) or set(tests) != {*guards[0], *guards[1]}:
            return []
        return [(number, guarded(x, reduce(and_, own, TRUE))) for (number, x), own in zip(sides, guards, strict=True)]

    def work(self) -> Counter[Computed]:
        """How many terms of each stage the launch computes, in the example."""
        size = {axis: self.sizes.of(extent) for axis, extent in self.extents.items()}
        batches = prod(extent for axis, extent in size.items() if is_batch(axis))
        done: Counter[Computed] = Counter()
        for node, stage in self.stages.items():
            rows = size["m"] if "m" in node.axes else -(-size["m"] // 8)
            match node:
                case nest.Product():
                    done[stage] += batches * rows * size[node.b.axis] * size[node.depth]
                case Fold():
                    done[stage] += batches * rows * size["n" if is_batch(node.axis) else node.axis]
        return done


def within_tile(*values: Expr) -> set[str]:
    return {axis for axis in axes_of(*values) if not is_batch(axis)}


def _row_of(operand: Expr) -> list[Memory]:
    """The array that stands for its rows. The copy engine fetches only matrices, and is fastest for one row too."""
    along_depth = (x.value for x in reads([operand]) if isinstance(x.value, Memory) and DEPTH in x.variables)
    plain = [memory for memory in along_depth if not memory.indexing and memory.dtype.bits >= 8]
    return sorted(plain, key=lambda memory: len(memory.shape))[-1:]


def _block_of_columns(indices: Sequence[Expr]) -> int | None:
    """Its length, if the last index counts such blocks and no other moves along n."""
    if not indices or indices[-1].op != "floordiv" or "n" in axes_of(*indices[:-1]):
        return None
    place, length = indices[-1].args
    return int(length) if place is along("n") and length.op == "const" else None


def _is_one_for_the_launch(condition: Expr) -> bool:
    """It is about numbers, and arrays of one element."""
    return not axes_of(condition) and all(isinstance(node, nest.Load) for node in nest.nodes_of([condition]))
