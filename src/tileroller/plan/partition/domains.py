"""Which dimensions of a result become which axes of its launch. The heaviest thing that it is made of decides."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tileroller.expr import ONE, TRUE, ZERO, Expr, const, equal, rewrite, subexpressions, terms, variable
from tileroller.plan.nest import along
from tileroller.plan.partition.chains import chained_operand, inner_products
from tileroller.plan.partition.folds import matrices_reduced
from tileroller.program.program import Store
from tileroller.program.sizes import LIMIT, LONGEST_FLATTENED, Sizes, count
from tileroller.program.stages import (
    Computed,
    Contract,
    Memory,
    Position,
    Reduce,
    Scan,
    Shape,
    Update,
    at,
    position,
    reads,
    unflattened,
)

_REDUCED = variable("reduced", hi=LIMIT)
_SHORT, _MANY = 32, 2**16  # short dimensions of large arrays are merged, or else tiles would be nearly empty
_MOST_BATCH_AXES_OF_A_PRODUCT = 6
_FEW_ROWS = 64
LONGEST_BLOCK = 256


class Domain(NamedTuple):
    extents: dict[str, Expr]  # by axis
    shape: Shape
    places: tuple[Expr, ...]  # along each dimension


def is_packed(memory: Memory) -> bool:
    """Neighbours along its last dimension share bytes, so one lane must store them."""
    return memory.dtype.bits < 8 and memory.strides[-1:] == (const(memory.dtype.bits),)


def unmerged(store: Store, sizes: Sizes) -> Store:
    """Where a reshape has merged dimensions of a chain, they come apart again. Each may then have its own axis."""
    update = store.update
    chains = (x for x in reads(update.formulas) if isinstance(x.value, Contract))
    indices = (i for x in chains if chained_operand(x.value, sizes) is not None for i in x.args[1:])
    found = dict.fromkeys(subexpressions(indices))
    for quotient in (x for x in found if x.op == "floordiv" and isinstance(x.args[0].value, Position)):
        whole, size = quotient.args
        d = whole.value.dimension
        if whole % size in found and sizes.knows(size) and sizes.holds(equal(update.shape[d] % size, 0)):
            outer, inner = position(d - 1), position(d)
            moved = {position(each): position(each - 1) for each in range(-len(update.shape), d)}
            moved |= {quotient: outer, whole % size: inner, whole: size * outer + inner}
            *places, value, guard = (rewrite(x, lambda same: same, moved) for x in update.formulas)
            shape = list(update.shape)
            shape[d : d + 1 or None] = update.shape[d] // size, size
            return unmerged(Store(store.memory, Update(tuple(shape), tuple(places), value, guard)), sizes)
    return store


def choose_domain(store: Store, sizes: Sizes, *, merges: bool = True) -> Domain:
    chooser = _Chooser(update := store.update, sizes, merges)
    rows, columns = chooser.rows_and_columns()
    if is_packed(store.memory) and -1 not in columns:
        rows, columns = chooser.dimensions[-2:-1], [-1]
    rows, columns = (own if chooser.can_merge(own) else own[-1:] for own in (rows, columns))
    batches = [[d] for d in chooser.dimensions if d not in rows + columns]
    if chooser.products and len(batches) > _MOST_BATCH_AXES_OF_A_PRODUCT:
        batches = [[d for (d,) in batches]]
    extents = {d: update.shape[d] for d in chooser.dimensions}
    groups = {f"batch{number}": own for number, own in enumerate(batches)} | {"m": rows, "n": columns}
    lengths = {axis: [extents[d] for d in own] for axis, own in groups.items()}
    steps = {axis: [ONE] * len(own) for axis, own in groups.items()}
    if shared := chooser.shared_by_neighbours(rows, [own[0] for own in batches if len(own) == 1]):
        d, sharers = shared
        batch = f"batch{batches.index([d])}"
        lengths[batch], steps[batch] = [extents[d] // sharers], [sharers]
        groups["m"], lengths["m"], steps["m"] = [d, *rows], [sharers, *lengths["m"]], [ONE, *steps["m"]]
    places = [ZERO] * len(update.shape)
    for axis, own in groups.items():
        for d, place, step in zip(own, unflattened(along(axis), lengths[axis]), steps[axis], strict=True):
            places[d] += step * place
    return Domain({axis: count(own) for axis, own in lengths.items()}, update.shape, tuple(places))


def _dimensions_in(formulas: Iterable[Expr]) -> set[int]:
    return {var.value.dimension for x in formulas for var in x.variables if isinstance(var.value, Position)} - {0}


class _Chooser:
    def __init__(self, update: Update, sizes: Sizes, merges: bool) -> None:
        self._shape, self._sizes, self._merges = update.shape, sizes, merges
        self.dimensions = [d for d in range(-len(update.shape), 0) if update.shape[d] is not ONE]
        self._groups = {-len(update.shape)} if update.groups else set()  # always a batch
        self._heavy = [x for x in reads(update.formulas) if isinstance(x.value, Computed)]
        self.products = self._reads_of(Contract)
        self._chain = next(filter(None, map(self._as_chain, self.products)), None)

    def _as_chain(self, product: Expr) -> tuple[Expr, list[Expr]] | None:
        """The operand that comes of inner products; and those that move with the loop, the outer product's first."""
        if (number := chained_operand(product.value, self._sizes)) is None:
            return None
        own, other = (at(product.value.formulas[i], product.args[1:], _REDUCED) for i in (number, 1 - number))
        inner = (at(x, each.args[1:]) for each in inner_products([own]) for x in each.value.formulas)
        return own, [other, *(x for x in inner if _REDUCED in x.variables)]

    def shared_by_neighbours(self, rows: list[int], batches: list[int]) -> tuple[int, Expr] | None:
        """A batch dimension, and how many neighbours along it stream the same operands. Few rows should join those."""
        if not self._chain or not self._merges or self._places(rows) >= _FEW_ROWS:
            return None
        for d in batches:
            quotients = [x for x in subexpressions(self._chain[1]) if x.op == "floordiv" and x.args[0] is position(d)]
            divisors = [x.args[1] for x in quotients]
            rest = (rewrite(x, lambda same: same, dict.fromkeys(quotients, ZERO)) for x in self._chain[1])
            if not quotients or d in _dimensions_in(rest) or not all(map(self._sizes.knows, divisors)):
                continue
            # With their values, the indices of all operands simplify alike.
            sharers, *others = {int(self._sizes.of(x)) for x in divisors}
            if sharers > 1 and not others and self._sizes.holds(equal(self._shape[d] % sharers, 0)):
                for symbol in sorted({var for x in divisors for var in x.variables}, key=lambda var: var.rank):
                    self._sizes.pin(symbol)
                return d, const(sharers)
        return None

    def can_merge(self, dimensions: Sequence[int]) -> bool:
        return len(dimensions) < 2 or self._sizes.holds(count(self._shape[d] for d in dimensions) <= LONGEST_FLATTENED)

    def rows_and_columns(self) -> tuple[list[int], list[int]]:
        if self._chain:
            own, streamed = self._chain
            rows = self._own(_dimensions_in([own]) - _dimensions_in(streamed))
            columns = self._own(_dimensions_in(streamed[:1]) - _dimensions_in([own]))
            is_short = self._merges and self._places(rows[-1:]) < _FEW_ROWS
            if is_short and rows:
                self._sizes.unify(self._shape[rows[-1]], 1)  # if it is 1, the rows that join it are evenly spaced
            return rows[-1 - is_short :], columns[-1:]
        if self.products:
            return self._of_product(max(self.products, key=lambda x: len(_dimensions_in([x]))))
        for scan in self._reads_of(Scan):
            columns = self._own(_dimensions_in([scan.args[1:][scan.value.dimension]]))
            return self._last([d for d in self.dimensions if d not in columns], _SHORT), columns
        if folds := self._reads_of(Reduce):
            return self._of_fold(max(folds, key=lambda x: (len(_dimensions_in([x])), self._sizes.of(x.value.length))))
        columns = self._last(self.dimensions, _SHORT)
        return self._last([d for d in self.dimensions if d not in columns], 2), columns

    def _reads_of(self, kind: type[Computed]) -> list[Expr]:
        return [x for x in self._heavy if isinstance(x.value, kind)]

    def _own(self, dimensions: set[int]) -> list[int]:
        return [d for d in self.dimensions if d in dimensions]

    def _last(self, dimensions: list[int], least: int) -> list[int]:
        """And as many before it as make up `least` places, if the result is large."""
        taken, is_large = 1, self._merges and self._sizes.of(count(self._shape)) >= _MANY
        while is_large and taken < len(dimensions) and self._places(dimensions[-taken:]) < least:
            taken += 1
        return dimensions[-taken:]

    def _places(self, dimensions: Sequence[int]) -> int:
        return self._sizes.of(count(self._shape[d] for d in dimensions))

    def _sides(self, product: Expr) -> list[tuple[list[int], bool]]:
        """For each operand, the dimensions that its tile runs along, and whether it moves with a reduction."""
        operands = [at(x, product.args[1:]) for x in product.value.formulas]
        sides = []
        for operand, other in (operands, operands[::-1]):
            own = self._own(_dimensions_in([operand]) - _dimensions_in([other]) - self._groups)
            parts = (x for each in reads([operand]) for x in each.args if _dimensions_in([x]) & set(own))
            is_mixed = any(sum(isinstance(var.value, Position) for var in x.variables) > 1 for x in parts)
            sides.append((own if is_mixed else self._last(own, _SHORT), _REDUCED in operand.variables))
        return sides

    def _of_product(self, product: Expr) -> tuple[list[int], list[int]]:
        (rows, _), (columns, _) = self._sides(product)
        is_swapped = rows[-1] > columns[-1] if rows and columns else rows == self.dimensions
        return (columns, rows) if is_swapped else (rows, columns)

    def _of_fold(self, fold: Expr) -> tuple[list[int], list[int]]:
        if matrices := matrices_reduced(fold.value):
            rows, columns = self._of_product(at(matrices[0], fold.args[1:], _REDUCED))
            return rows[-1:], columns[-1:]
        # A dimension that only picks a block is one to reduce along.
        atoms = (atom for x in fold.args[1:] for atom, _ in terms(x)[0] if atom.op != "floordiv")
        free = self._own(_dimensions_in(atoms))
        columns = [d for d in self.dimensions if d not in free]
        for product in _products_under(fold):
            for own, is_reduced in self._sides(product):
                if not is_reduced:
                    return own, columns
        return self._last(free, _SHORT if fold.value.guard is TRUE else 1), columns


