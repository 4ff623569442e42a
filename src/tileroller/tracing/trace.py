"""Running a user's function on traced arrays, to learn its program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tileroller.errors import Error
from tileroller.expr import FALSE, ONE, Expr, Stage, const, convert, equal, subexpressions, variable
from tileroller.numerics.recipes import Assembling
from tileroller.numerics.types import DType, working_type
from tileroller.program.program import Program, Store, label, stages_of
from tileroller.program.sizes import LIMIT
from tileroller.program.stages import Memory, Shape, Update, asserted, fails, positions, read_whole
from tileroller.program.tensor import Strided, swap_last_two
from tileroller.tracing.array import Array, Assembled, array
from tileroller.tracing.decoding import decoded
from tileroller.tracing.limits import MOST_RESULTS, check_rank, count_argument
from tileroller.tracing.promotion import Strength, in_type
from tileroller.tracing.recording import current, sizes
from tileroller.tracing.value import as_value, scalar


class Given(NamedTuple):
    """An array of a call. `shape` is in elements, which `tensor` may store in another."""

    name: str
    shape: tuple[int, ...]
    tensor: Strided


@dataclass(frozen=True)
class Trace:
    program: Program
    results: tuple[Memory, ...]  # as the caller holds them
    returns_tuple: bool
    assemblers: tuple[Assembling | None, ...]  # for each thing returned, if it is no plain array

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(self.program.sizes.of, result.shape)) for result in self.results)


class Tracer:
    """Use it inside `recording`."""

    def __init__(self) -> None:
        self._arguments: list[Memory] = []

    def array(self, given: Given) -> Array:
        shape = _shape(given)
        element = convert(self._read(given, shape), working_type(given.tensor.dtype))
        return Array(shape, given.tensor.dtype, element, Strength.ARRAY if shape else Strength.SCALAR)

    def quantized(self, parts: Mapping[str, Given]) -> Array:
        """By their roles. Each has the shape of the codes, whose role is "", or broadcasts to that."""
        codes = parts[""]
        shape = _shape(codes)

        def own_shape(part: Given) -> Shape:
            dimensions = range(-len(part.shape), 0)
            return tuple(shape[d] if part.shape[d] == codes.shape[d] else ONE for d in dimensions)

        elements = {role: self._read(part, own_shape(part)) for role, part in parts.items()}
        return Array(shape, codes.tensor.dtype, decoded(shape, elements), Strength.ARRAY, is_quantized=True)

    def _read(self, given: Given, shape: Shape) -> Expr:
        count_argument()
        self._arguments.append(memory := _memory(given, shape))
        return read_whole(memory)

    def number(self, name: str, passed_as: DType, dtype: DType | None, *, is_huge: bool) -> Array:
        """`dtype` is that of one of NumPy's scalars. An integer from 2^63 up `is_huge`, and arrives wrapped around."""
        count_argument()
        number = variable(name, passed_as, Stage.LAUNCH)
        if is_huge:
            number = asserted(number, FALSE, f"{label(name)} is 2^63 or more, which only a seed may be; give a float")
        return array(scalar(number, dtype))

    def finish(self, name: str, returned: object, out: Sequence[Given]) -> Trace:
        """`out` has the arrays that the caller has brought for the results."""
        things: list[Any] = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not things or not all(isinstance(thing, Array) and not thing.is_number for thing in things):
            raise Error(f"{name} returns {returned!r}; it must return arrays computed from its array arguments")
        results = [part for x in things for part in (x.parts if isinstance(x, Assembled) else (x,))]
        if len(results) > MOST_RESULTS:
            raise Error(
                f"{name} has {len(results)} results, and the limit is {MOST_RESULTS}; split it into two kernels"
            )
        if out and len(out) != len(results):
            raise Error(f"out= has {len(out)} arrays, but {name} returns {len(results)}")
        memories, stores = [], []
        for number, result in enumerate(results):
            memories.append(_result(f"out{number}", array(as_value(result)), out[number] if out else None))
            stores.append(_store(memories[-1], result, out[number].tensor.address if out else 0))

        formulas = [x for store in stores for x in store.update.formulas]
        formulas += [x for stage in stages_of(formulas) for x in stage.formulas]
        if failure := next((x.value for x in subexpressions(formulas) if fails(x)), None):
            raise Error(failure)
        program = Program(name, tuple(self._arguments), tuple(stores), sizes(), current().lines, current().source_lines)
        assemblers = tuple(thing.assemble if isinstance(thing, Assembled) else None for thing in things)
        return Trace(program, tuple(memories), isinstance(returned, tuple | list), assemblers)


def _shape(given: Given) -> Shape:
    if any(size > LIMIT for size in given.shape):
        raise Error(f"a dimension of {label(given.name)} has {max(given.shape)} elements; the limit is 2^40")
    check_rank(len(given.shape))
    return tuple(sizes().symbol(f"{given.name}.size{d}", size) for d, size in enumerate(given.shape))


def _memory(given: Given, shape: Shape) -> Memory:
    strides = (
        sizes().symbol(f"{given.name}.bits{d}", stride, -8 * LIMIT, 8 * LIMIT)
        for d, stride in enumerate(given.tensor.strides)
    )
    return Memory(given.name, given.tensor.dtype, shape, tuple(strides), given.tensor.indexing)


def _result(name: str, result: Array, given: Given | None) -> Memory:
    if given is None:
        return Memory.dense(name, result.default_type, result.sizes)
    if given.shape != result.example_shape:
        raise Error(f"out= has shape {given.shape}, but the result has shape {result.example_shape}")
    return _memory(given, result.sizes)


def _store(memory: Memory, result: Array, address: int) -> Store:
    codes = result.packed_codes if all(result.example_shape) else None
    if codes is not None and memory.dtype is result.dtype and _takes_words(memory, address):
        strides = (*memory.strides[:-1], const(codes.dtype.bits))
        return Store(
            replace(memory, dtype=codes.dtype, shape=codes.sizes, strides=strides),
            Update.whole(codes.sizes, codes.element),
        )
    value = result if result.untransposed is None else result.untransposed
    indices: tuple[Expr, ...] = positions(value.sizes)
    element = in_type(value.element, value.default_type, memory.dtype)
    return Store(memory, Update(value.sizes, indices if value is result else swap_last_two(indices), element))


def _takes_words(memory: Memory, address: int) -> bool:
    *outer, last = memory.strides
    return address % 4 == 0 and sizes().holds(equal(last, 8)) and all(sizes().holds(equal(s % 32, 0)) for s in outer)
