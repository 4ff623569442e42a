"""What a saved kernel computes, and the call that it was compiled for. From these it can be checked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tileroller.api.saved import formula_schema as schema
from tileroller.api.saved.stored_interface import read_indexing, write_indexing
from tileroller.codegen.stored.expressions import read_type
from tileroller.codegen.stored.schema import Json, checked
from tileroller.errors import Error
from tileroller.expr import Expr, Stage, node, subexpressions, variable
from tileroller.expr.node import UNBOUNDED
from tileroller.program import stages
from tileroller.program.program import Program, Store, stages_of
from tileroller.program.sizes import Sizes
from tileroller.program.stages import Computed, GeneratorStep, Memory, Position, Update

_ANY_RANGE = -UNBOUNDED, UNBOUNDED, 1


class ArrayLayout(NamedTuple):
    shape: tuple[int, ...]  # in elements
    strides: tuple[int, ...]  # in bits, of the dimensions as stored
    offset: int  # of its address from a multiple of 16


@dataclass(frozen=True)
class Formula:
    program: Program
    arrays: Mapping[str, ArrayLayout]
    numbers: Mapping[str, np.int64 | np.float64]


def symbol_values(arrays: Mapping[str, ArrayLayout]) -> dict[str, int]:
    """By the names that a program has for sizes and strides."""
    sizes = {f"{name}.size{d}": size for name, array in arrays.items() for d, size in enumerate(array.shape)}
    return sizes | {f"{name}.bits{d}": bits for name, array in arrays.items() for d, bits in enumerate(array.strides)}


def write_formula(formula: Formula) -> Json:
    program, write = formula.program, _Writer()
    for stage in stages_of(x for store in program.stores for x in store.update.formulas):
        write.stage(stage)
    record = schema.Formula(
        version=schema.VERSION,
        arrays={name: schema.Array(*array) for name, array in formula.arrays.items()},
        numbers={name: repr(float(x)) if isinstance(x, float) else int(x) for name, x in formula.numbers.items()},
        arguments=tuple(map(write.memory, program.arguments)),
        stores=tuple((write.memory(memory), write.update(update)) for memory, update in program.stores),
        equalities=tuple((write.term(symbol), write.term(x)) for symbol, x in program.sizes.equalities.items()),
        guards=write.terms(program.sizes.guards),
        nodes=tuple(write.nodes),
    )
    return msgspec.to_builtins(record)


def read_formula(data: Json, name: str) -> Formula:
    """It creates expressions, so it needs the same lock as compiling does."""
    if not isinstance(data, dict) or data.get("version") != schema.VERSION:
        raise Error("its formula is not of a version that this release reads; check it with the one that saved it")
    record, made, sizes = checked(data, schema.Formula), list[Any](), Sizes()
    try:
        for entry in record.nodes:
            made.append(_term(entry, made) if isinstance(entry, schema.Term) else _array(entry, made))
        sizes.equalities = {made[symbol]: made[x] for symbol, x in record.equalities}
        sizes.guards = dict.fromkeys(_all(record.guards, made))
        stores = tuple(Store(made[memory], made[update]) for memory, update in record.stores)
        program = Program(name, _all(record.arguments, made), stores, sizes, lines=defaultdict(str))
        names = (memory.name for memory in (*program.arguments, *(store.memory for store in stores)))
        arrays = {key: ArrayLayout(*msgspec.structs.astuple(record.arrays[key])) for key in names}
        sizes.example = symbol_values(arrays)
        numbers = {key: np.float64(x) if isinstance(x, str) else np.int64(x) for key, x in record.numbers.items()}
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise Error("its formula is damaged") from None
    return Formula(program, arrays, numbers)


class _Writer:
    """Each method gives the place of a node. A stage must be written before the terms that read it."""

    def __init__(self) -> None:
        self.nodes: list[schema.AnyNode] = []
        self._places: dict[Expr | Memory | Computed | Update, int] = {}

    def term(self, formula: Expr) -> int:
        for x in () if formula in self._places else subexpressions([formula]):
            if x not in self._places:
                self._add(x, self._term(x))
        return self._places[formula]

    def terms(self, formulas: Iterable[Expr]) -> schema.Nodes:
        return tuple(map(self.term, formulas))

    def memory(self, memory: Memory) -> int:
        shape, strides = self.terms(memory.shape), self.terms(memory.strides)
        indexing = write_indexing(memory.indexing)
        return self._add(memory, schema.Memory(memory.name, memory.dtype.name, shape, strides, indexing))

    def update(self, update: Update) -> int:
        shape, indices = self.terms(update.shape), self.terms(update.indices)
        return self._add(update, schema.Update(shape, indices, self.term(update.value), self.term(update.guard)))

    def stage(self, stage: Computed) -> int:
        shape, element = self.terms(stage.shape), self.term(stage.element)
        entry: schema.AnyNode
        match stage:
            case stages.RowGroup():
                entry = schema.RowGroup(shape, element, self.term(stage.length), stage.use)
            case stages.Reduce():
                entry = schema.Reduce(shape, element, stage.combine, self.term(stage.length), self.term(stage.guard))
            case stages.Contract():
                other, length = self.term(stage.other), self.term(stage.length)
                entry = schema.Contract(shape, element, other, length, stage.common.name)
            case stages.Scan():
                entry = schema.Scan(shape, element, stage.dimension)
            case stages.Scatter():
                entry = schema.Scatter(shape, element, self.update(stage.update), stage.replaces_all)
            case _:
                assert isinstance(stage, stages.Map), "a new kind of stage needs a record"
                entry = schema.Map(shape, element)
        return self._add(stage, entry)

    def _term(self, x: Expr) -> schema.Term:
        op, value, limits = x.op, x.value, (x.lo, x.hi, x.multiple)
        match value:
            case Position():
                return schema.Term("position", x.dtype.name, value=value.dimension)
            case Memory():
                value = self.memory(value)
            case Computed():
                value = self._places[value]
            case GeneratorStep():
                value = tuple(map(int, value))
            case float():
                value = repr(value)
        return schema.Term(op, x.dtype.name, self.terms(x.args), value, None if limits == _ANY_RANGE else limits)

    def _add(self, thing: Expr | Memory | Computed | Update, entry: schema.AnyNode) -> int:
        if thing not in self._places:
            self._places[thing] = len(self.nodes)
            self.nodes.append(entry)
        return self._places[thing]


def _all(places: schema.Nodes, made: list[Any]) -> tuple[Any, ...]:
    return tuple(made[place] for place in places)


def _term(entry: schema.Term, made: list[Any]) -> Expr:
    dtype, args, limits = read_type(entry.type), _all(entry.args, made), entry.range or _ANY_RANGE
    match entry.op, entry.value:
        case "position", int(dimension):
            return stages.position(dimension)
        case "read", int(place):
            return stages.read(made[place], args[1:], args[0])
        case "draw", (generator, per_thread, number, for_each_element):
            return stages.drawn(GeneratorStep(generator, bool(per_thread), number, bool(for_each_element)), args[0])
        case "var", name:
            return variable(name, dtype, Stage.LAUNCH, *limits)
        case "const", str(number):
            return node("const", (), dtype, float(number))
    return node(entry.op, args, dtype, entry.value, *limits)


def _array(entry: schema.Memory | schema.Update | schema.Stage, made: list[Any]) -> Memory | Update | Computed:
    shape = _all(entry.shape, made)
    match entry:
        case schema.Memory():
            strides, indexing = _all(entry.strides, made), read_indexing(entry.indexing)
            return Memory(entry.name, read_type(entry.type), shape, strides, indexing)
        case schema.Update():
            return Update(shape, _all(entry.indices, made), made[entry.value], made[entry.guard])
        case schema.Reduce():
            return stages.Reduce(shape, made[entry.element], entry.combine, made[entry.length], made[entry.guard])
        case schema.RowGroup():
            return stages.RowGroup(shape, made[entry.element], "add", made[entry.length], use=entry.use)
        case schema.Contract():
            other, length = made[entry.other], made[entry.length]
            return stages.Contract(shape, made[entry.element], other, length, read_type(entry.common))
        case schema.Scan():
            return stages.Scan(shape, made[entry.element], entry.dimension)
        case schema.Scatter():
            return stages.Scatter(shape, made[entry.element], made[entry.update], entry.replaces_all)
    return stages.Map(shape, made[entry.element])
