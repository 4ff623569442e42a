"""Reductions, scans, and what is made of them."""

from collections.abc import Callable

from tileroller.expr import ONE, TRUE, Expr, apply, bitcast, const, convert, equal, maximum, select
from tileroller.numerics.types import DType, boolean, f32, f64, i32, i64, index, working_type
from tileroller.program.rewrites import at_extreme
from tileroller.program.sizes import LONGEST_FLATTENED, count
from tileroller.program.stages import DEPTH, Combine, Map, Reduce, Scan, at, identity, position, positions, unflattened
from tileroller.tracing.promotion import in_type
from tileroller.tracing.recording import refuse, sizes
from tileroller.tracing.value import Value, computed, differentiated_as, dimension, dimensions, named
from tileroller.tracing.views import reshaped, whole_number

MOST_TOP = 16


class Reduction:
    """Over some axes of one array. Its formulas have the array's dimensions, with size 1 along those axes."""

    def __init__(self, value: Value, axis: object, keepdims: object = False) -> None:
        if not isinstance(keepdims, bool):
            refuse(f"keepdims is {keepdims!r}; use True or False")
        self.value, self._axes, self._keepdims = value, sorted(dimensions(value, axis)), keepdims
        self.shape = tuple(ONE if d in self._axes else size for d, size in enumerate(value.sizes))
        self.length = count(value.sizes[d] for d in self._axes)

    def term(self, element: Expr) -> Expr:
        """One of the array's formulas, at `DEPTH` along the axes."""
        indices = list(positions(self.value.sizes))
        for d, place in zip(self._axes, unflattened(DEPTH, [self.value.sizes[d] for d in self._axes]), strict=True):
            indices[d] = place
        return at(element, indices)

    def fold(self, combine: Combine, element: Expr) -> Expr:
        if len(self._axes) > 1 and not sizes().holds(self.length <= LONGEST_FLATTENED):
            last = Reduction(self.value, self._axes[-1])
            rest = Value(last.shape, element.dtype, last.fold(combine, element))
            return Reduction(rest, self._axes[:-1]).fold(combine, rest.element)
        return self.fold_terms(combine, self.term(element))

    def fold_terms(self, combine: Combine, term: Expr) -> Expr:
        return named(Reduce(self.shape, term, combine, self.length))

    def mean(self, element: Expr, fewer: Expr | int = 0) -> Expr:
        return self.fold("add", element) / convert(maximum(self.length - fewer, 0), element.dtype)

    def result(self, dtype: DType, element: Expr) -> Value:
        whole = computed(self.shape, dtype, element)
        if self._keepdims:
            return whole
        kept = [d for d in range(whole.ndim) if d not in self._axes]
        shape = tuple(self.shape[d] for d in kept)
        own = dict(zip(kept, positions(shape), strict=True))
        return Value(shape, dtype, at(whole.element, [own.get(d, const(0)) for d in range(whole.ndim)]))

    def require_elements(self, name: str) -> None:
        if not sizes().holds(self.length > 0):
            refuse(f"{name} has no value for an empty axis, which {self.value!r} has")


def _countable(value: Value) -> Expr:
    return convert(value.element, i32) if value.dtype is boolean else value.working


def as_float(value: Value) -> tuple[DType, Expr]:
    dtype = value.default_type if value.default_type.is_float else f32
    return dtype, in_type(value.element, value.default_type, working_type(dtype))


def total(over: Reduction) -> Value:
    element = _countable(over.value)
    return over.result(over.value.default_type if element.dtype.is_float else element.dtype, over.fold("add", element))


def extreme(combine: Combine, over: Reduction) -> Value:
    over.require_elements(combine)
    found = over.fold(combine, _countable(over.value))
    return over.result(over.value.default_type, convert(found, boolean) if over.value.dtype is boolean else found)


def truth(combine: Combine, over: Reduction) -> Value:
    """`any` is the maximum, and `all` the minimum."""
    holds = in_type(over.value.element, over.value.default_type, boolean)
    return over.result(boolean, over.fold(combine, convert(holds, i32)) > 0)


