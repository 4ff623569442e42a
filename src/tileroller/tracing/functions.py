"""The functions that can be used inside a kernel. Their names and meanings are NumPy's, where NumPy has them."""

import builtins
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tileroller import expr
from tileroller.expr import ZERO, Expr, apply, ceil_div, convert, select
from tileroller.numerics.types import as_dtype, i32, i64
from tileroller.program.stages import Map, Transient, positions
from tileroller.tracing import arithmetic, indexing, products, reductions, views
from tileroller.tracing.array import Array, array
from tileroller.tracing.recording import refuse, sizes
from tileroller.tracing.reductions import Reduction
from tileroller.tracing.value import Value, computed, differentiated_as, dimension, named, traced

# Element-wise


def where(condition: object, x: object, y: object) -> Array:
    """`x` where `condition` is not zero, and `y` elsewhere."""
    return array(arithmetic.where(*traced("where", condition, x, y)))


def abs(x: object) -> Array:
    return array(arithmetic.magnitude(*traced("abs", x)))


def minimum(x: object, y: object) -> Array:
    """NaN if either is."""
    values = traced("minimum", x, y)
    return array(arithmetic.arithmetic(expr.minimum, *values, on_booleans=operator.and_, clamped="above"))


def maximum(x: object, y: object) -> Array:
    """NaN if either is."""
    values = traced("maximum", x, y)
    return array(arithmetic.arithmetic(expr.maximum, *values, on_booleans=operator.or_, clamped="below"))


def clip(x: object, low: object = None, high: object = None) -> Array:
    """Either limit may be None."""
    value = array(*traced("clip", x))
    value = value if low is None else _with_ties(maximum(value, low), to_first=True)
    return value if high is None else _with_ties(minimum(value, high), to_first=True)


def relu(x: object) -> Array:
    return _with_ties(maximum(traced("relu", x)[0], 0), to_first=False)


def _with_ties(extreme: Array, *, to_first: bool) -> Array:
    """At a tie its whole gradient goes to one side, as in PyTorch."""
    formula = extreme.element.value.element if isinstance(extreme.element.value, Map) else extreme.element
    if formula.op in ("max", "min"):
        taker, other = formula.args if to_first else formula.args[::-1]
        loses = taker < other if formula.op == "max" else taker > other
        is_chosen = loses if to_first else loses | apply("ne", other, other)
        differentiated_as(extreme.element, select(is_chosen, other, taker))
    return extreme


def sign(x: object) -> Array:
    def of(element: Expr) -> Expr:
        zero_or_nan = element + 0
        return select(element > 0, 1, select(element < 0, -1, zero_or_nan))

    return array(arithmetic.arithmetic(of, *traced("sign", x)))


def isnan(x: object) -> Array:
    (value,) = traced("isnan", x)
    return array(arithmetic.compared("ne", value, value))


def _of_floats(name: str, op: str) -> Callable[[object], Array]:
    def function(x: object) -> Array:
        return array(arithmetic.arithmetic(partial(apply, op), *traced(name, x), kind="float"))

    function.__name__ = function.__qualname__ = name
    return function


exp, log, log1p, sin, cos, erf = (_of_floats(op, op) for op in ("exp", "log", "log1p", "sin", "cos", "erf"))
tanh, sigmoid, silu = (_of_floats(op, op) for op in ("tanh", "sigmoid", "silu"))
sqrt, rsqrt = _of_floats("sqrt", "square_root"), _of_floats("rsqrt", "reciprocal_square_root")
exp2, log2 = _of_floats("exp2", "power_of_two"), _of_floats("log2", "binary_log")


def gelu(x: object, approximate: str = "none") -> Array:
    """By the error function, or with `approximate="tanh"` by the usual formula."""
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        refuse(f"approximate is {approximate!r}; use 'none' or 'tanh'")
    return _of_floats("gelu", "gelu_by_tanh" if approximate == "tanh" else "gelu")(x)


def _to_whole(name: str, op: str, x: object) -> Array:
    (value,) = traced(name, x)
    return _of_floats(name, op)(value) if value.dtype.is_float else array(value)


def floor(x: object) -> Array:
    return _to_whole("floor", "floor", x)


def ceil(x: object) -> Array:
    return _to_whole("ceil", "ceil", x)


def round(x: object) -> Array:
    """Halves go to the even neighbour."""
    return _to_whole("round", "rint", x)


