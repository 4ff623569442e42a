"""`x[...]`, by NumPy's rules: slices, whole numbers, new axes, and arrays of indices."""

from dataclasses import dataclass
from functools import reduce
from operator import and_

from tileroller.expr import ONE, TRUE, ZERO, Expr, ceil_div, const, convert, select
from tileroller.numerics.types import boolean, i32, i64, index
from tileroller.program.stages import (
    Shape,
    at,
    guarded,
    positions,
)
from tileroller.tracing.arithmetic import astype, fitted, where
from tileroller.tracing.places import as_index
from tileroller.tracing.recording import refuse, sizes
from tileroller.tracing.size import as_size
from tileroller.tracing.value import (
    Value,
    as_value,
    broadcast,
    broadcast_index,
    checked,
    computed,
    dimension,
    spread,
)
from tileroller.tracing.views import whole_number

_OUTSIDE = "an index is outside its axis"


@dataclass(frozen=True)
class IndexedElements:
    """For each position in `shape`, the `indices` of an element."""

    shape: Shape
    indices: tuple[Expr, ...]
    loaded: tuple[Expr, ...]  # those of them that come from arrays. One that is outside its axis is -1
    loaded_dimensions: range  # of `shape`, along which these vary

    @property
    def loaded_shape(self) -> Shape:
        return self.shape[self.loaded_dimensions.start : self.loaded_dimensions.stop]

    @property
    def is_inside(self) -> Expr:
        return reduce(and_, (place >= 0 for place in self.loaded), TRUE)


def select_from(value: Value, key: object, *, is_lenient: bool = False) -> IndexedElements:
    items = _spelled_out(value, key if isinstance(key, tuple) else (key,))
    arrays = [item for item in items if isinstance(item, Value)]
    # Beside an array, a whole number counts as one too, for where the arrays' dimensions go.
    picking = [i for i, item in enumerate(items) if isinstance(item, Value | Expr)] if arrays else []
    in_place = picking and picking[-1] - picking[0] == len(picking) - 1
    picked = broadcast(*(array.sizes for array in arrays)) if arrays else ()

    remaining = iter(value.sizes)
    given = [(item, ONE if item is None or item is Ellipsis else next(remaining)) for item in items]
    ranges = {
        i: (ZERO, 0, ONE) if item is None else _range(item, size)
        for i, (item, size) in enumerate(given)
        if item is None or isinstance(item, slice)
    }
    first = sum(i < picking[0] for i in ranges) if in_place else 0
    lengths, along_arrays = [length for _, _, length in ranges.values()], range(first, first + len(picked))
    shape = (*lengths[:first], *picked, *lengths[first:])
    own = positions(shape)
    along_ranges = dict(zip(ranges, own[:first] + own[along_arrays.stop :], strict=True))

    indices, loaded = [], []
    for i, (item, size) in enumerate(given):
        if isinstance(item, slice):
            start, step, _ = ranges[i]
            indices.append(start + step * along_ranges[i])
        elif isinstance(item, Expr):
            indices.append(_place(item, size))
        elif isinstance(item, Value):
            loaded.append(at(_loaded_index(item, picked, size, is_lenient), own[first : along_arrays.stop]))
            indices.append(loaded[-1])
    return IndexedElements(shape, tuple(indices), tuple(loaded), along_arrays)


def _spelled_out(value: Value, key: tuple[object, ...]) -> list[object]:
    """With an item for every dimension. An ellipsis stays, since it parts arrays even if it stands for nothing."""
    items: list[object] = []
    for item in key:
        if item is None or item is Ellipsis or isinstance(item, slice):
            items.append(item)
        elif (place := as_size(item)) is not None:
            items.append(place)
        elif isinstance(item, Value) and item.dtype.is_integer:
            items.append(as_value(item))
        elif isinstance(item, Value) and item.dtype is boolean:
            refuse("the shape that a mask selects depends on the data; use tileroller.where")
        else:
            refuse(
                f"{item!r:.60} is no index; use whole numbers, slices, None, ..., or integer arrays that are arguments"
            )
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis] or [len(items)]
    missing = value.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if missing < 0 or len(ellipses) > 1:
        refuse(f"there are too many indices for {value!r}")
    return [*items[: ellipses[0]], *[slice(None)] * missing, *items[ellipses[0] :]]


def _range(part: slice, size: Expr) -> tuple[Expr, int, Expr]:
    """The first index, the step and the length."""
    known = sizes()
    step = 1 if part.step is None else known.pin(whole_number(part.step, "a slice's step", None))
    if not step:
        refuse("a slice's step is 0")
    low, high = (ZERO, size) if step > 0 else (const(-1), size - 1)

    def end(given: object, default: Expr) -> Expr:
        if given is None:
            return default
        place = whole_number(given, "an end of a slice", None)
        place = place + size if known.holds(place < 0) else place
        return low if known.holds(place < low) else high if known.holds(place > high) else place

    start, stop = end(part.start, low if step > 0 else high), end(part.stop, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    return start, step, known.resolve(ceil_div(span, abs(step))) if known.holds(span >= 0) else ZERO


def _place(given: Expr, size: Expr) -> Expr:
    if not sizes().holds((given >= -size) & (given < size)):
        refuse(f"index {sizes().of(given)} is outside an axis of {sizes().of(size)}")
    return given + size if sizes().holds(given < 0) else given


def _loaded_index(array: Value, shape: Shape, size: Expr, is_lenient: bool) -> Expr:
    if (known := as_index(array.element, array.sizes, size)) is not None:
        return spread(Value(array.sizes, array.dtype, known), shape)
    if not sizes().holds(size <= i32.largest):
        refuse(f"an array of indices needs an axis shorter than 2^31, and this one has {sizes().of(size)}")
    given = array.element if array.element.dtype is i32 else convert(array.element, i64)
    length = convert(size, given.dtype)
    is_inside = (given >= (0 if is_lenient else -length)) & (given < length)
    place = select(is_inside, convert(given if is_lenient else select(given < 0, given + length, given), i32), -1)
    places = computed(array.sizes, i32, place if is_lenient else checked(place, is_inside, _OUTSIDE))
    return convert(spread(places, shape), index)


def indexed(value: Value, key: object, fill: Value | None = None) -> Value:
    chosen = select_from(value, key, is_lenient=fill is not None)
    result = value.viewed(chosen.shape, chosen.indices)
    return result if fill is None else _filled(result, chosen.is_inside, fill)


def taken_along(value: Value, indices: Value, axis: object, fill: Value | None) -> Value:
    d = dimension(value, axis)
    if indices.ndim != value.ndim or not indices.dtype.is_integer:
        refuse(f"the indices are {indices!r}; give integers with as many dimensions as {value!r}")
    shape = broadcast((*value.sizes[:d], ONE, *value.sizes[d + 1 :]), indices.sizes)
    own = list(map(broadcast_index, positions(shape), value.sizes, shape))
    own[d] = _loaded_index(indices, shape, value.sizes[d], fill is not None)
    result = value.viewed(shape, own)
    return result if fill is None else _filled(result, own[d] >= 0, fill)


def _filled(value: Value, is_inside: Expr, fill: Value) -> Value:
    inside = Value(value.sizes, value.default_type, guarded(value.element, is_inside))
    return where(Value(value.sizes, boolean, is_inside), inside, astype(fitted(fill, value.dtype), value.default_type))
