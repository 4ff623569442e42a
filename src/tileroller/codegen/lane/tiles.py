"""Expanding operations on tiles into statements on one lane's elements."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tileroller.codegen.lane import statements as lane
from tileroller.codegen.lane.boxes import check_box, swizzled_matrix, tensor_map
from tileroller.codegen.lane.registers import Digits, Registers
from tileroller.codegen.lane.statements import Statement
from tileroller.codegen.lane.vectors import WIDEST_BITS, Transfer, vectors
from tileroller.codegen.lane.words import pack
from tileroller.expr import ZERO, Expr, apply, substitute
from tileroller.graph.coordinates import Buffer, Kind, MacroTile, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.targets import MatrixInstruction, Target


@dataclass(frozen=True)
class Place:
    """What is known at one place in the control graph."""

    threads: int  # that run this branch
    barrier: int = 0  # the number of theirs
    values: Mapping[Expr, Expr] = field(default_factory=dict)  # of leaves

    @property
    def digits(self) -> Digits:
        return {var.value: value.value for var, value in self.values.items() if value.op == "const"}

    def binding(self, values: Mapping[Expr, Expr]) -> "Place":
        return replace(self, values={**self.values, **values})


class Tiles:
    def __init__(self, graph: KernelGraph, target: Target) -> None:
        self.graph, self.target, self.coordinates, self.mapper = graph, target, graph.coordinates, graph.mapper
        self.indexer, self.registers = Indexer(graph.coordinates), Registers(graph.coordinates)
        self.lane = self.coordinates.value(graph.mapper.one(graph.kernel, "lane"))

    def resolve(self, value: Expr, place: Place) -> Expr:
        return substitute(self.indexer.resolve(value), place.values)

    def offset(self, view: Tag, place: Place) -> Expr:
        """In bits, from the start of its tensor or of all LDS."""
        memory = self.coordinates.memory(view)
        start = memory.offset or 0 if isinstance(memory, Buffer) else 0
        return substitute(self.indexer.index(view), place.values) + 8 * start

    def element(self, value: Expr, digits: Digits, copies: dict[Expr, Expr] | None = None) -> Expr:
        """A resolved expression at one element. With `copies`, it stays right when fixed tiles change later."""
        known = {}
        for var in sorted((var for var in value.variables if isinstance(var.value, Tag)), key=lambda var: var.value):
            if isinstance(self.coordinates[var.value], MacroTile):
                known[var] = self.registers.read(var.value, self.registers.key(var.value, digits))
                if copies is not None and self.registers.is_fixed(var.value):
                    known[var] = self.registers.snapshot(known[var], copies)
            elif var.value in digits:
                known |= self.registers.constants({var.value: digits[var.value]})
        return substitute(value, known)

    def elements(self, value: Expr, place: Place) -> list[Expr]:
        """An expression at each of the lane's elements of the tiles in it."""
        c, value = self.coordinates, self.resolve(value, place)
        dimensions = [d for tag in referenced(value) if isinstance(c[tag], MacroTile) for d in c.registers(tag)]
        combinations = self.registers.combinations(list(dict.fromkeys(dimensions)), place.digits)
        return [self.element(value, digits) for digits in combinations]

    def assign(self, tile: Tag, value: Expr, place: Place) -> Iterator[Statement]:
        registers, value = self.registers, self.resolve(value, place)
        copies: dict[Expr, Expr] | None = None if registers.is_fixed(tile) else {}
        for digits in registers.combinations(self.coordinates.registers(tile), place.digits):
            yield from registers.write(tile, registers.key(tile, digits), self.element(value, digits, copies))
        yield from (lane.Set(copy, word) for word, copy in (copies or {}).items())

    def load(self, tag: Tag, guard: Expr, place: Place) -> Iterator[Statement]:
        view, tile = self.mapper.one(tag, "source"), self.mapper.one(tag, "dest")
        guard &= self.indexer.in_bounds(view, self.mapper.all(tag, "inside"))
        for access, elements in self._vectors(view, tile, guard, place, is_store=False):
            keys = [self.registers.key(tile, digits) for digits in elements]
            yield lane.Load(self.registers.destination(tile, keys), access)

    def store(self, tag: Tag, guard: Expr, place: Place) -> Iterator[Statement]:
        view, tile, registers = self.mapper.one(tag, "dest"), self.mapper.one(tag, "source"), self.registers
        for access, elements in self._vectors(view, tile, guard & self.indexer.in_bounds(view), place, is_store=True):
            yield lane.Store(pack([registers.read(tile, registers.key(tile, digits)) for digits in elements]), access)

    def _vectors(
        self, view: Tag, tile: Tag, guard: Expr, place: Place, *, is_store: bool
    ) -> Iterator[tuple[lane.Access, list[Digits]]]:
        c, bound = self.coordinates, place.digits
        memory = c.memory(view)
        transfer = Transfer(
            None if isinstance(memory, Buffer) else memory.address,
            self.offset(view, place),
            self.element(self.resolve(guard, place), bound),
            memory.dtype.bits,
            [c.value(tag) for tag in c.registers(tile) if tag not in bound],
        )
        exchanges = [e for e in self.target.exchanges if e.is_store == is_store and transfer.address is None]
        longest = WIDEST_BITS if is_store else self.registers.longest_load(tile, WIDEST_BITS)
        for access, elements in vectors(transfer, longest, exchanges, self.lane):
            yield access, [{**bound, **digits} for digits in elements]

    def multiply(self, tag: Tag, instruction: MatrixInstruction, place: Place) -> Iterator[Statement]:
        """One instruction for each step along k and each block, in that order, so that neighbours are independent."""
        c, registers = self.coordinates, self.registers
        dest, lhs, rhs = (self.mapper.one(tag, role) for role in ("dest", "lhs", "rhs"))
        outer = dict.fromkeys(d for tile in (lhs, rhs) for d in c.registers(tile) if c.kind(d) is not Kind.ELEMENT)
        steps = []
        for digits in registers.combinations(sorted(outer, key=lambda d: c.kind(d) is Kind.BLOCK), place.digits):
            keys = [registers.key(dest, inner) for inner in registers.combinations(c.registers(dest), digits)]
            if instruction.is_outer_product:
                pairs = [(a, b) for a in self._fragment(lhs, digits) for b in self._fragment(rhs, digits)]
                for key, (a, b) in zip(keys, pairs, strict=True):
                    yield from registers.write(dest, key, apply("fma", a, b, registers.read(dest, key)))
            else:
                operands = (self._operand(tag, role, digits, place) for role in ("lhs", "rhs"))
                steps.append(lane.MatrixStep(registers.destination(dest, keys), *operands))
        if steps:
            yield lane.Multiply(instruction, tuple(steps))

    def _fragment(self, tile: Tag, digits: Digits) -> list[Expr]:
        elements = self.registers.combinations(self.coordinates.registers(tile), digits)
        return [self.registers.read(tile, self.registers.key(tile, inner)) for inner in elements]

    def _operand(self, tag: Tag, role: str, digits: Digits, place: Place) -> lane.Words | lane.SwizzledMatrix:
        c, tile = self.coordinates, self.mapper.one(tag, role)
        if not (views := self.mapper.all(tag, f"{role}_view")):
            return pack(self._fragment(tile, digits))
        side, depth = (c.value(d) for d in c.registers(tile) if d not in digits)
        offset = self.offset(views[0], place.binding(self.registers.constants(digits)))
        return swizzled_matrix(offset, side, depth, c.memory(views[0]).dtype.bits)

    def copy(self, tag: Tag, guard: Expr, place: Place) -> Statement:
        c, tile = self.coordinates, self.mapper.one(tag, "tile")
        in_tensor, in_lds = sorted((self.mapper.one(tag, role) for role in ("source", "dest")), key=c.is_lds)
        rows, columns = (c.value(d) for d in c.registers(tile) if c.kind(d) is Kind.ELEMENT)
        indices = {d: self.resolve(c.value(d), place) for d in c.strides(in_tensor)}
        tensor, starts = tensor_map(c, in_tensor, indices, (rows, columns))
        boxes = []
        for digits in self.registers.combinations([d for d in c.registers(tile) if c.kind(d) is Kind.STEP], {}):
            known = self.registers.constants(digits)
            offset = self.offset(in_lds, place.binding(known))
            check_box(offset, rows, columns, c.memory(in_lds).dtype.bits)
            start = substitute(offset, {rows: ZERO, columns: ZERO}) // 8
            boxes.append((start, tuple(substitute(x, known) for x in starts)))
        barrier = next((self.offset(view, place) // 8 for view in self.mapper.all(tag, "barrier")), None)
        return lane.TensorCopy(tensor, tuple(boxes), barrier, guard)
