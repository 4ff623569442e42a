"""Expanding arithmetic on tiles into statements on one lane's elements."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tileroller.codegen.lane import statements as lane
from tileroller.codegen.lane.boxes import swizzled_matrix
from tileroller.codegen.lane.registers import Digits, Registers
from tileroller.codegen.lane.statements import Statement
from tileroller.codegen.lane.words import pack
from tileroller.expr import Expr, apply, substitute
from tileroller.graph.coordinates import Buffer, Kind, MacroTile, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.ownership import Ownership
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
        self.first_loads: dict[Tag, tuple[Expr, Expr]] = {}  # of carried tiles: the offset and guard, for any turn
        self.graph, self.target, self.coordinates, self.mapper = graph, target, graph.coordinates, graph.mapper
        self.indexer, self.registers = Indexer(graph.coordinates), Registers(graph.coordinates)
        self.ownership = Ownership(graph, self.indexer)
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
                known[var] = self.registers.read(var.value, digits)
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
        if registers.is_packed(tile):
            elements = list(registers.combinations(self.coordinates.registers(tile), place.digits))
            words = pack([self.element(value, digits) for digits in elements])
            yield from map(lane.Set, registers.destination(tile, [[digits] for digits in elements]), words)
            return
        copies: dict[Expr, Expr] | None = None if registers.is_fixed(tile) else {}
        for digits in registers.combinations(self.coordinates.registers(tile), place.digits):
            yield from registers.write(tile, digits, self.element(value, digits, copies))
        yield from (lane.Set(copy, word) for word, copy in (copies or {}).items())

    def multiply(
        self, tag: Tag, instruction: MatrixInstruction, accumulates: bool, place: Place
    ) -> Iterator[Statement]:
        """One instruction for each step along k and each block, in that order, so that neighbours are independent."""
        c, registers = self.coordinates, self.registers
        dest, lhs, rhs = (self.mapper.one(tag, role) for role in ("dest", "lhs", "rhs"))
        outer = dict.fromkeys(d for tile in (lhs, rhs) for d in c.registers(tile) if c.kind(d) is not Kind.ELEMENT)
        operands: dict[tuple[str, tuple[int, ...]], lane.MatrixOperand] = {}
        steps: list[lane.MatrixStep] = []
        for digits in registers.combinations(sorted(outer, key=lambda d: c.kind(d) is Kind.BLOCK), place.digits):
            results = list(registers.combinations(c.registers(dest), digits))
            if instruction.is_outer_product:
                pairs = [(a, b) for a in self._fragment(lhs, digits) for b in self._fragment(rhs, digits)]
                for result, (a, b) in zip(results, pairs, strict=True):
                    yield from registers.write(dest, result, apply("fma", a, b, registers.read(dest, result)))
                continue
            keys = [(role, tuple(digits.get(d, 0) for d in c.registers(t))) for role, t in (("lhs", lhs), ("rhs", rhs))]
            for key in (key for key in keys if key not in operands):
                operands[key] = self._operand(tag, key[0], digits, place, instruction.scale_block)
            words = registers.destination(dest, [[result] for result in results])
            adds = accumulates or any(step.dest == words for step in steps)
            steps.append(lane.MatrixStep(words, operands[keys[0]], operands[keys[1]], adds))
        if steps:
            yield lane.Multiply(instruction, tuple(steps))

    def _fragment(self, tile: Tag, digits: Digits) -> list[Expr]:
        elements = self.registers.combinations(self.coordinates.registers(tile), digits)
        return [self.registers.read(tile, inner) for inner in elements]

    def _operand(self, tag: Tag, role: str, digits: Digits, place: Place, block: int) -> lane.MatrixOperand:
        c, tile = self.coordinates, self.mapper.one(tag, role)
        if views := self.mapper.all(tag, f"{role}_view"):
            side, depth = (c.value(d) for d in c.registers(tile) if d not in digits)
            offset = self.offset(views[0], place.binding(self.registers.constants(digits)))
            return swizzled_matrix(offset, side, depth, c.memory(views[0]).dtype.bits)
        scales = [x for scale in self.mapper.all(tag, f"{role}_scale") for x in self._fragment(scale, digits)[::block]]
        return lane.Fragment(pack(self._fragment(tile, digits)), tuple(scales))
