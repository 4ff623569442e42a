"""Reductions, and what is made of them."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

from tileroller.pytorch.backend.rules.table import OpKind, ResultSpec, rule, typed
from tileroller.pytorch.backend.rules.views import along
from tileroller.tracing import functions as tr
from tileroller.tracing.recording import refuse

_MOST_UNROLLED = 8


def _axes(x: Any, dims: Any) -> Any:
    """PyTorch takes an empty list for all dimensions, and lets an array with none have a dimension 0."""
    return None if dims is None or dims == () or not x.ndim else dims


def _reduction(function: Callable[..., Any], *, promotes: bool = False) -> Callable[..., Any]:
    def lower(result: ResultSpec, x: Any, dims: Any = None, keepdim: bool = False) -> Any:
        return function(typed(x, result.dtype) if promotes else x, _axes(x, dims), keepdims=keepdim)

    return lower


def _truth(function: Callable[..., Any]) -> Callable[..., Any]:
    """For these an empty list is no dimensions."""

    def lower(result: ResultSpec, x: Any, dims: Any = None, keepdim: bool = False) -> Any:
        return x != 0 if dims == () else function(x, _axes(x, dims), keepdims=keepdim)

    return lower


@rule(OpKind.REDUCTION, "sum")
def _sum(result: ResultSpec, x: Any, dims: Any = None, keepdim: bool = False) -> Any:
    """A few terms, such as the heads that share a key, are added one by one, which any launch can do on its way."""
    x, axes = typed(x, result.dtype), _axes(x, dims)
    length = x.shape[axes[0]] if axes is not None and len(axes) == 1 else None
    if type(length) is not int or not 0 < length <= _MOST_UNROLLED:
        return x.sum(axes, keepdims=keepdim)
    return reduce(add, (x[along(x, axes[0], slice(i, i + 1) if keepdim else i)] for i in range(length)))


rule(OpKind.REDUCTION, "mean")(_reduction(tr.mean, promotes=True))
rule(OpKind.REDUCTION, "amax", "max.default")(_reduction(tr.max))
rule(OpKind.REDUCTION, "amin", "min.default")(_reduction(tr.min))
rule(OpKind.REDUCTION, "argmax")(_reduction(tr.argmax))
rule(OpKind.REDUCTION, "argmin")(_reduction(tr.argmin))
rule(OpKind.REDUCTION, "any")(_truth(tr.any))
rule(OpKind.REDUCTION, "all")(_truth(tr.all))
rule(OpKind.REDUCTION, "logsumexp")(_reduction(tr.logsumexp))


@rule(OpKind.REDUCTION, "max.dim")
def _largest(result: ResultSpec, x: Any, dim: int, keepdim: bool = False) -> Any:
    return x.max(_axes(x, dim), keepdims=keepdim), x.argmax(_axes(x, dim), keepdims=keepdim)


@rule(OpKind.REDUCTION, "min.dim")
def _least(result: ResultSpec, x: Any, dim: int, keepdim: bool = False) -> Any:
    return x.min(_axes(x, dim), keepdims=keepdim), x.argmin(_axes(x, dim), keepdims=keepdim)


@rule(OpKind.REDUCTION, "var.correction")
def _variance(result: ResultSpec, x: Any, dims: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    fewer = 1 if correction is None else int(correction) if correction == int(correction) else correction
    return x.var(_axes(x, dims), ddof=fewer, keepdims=keepdim)


@rule(OpKind.REDUCTION, "std.correction")
def _deviation(result: ResultSpec, x: Any, dims: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return tr.sqrt(_variance(result, x, dims, correction, keepdim))


@rule(OpKind.REDUCTION, "var_mean.correction")
def _variance_and_mean(
    result: ResultSpec, x: Any, dims: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    return _variance(result, x, dims, correction, keepdim), x.mean(_axes(x, dims), keepdims=keepdim)


@rule(OpKind.REDUCTION, "_softmax")
def _softmax(result: ResultSpec, x: Any, dim: int, half_to_float: bool) -> Any:
    return tr.softmax(x, _axes(x, dim))


@rule(OpKind.REDUCTION, "_safe_softmax")
def _safe_softmax(result: ResultSpec, x: Any, dim: int, dtype: object = None) -> Any:
    """A row that is all hidden gives zeros."""
    x, axis = typed(x, result.dtype), _axes(x, dim)
    return tr.where(x.max(axis, keepdims=True) == -math.inf, 0, tr.softmax(x, axis))


@rule(OpKind.REDUCTION, "cumsum")
def _running_sum(result: ResultSpec, x: Any, dim: int) -> Any:
    return typed(x, result.dtype).cumsum(dim) if x.ndim else x


@rule(OpKind.REDUCTION, "topk")
def _top(result: ResultSpec, x: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if not largest:
        refuse("it asks for the smallest")
    if type(k) is not int:
        refuse("its k is dynamic")
    return tuple(found.swapaxes(dim, -1) for found in tr.topk(x.swapaxes(dim, -1), k))
