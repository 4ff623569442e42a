"""Gathers, and updates of chosen elements."""

from collections.abc import Sequence
from typing import Any

from tileroller.api.gradients import vjp
from tileroller.pytorch.backend.rules.table import OpKind, ResultSpec, filled, gradient_by, rule
from tileroller.pytorch.backend.rules.views import along
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array, ArrayOrNumber, array
from tileroller.tracing.groups import required
from tileroller.tracing.recording import refuse
from tileroller.tracing.updates import updated
from tileroller.tracing.value import as_value

_MOST_SCATTERED = 16  # along the dimension. Each takes a comparison for every element of the result


def _key(indices: Sequence[Array | None]) -> tuple[Array | slice, ...]:
    if any(x is not None and (not x.dtype.is_integer or x.dtype.bits == 8) for x in indices):
        refuse("the number of elements that a mask selects depends on the data")
    return tuple(slice(None) if x is None else x for x in indices)


@rule(OpKind.MAP, "index.Tensor", "_unsafe_index")
def _index(result: ResultSpec, x: Array, indices: Sequence[Array | None]) -> Array:
    return x[_key(indices)]


@rule(OpKind.MAP, "embedding")
def _embedding(result: ResultSpec, table: Array, indices: Array, *for_the_gradient: object) -> Array:
    return table[indices]


@rule(OpKind.MAP, "index_select")
def _index_select(result: ResultSpec, x: Array, dim: int, indices: Array) -> Array:
    return tr.take(x, indices.reshape(-1), dim)


@rule(OpKind.MAP, "gather")
def _gather(result: ResultSpec, x: Array, dim: int, indices: Array, sparse_grad: bool = False) -> Array:
    x, indices = (each if each.ndim else each[None] for each in (x, indices))
    return tr.take_along_axis(_cropped(x, indices, dim), indices, dim).reshape(result.shape)


def _cropped(x: Array, indices: Array, dim: int) -> Array:
    """The indices may be shorter than the array in its other dimensions."""
    return x[tuple(slice(None if d == dim % x.ndim else size) for d, size in enumerate(indices.shape))]


@rule(OpKind.UPDATE, "index_put", "_unsafe_index_put")
def _index_put(
    result: ResultSpec, x: Array, indices: Sequence[Array | None], values: Array, accumulate: bool = False
) -> Array:
    key = _key(indices)
    if not accumulate:
        return x.at[key].set(values)
    if result.is_in_place or not x.dtype.is_float:
        return x.at[key].add(values)
    picked, pullback = vjp(lambda whole: whole[key], x)
    added: Array = pullback(tr.broadcast_to(values, picked.shape))[0]
    return x + added


@rule(OpKind.UPDATE, "tileroller::inverse_permutation")
def _inverse(result: ResultSpec, order: Array) -> Array:
    places = as_value(tr.arange(order.shape[0]).astype(result.dtype))
    return array(updated(places, order, places, adds=False, mode=None, may_repeat=False))


@rule(OpKind.UPDATE, "embedding_dense_backward")
def _embedding_gradient(
    result: ResultSpec, gradient: Array, indices: Array, rows: int, padding: int, scales: bool
) -> Array:
    if scales:
        refuse("it scales gradients by the frequency of their rows")
    kept = tr.where(indices == padding, -1, indices)
    return gradient_by(filled(0, result.shape, result.dtype), lambda table: tr.take(table, kept, 0, fill=0), gradient)


def _scattered(x: Array, dim: int, indices: Array, values: Any, *, adds: bool) -> Array:
    if not x.ndim or any(indices.shape[d] != x.shape[d] for d in range(x.ndim) if d != dim % x.ndim):
        refuse("its indices cover only a part of the array")
    if type(count := indices.shape[dim]) is not int or count > _MOST_SCATTERED:
        refuse(f"it may have more than {_MOST_SCATTERED} indices along its dimension")
    is_array = getattr(values, "ndim", 0) > 0
    values = values[tuple(map(slice, indices.shape))] if is_array else filled(values, indices.shape, x.dtype)
    indices = _checked(indices, x.shape[dim])
    place = tr.arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    for number in range(count):
        one = along(x, dim, slice(number, number + 1))
        x = tr.where(place == indices[one], x + values[one] if adds else values[one], x)
    return x


def _checked(indices: Array, length: int) -> Array:
    return required(indices, (indices >= 0) & (indices < length), "an index is outside its axis")


@rule(OpKind.FUNCTION, "scatter.src", "scatter.value")
def _scatter(result: ResultSpec, x: Array, dim: int, indices: Array, values: ArrayOrNumber) -> Array:
    return _scattered(x, dim, indices, values, adds=False)


@rule(OpKind.FUNCTION, "scatter_add")
def _scatter_add(result: ResultSpec, x: Array, dim: int, indices: Array, values: Array) -> Array:
    return _scattered(x, dim, indices, values, adds=True)