def mean(over: Reduction) -> Value:
    dtype, element = as_float(over.value)
    return over.result(dtype, over.mean(element))


def variance(over: Reduction, ddof: object) -> Value:
    dtype, element = as_float(over.value)
    deviation = element - over.mean(element)
    return over.result(dtype, over.mean(deviation * deviation, whole_number(ddof, "ddof")))


def place_of_extreme(combine: Combine, over: Reduction) -> Value:
    """The first; and if there is a NaN, the first of those."""
    over.require_elements(f"arg{combine}")
    if not sizes().holds(over.length <= LONGEST_FLATTENED):
        refuse(f"arg{combine} takes at most 2^30 elements at a time; reduce along one axis, and then along another")
    element = _countable(over.value)
    term = at_extreme(combine, over.term(element), over.fold(combine, element), convert(DEPTH, i32))
    return over.result(i64, convert(over.fold_terms("min", term), i64))


def normalised(over: Reduction, finish: Callable[[Expr, Expr, Expr], Expr]) -> Value:
    """`finish` takes an element less the largest, its exponential, and the sum of those."""
    dtype, element = as_float(over.value)
    shifted = element - over.fold("max", element)
    exponential = apply("exp", shifted)
    return computed(over.value.sizes, dtype, finish(shifted, exponential, over.fold("add", exponential)))


def log_sum_exp(over: Reduction) -> Value:
    dtype, element = as_float(over.value)
    largest = over.fold("max", element)
    centre = named(Map(over.shape, select(apply("abs", largest) <= element.dtype.largest, largest, 0)))
    return over.result(dtype, apply("log", over.fold("add", apply("exp", element - centre))) + centre)


def running_total(value: Value, axis: object) -> Value:
    value = reshaped(value, -1) if axis is None else value
    d, element = dimension(value, 0 if axis is None else axis), _countable(value)
    dtype = value.default_type if element.dtype.is_float else element.dtype
    if sizes().resolve(value.sizes[d]) is ONE:
        return computed(value.sizes, dtype, element)
    return computed(value.sizes, dtype, named(Scan(value.sizes, element, d - value.ndim)))


def largest(value: Value, k: object) -> tuple[Value, Value]:
    """Each is the first of the largest among those that come after the one before, in the order of the result."""
    over, wanted = Reduction(value, -1), sizes().pin(whole_number(k, "k"))
    if wanted > MOST_TOP or not sizes().holds((over.length >= wanted) & (over.length <= LONGEST_FLATTENED)):
        refuse(f"k is {wanted}; topk takes at most {MOST_TOP}, and no more than the last axis of {value!r} has")
    element = _countable(value)
    key, place = over.term(_sort_key(element)), convert(DEPTH, i32)
    shape, is_left = (*value.sizes[:-1], const(wanted)), TRUE
    keys, places = const(0, key.dtype), const(0, i32)
    for rank in range(wanted):
        best = over.fold_terms("max", select(is_left, key, identity("max", key.dtype)))
        first = over.fold_terms("min", select(is_left & equal(key, best), place, identity("min", i32)))
        is_left = (key < best) | (equal(key, best) & (place > first))
        is_reached = TRUE if wanted == 1 else position(-1) >= rank
        keys, places = select(is_reached, best, keys), select(is_reached, first, places)
    values = _flipped(keys, element.dtype) if element.dtype.is_float else keys
    values = convert(values, boolean) if value.dtype is boolean else values
    found = computed(shape, value.default_type, values), computed(shape, i32, places)
    differentiated_as(found[0].element, at(element, [*positions(shape)[:-1], convert(found[1].element, index)]))
    return found


def _sort_key(x: Expr) -> Expr:
    """An integer that orders as `x` does, with NaN above all and both zeros equal."""
    if not x.dtype.is_float:
        return x
    whole = i64 if x.dtype is f64 else i32
    return select(equal(x, x), _flipped(bitcast(x + 0, whole), whole), whole.largest)


def _flipped(bits: Expr, dtype: DType) -> Expr:
    """Sign and magnitude as two's complement, or back."""
    return bitcast(select(bits < 0, bits ^ bits.dtype.largest, bits), dtype)