def _products_under(fold: Expr) -> Iterator[Expr]:
    for x in reads([at(fold.value.element, fold.args[1:], _REDUCED)]):
        if isinstance(x.value, Contract) and _REDUCED in x.variables:
            yield x


def embeddings(shape: Shape, domain: Domain, sizes: Sizes) -> Iterator[tuple[tuple[Expr, ...], Sizes]]:
    """Ways to give another result places in a domain, each with what it assumes. The result may lack dimensions, or
    have one element for each block of columns."""
    own, others = ([d for d in range(-len(each), 0) if each[d] is not ONE] for each in (shape, domain.shape))
    orders = [(own, others), (own[::-1], others[::-1])]
    for wanted, offered in (orders[0], (own[:-2] + own[:-3:-1], others)) if len(own) == len(others) else orders:
        known, places, left = sizes.copy(), {}, list(wanted)
        matches = known.unify if len(own) == len(others) else known.are_related
        for d in offered:
            if left and matches(domain.shape[d], shape[left[0]]):
                places[left.pop(0)] = domain.places[d]
            elif left == own[-1:] != [] and (block := _block(shape[left[0]], domain, d, known)):
                places[left.pop(0)] = along("n") // block
            elif not known.holds(domain.shape[d] > 0):
                break
        else:
            if not left:
                yield tuple(places.get(d, ZERO) for d in range(-len(shape), 0)), known


def _block(size: Expr, domain: Domain, d: int, sizes: Sizes) -> int | None:
    block = sizes.of(whole := domain.shape[d]) // max(sizes.of(size), 1)
    is_one = domain.places[d] is along("n") and 1 < block <= LONGEST_BLOCK and block.bit_count() == 1
    return int(block) if is_one and size is whole // block and sizes.holds(equal(whole % block, 0)) else None