def arange(start: object, stop: object = None, step: object = 1, dtype: object = i32) -> Array:
    """Of whole numbers."""
    traced("arange")
    first, end = (ZERO, start) if stop is None else (views.whole_number(start, "start", None), stop)
    stride = sizes().pin(views.whole_number(step, "step", None)) or refuse("step is 0")
    last = views.whole_number(end, "stop", None)
    span = last - first if stride > 0 else first - last
    shape = (sizes().resolve(ceil_div(span, builtins.abs(stride))) if sizes().holds(span >= 0) else ZERO,)
    fits = sizes().holds((expr.minimum(first, last) >= i32.least) & (expr.maximum(first, last) <= i32.largest))
    if not fits and as_dtype(dtype) is i32:
        refuse("these numbers do not fit i32; give dtype=np.int64")
    whole = convert(first + stride * positions(shape)[0], i32 if fits else i64)
    return array(computed(shape, whole.dtype, whole)).astype(dtype)


# Reductions


def _method(name: str) -> Callable[..., Array]:
    def function(x: object, axis: object = None, **options: Any) -> Array:
        result: Array = getattr(array(*traced(name, x)), name)(axis, **options)
        return result

    function.__name__ = function.__qualname__ = name
    return function


sum, mean, var, std, max, min = map(_method, ("sum", "mean", "var", "std", "max", "min"))
argmax, argmin, any, all, cumsum = map(_method, ("argmax", "argmin", "any", "all", "cumsum"))


def logsumexp(x: object, axis: object = None, *, keepdims: bool = False) -> Array:
    return array(reductions.log_sum_exp(Reduction(*traced("logsumexp", x), axis, keepdims)))  # type: ignore[call-arg]


def softmax(x: object, axis: object = -1) -> Array:
    (value,) = traced("softmax", x)
    # The sum is from 1 to the length, so its reciprocal is safe, and far cheaper than a division of each element.
    return array(reductions.normalised(Reduction(value, axis), lambda _, weight, total: weight * (1 / total)))


def log_softmax(x: object, axis: object = -1) -> Array:
    (value,) = traced("log_softmax", x)
    return array(reductions.normalised(Reduction(value, axis), lambda shifted, _, total: shifted - apply("log", total)))


def topk(x: object, k: int) -> tuple[Array, Array]:
    """The largest along the last axis, and their indices. NaN is largest, and of equal ones the first comes first."""
    values, places = reductions.largest(traced("topk", x)[0], k)
    return array(values), array(places)


def transient(x: object) -> Array:
    """The same values. The products that they come of are too large to hold, for a gradient or between launches."""
    (value,) = traced("transient", x)
    return array(Value(value.sizes, value.default_type, named(Transient(value.sizes, value.element)), value.strength))


def einsum(subscripts: str, *operands: object) -> Array:
    return array(products.einsum(subscripts, traced("einsum", *operands)))


# Views and gathers


def broadcast_to(x: object, shape: object) -> Array:
    return array(views.broadcast_to(traced("broadcast_to", x)[0], shape))


def repeat(x: object, repeats: int, axis: object = None) -> Array:
    """Each element the same number of times."""
    return array(views.repeated(traced("repeat", x)[0], repeats, axis))


def _pieces(name: str, arrays: object) -> list[Value]:
    if not isinstance(arrays, tuple | list) or not arrays:
        refuse(f"{name} takes a list of arrays, and was given {arrays!r:.60}")
    return traced(name, *arrays)


def concat(arrays: Sequence[object], axis: object = 0) -> Array:
    return array(views.concatenated(_pieces("concat", arrays), axis))


def stack(arrays: Sequence[object], axis: object = 0) -> Array:
    values = _pieces("stack", arrays)
    d = dimension(values[0], axis, extra=1)
    return array(views.concatenated([views.with_new_axis(value, builtins.min(d, value.ndim)) for value in values], d))


def pad(x: object, pad_width: object, mode: str = "constant", *, constant_values: object = 0) -> Array:
    value, fill = traced("pad", x, constant_values)
    if not isinstance(mode, str) or mode != "constant":
        refuse(f"mode is {mode!r}; pad takes only 'constant', with constant_values=. For others use concat")
    return array(views.padded(value, pad_width, fill))


def sliding_window_view(x: object, window_shape: object, axis: object = None) -> Array:
    return array(views.windowed(traced("sliding_window_view", x)[0], window_shape, axis))


def take(x: object, indices: object, axis: object = None, *, fill: object = None) -> Array:
    """With `fill`, that is the element for an index that is negative or outside the axis."""
    value, places = traced("take", x, indices)
    value = views.reshaped(value, -1) if axis is None else value
    key = (*[slice(None)] * dimension(value, 0 if axis is None else axis), places)
    return array(indexing.indexed(value, key, None if fill is None else traced("take", fill)[0]))


def take_along_axis(x: object, indices: object, axis: object = -1, *, fill: object = None) -> Array:
    value, places = traced("take_along_axis", x, indices)
    value, axis = (views.reshaped(value, -1), 0) if axis is None else (value, axis)
    return array(indexing.taken_along(value, places, axis, None if fill is None else traced("take", fill)[0]))
