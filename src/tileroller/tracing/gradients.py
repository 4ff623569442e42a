"""Gradients in a trace: of a function that it calls, and of a whole kernel in a forward and a backward pass."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tileroller.expr import Expr, const, convert, subexpressions
from tileroller.numerics.types import f32, working_type
from tileroller.program.gradients import Kept, Reversal, Twins, replaced, to_keep
from tileroller.program.program import memories_read, with_all_they_need
from tileroller.program.sizes import Sizes
from tileroller.program.stages import Map, Memory, Shape, read_whole, reads
from tileroller.tracing.array import Array, Assembled
from tileroller.tracing.limits import MOST_RESULTS
from tileroller.tracing.promotion import Strength, in_type
from tileroller.tracing.recording import current, next_use, refuse, sizes
from tileroller.tracing.value import Value, as_value, named, spread


@dataclass(frozen=True, repr=False)
class GradientSource(Map):
    """A copy that a gradient is taken by. It is told apart from all other uses of the same values."""

    use: int


class TracedResult(NamedTuple):
    shape: Shape
    formula: Expr


def is_differentiable(x: object) -> bool:
    return isinstance(x, Array) and x.dtype.is_float and not x.is_quantized and not x.is_number


def vjp_in_trace(function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> tuple[Any, Callable[[Any], Any]]:
    sources = {
        i: GradientSource(x.sizes, in_type(x.element, x.dtype, working_type(x.dtype)), next_use(GradientSource))
        for i, x in enumerate(args)
        if is_differentiable(x)
    }
    own = [Array(x.sizes, x.dtype, named(sources[i]), x.strength) if i in sources else x for i, x in enumerate(args)]
    returned = function(*own, **kwargs)
    results = _results(returned)

    def pullback(given: object) -> tuple[Array | None, ...]:
        reversal = Reversal(results, sources.values(), current().twins, sizes())
        found = reversal.gradients(_cotangents(results, as_cotangents(given, returned)))
        return tuple(_gradient(x, found.get(sources[i])) if i in sources else None for i, x in enumerate(args))

    return returned, pullback


def as_cotangents(given: Any, returned: object) -> Sequence[Any]:
    """One for each result."""
    count, is_tuple = len(_things(returned)), isinstance(returned, tuple | list)
    if isinstance(given, tuple | list) != is_tuple or len(_things(given)) != count:
        wanted = f"a tuple of {count} gradients, or None for some" if is_tuple else "one gradient, and no tuple"
        refuse(f"the pullback takes what the function returns: {wanted}")
    return _things(given)


def _things(returned: object) -> Sequence[Any]:
    return returned if isinstance(returned, tuple | list) else [returned]


def _results(returned: object) -> list[TracedResult]:
    """What is no plain array of floats has a formula that no gradient reaches."""
    return [
        TracedResult(x.sizes, x.element)
        if is_differentiable(x) and not isinstance(x, Assembled)
        else TracedResult((), const(0))
        for x in _things(returned)
    ]


def _cotangents(results: Sequence[TracedResult], given: Sequence[object]) -> list[Expr | None]:
    found: list[Expr | None] = []
    for (shape, formula), each in zip(results, given, strict=True):
        if each is None or not formula.dtype.is_float:
            found.append(None)
            continue
        value = as_value(each)
        if value.ndim and (value.ndim != len(shape) or not all(map(sizes().unify, shape, value.sizes))):
            refuse(f"a gradient is {value!r}, and its result has shape {tuple(map(sizes().of, shape))}")
        found.append(in_type(spread(value, shape), value.default_type, working_type(formula.dtype)))
    return found


def _gradient(argument: Value, formula: Expr | None) -> Array:
    wide = working_type(argument.dtype)
    element = const(0, wide) if formula is None else named(Map(argument.sizes, convert(formula, wide)))
    return Array(argument.sizes, argument.dtype, element, Strength.ARRAY if argument.sizes else Strength.SCALAR)


@dataclass(frozen=True, eq=False)
class ForwardRecord:
    """What the trace of a forward pass leaves for that of its backward pass, which has arguments of the same names."""

    results: tuple[TracedResult, ...]
    wanted: tuple[int, ...]  # of the arguments
    twins: Twins
    assumed: Sizes
    kept: tuple[Kept, ...]
    has_gradient: tuple[bool, ...]  # for each result
    needed: frozenset[str]  # the arrays that a backward pass reads, with or without what is kept
    kernels: dict[Hashable, Any] = field(default_factory=dict)  # that have been made of it

    def gradients(
        self, arguments: Sequence[Any], kept: Sequence[Array] | None, cotangents: Sequence[Array | None]
    ) -> list[Array]:
        """With no `kept` arrays it computes all again, and can itself be differentiated."""
        sizes().absorb(self.assumed)
        current().twins |= self.twins
        wanted = [arguments[i] for i in self.wanted]
        reversal = Reversal(self.results, list(map(_memory, wanted)), current().twins, sizes())
        found = reversal.gradients(_cotangents(self.results, cotangents))
        formulas = [found.get(_memory(x), const(0, working_type(x.dtype))) for x in wanted]
        if kept is not None:
            for each, (stage, _) in zip(kept, self.kept, strict=True):
                for size, own in zip(stage.shape, each.sizes, strict=True):
                    sizes().unify(size, own)
            formulas = replaced(formulas, {x.stage: _memory(each) for x, each in zip(self.kept, kept, strict=True)})
        if any(x.op == "draw" for x in subexpressions(with_all_they_need(formulas))):
            refuse("a Generator's numbers cannot be drawn again for this gradient; give a seed in its place")
        return list(map(_gradient, wanted, formulas))


@dataclass(frozen=True, eq=False)
class Saver:
    """Makes the last thing that a forward pass returns: itself, and the arrays that are kept."""

    record: ForwardRecord
    returns_tuple: bool

    def __call__(self, arrays: Iterator[Any]) -> tuple["Saver", tuple[Any, ...]]:
        return self, tuple(next(arrays) for _ in self.record.kept)


def forward_pass(returned: object, arguments: Sequence[Any], wanted: Sequence[int]) -> tuple[Any, ...]:
    """What a kernel has `returned` for its own `arguments`, and then what it keeps for the `wanted` gradients."""
    results, twins = _results(returned), dict(current().twins)
    reversal = Reversal(results, [_memory(arguments[i]) for i in wanted], twins, sizes())
    has_gradient = tuple(map(reversal.has_gradient, range(len(results))))
    stand_ins = (Memory.dense(f"gradient{i}", working_type(x.dtype), shape) for i, (shape, x) in enumerate(results))
    cotangents = [read_whole(x) if has else None for x, has in zip(stand_ins, has_gradient, strict=True)]
    formulas = list(reversal.gradients(cotangents).values())
    kept = to_keep(formulas, reversal.forward, reversal.pivots, sizes())
    kept = kept if len(kept) + len(results) <= MOST_RESULTS else []
    needed = frozenset(memories_read(formulas))
    record = ForwardRecord(tuple(results), tuple(wanted), twins, sizes().copy(), tuple(kept), has_gradient, needed)
    parts = tuple(Array(stage.shape, dtype, read_whole(stage)) for stage, dtype in kept)
    saver = Saver(record, isinstance(returned, tuple | list))
    return *_things(returned), Assembled((), f32, const(0, f32), parts=parts, assemble=saver)


def _memory(argument: Array) -> Memory:
    (only,) = reads([argument.element])
    memory: Memory = only.value
    return memory
