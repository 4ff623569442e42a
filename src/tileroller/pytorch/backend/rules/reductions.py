"""Reductions, and what is made of them."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add

from tileroller.pytorch.backend.rules.table import OpKind, ResultSpec, rule, typed
from tileroller.pytorch.backend.rules.views import along
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array
from tileroller.tracing.recording import refuse

Dims = int | tuple[int, ...] | None
MOST_UNROLLED = 8


def _axes(x: Array, dims: Dims) -> Dims:
    """PyTorch takes an empty list for all dimensions, and lets an array with none have a dimension 0."""
    return None if dims is None or dims == () or not x.ndim else dims


def _reduction(function: Callable[..., Array], *, promotes: bool = False) -> Callable[..., Array]:
    def lower(result: ResultSpec, x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
        return function(typed(x, result.dtype) if promotes else x, _axes(x, dims), keepdims=keepdim)

    return lower


def _truth(function: Callable[..., Array]) -> Callable[..., Array]:
    """For these an empty list is no dimensions."""

    def lower(result: ResultSpec, x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
        return x != 0 if dims == () else function(x, _axes(x, dims), keepdims=keepdim)

    return lower


@rule(OpKind.REDUCTION, "sum")
def _sum(result: ResultSpec, x: Array, dims: tuple[int, ...] | None = None, keepdim: bool = False) -> Array:
    """A few terms, such as the heads that share a key, are added one by one, which any launch can do on its way."""
    x, axes = typed(x, result.dtype), _axes(x, dims)
    if isinstance(axes, tuple) and len(axes) == 1:
        length = x.shape[axes[0]]
        if type(length) is int and 0 < length <= MOST_UNROLLED:
            return reduce(add, (x[along(x, axes[0], slice(i, i + 1) if keepdim else i)] for i in range(length)))
    return x.sum(axes, keepdims=keepdim)


rule(OpKind.REDUCTION, "mean")(_reduction(tr.mean, promotes=True))
rule(OpKind.REDUCTION, "amax", "max.default")(_reduction(tr.max))
rule(OpKind.REDUCTION, "amin", "min.default")(_reduction(tr.min))
rule(OpKind.REDUCTION, "argmax")(_reduction(tr.argmax))
rule(OpKind.REDUCTION, "argmin")(_reduction(tr.argmin))
rule(OpKind.REDUCTION, "any")(_truth(tr.any))
rule(OpKind.REDUCTION, "all")(_truth(tr.all))
rule(OpKind.REDUCTION, "logsumexp")(_reduction(tr.logsumexp))


@rule(OpKind.REDUCTION, "max.dim")
def _largest(result: ResultSpec, x: Array, dim: int, keepdim: bool = False) -> tuple[Array, Array]:
    return x.max(_axes(x, dim), keepdims=keepdim), x.argmax(_axes(x, dim), keepdims=keepdim)


@rule(OpKind.REDUCTION, "min.dim")
def _least(result: ResultSpec, x: Array, dim: int, keepdim: bool = False) -> tuple[Array, Array]:
    return x.min(_axes(x, dim), keepdims=keepdim), x.argmin(_axes(x, dim), keepdims=keepdim)


@rule(OpKind.REDUCTION, "var.correction")
def _variance(
    result: ResultSpec, x: Array, dims: Dims = None, correction: float | None = None, keepdim: bool = False
) -> Array:
    fewer = 1 if correction is None else int(correction) if correction == int(correction) else correction
    return x.var(_axes(x, dims), ddof=fewer, keepdims=keepdim)


@rule(OpKind.REDUCTION, "std.correction")
def _deviation(
    result: ResultSpec, x: Array, dims: Dims = None, correction: float | None = None, keepdim: bool = False
) -> Array:
    return tr.sqrt(_variance(result, x, dims, correction, keepdim))


@rule(OpKind.REDUCTION, "var_mean.correction")
def _variance_and_mean(
    result: ResultSpec, x: Array, dims: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Array, Array]:
    return _variance(result, x, dims, correction, keepdim), x.mean(_axes(x, dims), keepdims=keepdim)


@rule(OpKind.REDUCTION, "_softmax")
def _softmax(result: ResultSpec, x: Array, dim: int, half_to_float: bool) -> Array:
    return tr.softmax(x, _axes(x, dim))


@rule(OpKind.REDUCTION, "_safe_softmax")
def _safe_softmax(result: ResultSpec, x: Array, dim: int, dtype: object = None) -> Array:
    """A row that is all hidden gives zeros."""
    x, axis = typed(x, result.dtype), _axes(x, dim)
    return tr.where(x.max(axis, keepdims=True) == -math.inf, 0, tr.softmax(x, axis))


@rule(OpKind.REDUCTION, "cumsum")
def _running_sum(result: ResultSpec, x: Array, dim: int) -> Array:
    return typed(x, result.dtype).cumsum(dim) if x.ndim else x


@rule(OpKind.REDUCTION, "topk")
def _top(
    result: ResultSpec, x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Array, ...]:
    if not largest:
        refuse("it asks for the smallest")
    if type(k) is not int:
        refuse("its k is dynamic")
    return tuple(found.swapaxes(dim, -1) for found in tr.topk(x.swapaxes(dim, -1), k))
