"""Operators that only move elements."""

from collections.abc import Sequence

from tileroller.pytorch.backend.rules.table import OpKind, ResultSpec, filled, gradient_by, rule, typed
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array


def along(x: Array, dim: int, item: int | slice | None) -> tuple[int | slice | None, ...]:
    """The key that applies `item` to one dimension."""
    return (*[slice(None)] * (dim % x.ndim), item)


def _range(start: int | None, end: int | None, step: int) -> slice:
    """PyTorch writes a missing end as the largest integer."""
    return slice(start, None if type(end) is int and end >= 2**62 else end, step)


@rule(OpKind.VIEW, "view.default", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(result: ResultSpec, x: Array, *shape: int) -> Array:
    return x.reshape(result.shape)


@rule(OpKind.VIEW, "expand")
def _expand(result: ResultSpec, x: Array, shape: Sequence[int], implicit: bool = False) -> Array:
    return tr.broadcast_to(x, result.shape)


@rule(OpKind.VIEW, "alias", "detach", "lift_fresh")
def _alias(result: ResultSpec, x: Array) -> Array:
    return x


@rule(OpKind.VIEW, "permute")
def _permute(result: ResultSpec, x: Array, dims: Sequence[int]) -> Array:
    return x.transpose(*dims) if x.ndim else x


@rule(OpKind.VIEW, "transpose", "t")
def _transpose(result: ResultSpec, x: Array, first: int = 0, second: int = -1) -> Array:
    return x.swapaxes(first, second) if x.ndim else x


@rule(OpKind.VIEW, "slice")
def _slice(
    result: ResultSpec, x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    return x[along(x, dim, _range(start, end, step))]


@rule(OpKind.VIEW, "select")
def _select(result: ResultSpec, x: Array, dim: int, index: int) -> Array:
    return x[along(x, dim, index)]


@rule(OpKind.VIEW, "unfold")
def _unfold(result: ResultSpec, x: Array, dim: int, size: int, step: int) -> Array:
    return tr.sliding_window_view(x, size, dim)[along(x, dim, slice(None, None, step))]


@rule(OpKind.REDUCTION, "unfold_backward")
def _unfold_gradient(result: ResultSpec, gradient: Array, shape: Sequence[int], *window: int) -> Array:
    return gradient_by(filled(0, result.shape, result.dtype), lambda x: _unfold(result, x, *window), gradient)


@rule(OpKind.MAP, "flip")
def _flip(result: ResultSpec, x: Array, dims: Sequence[int]) -> Array:
    return x[tuple(slice(None, None, -1 if d in dims or d - x.ndim in dims else 1) for d in range(x.ndim))]


@rule(OpKind.MAP, "repeat")
def _repeat(result: ResultSpec, x: Array, repeats: Sequence[int]) -> Array:
    sizes = (*[1] * (len(repeats) - x.ndim), *x.shape)
    pairs = [size for pair in zip(repeats, sizes, strict=True) for size in pair]
    return tr.broadcast_to(x.reshape([each for size in sizes for each in (1, size)]), pairs).reshape(result.shape)


@rule(OpKind.MAP, "cat")
def _concatenate(result: ResultSpec, pieces: Array, dim: int = 0) -> Array:
    return tr.concat([typed(piece, result.dtype) for piece in pieces], dim)


@rule(OpKind.MAP, "constant_pad_nd")
def _pad(result: ResultSpec, x: Array, widths: Sequence[int], value: float = 0) -> Array:
    """The widths start at the last dimension, and a negative one crops."""
    pairs = [*[(0, 0)] * (x.ndim - len(widths) // 2), *reversed(list(zip(widths[::2], widths[1::2], strict=True)))]
    cropped = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]
    margins = [(max(before, 0), max(after, 0)) for before, after in pairs]
    return tr.pad(cropped, margins, constant_values=filled(value, (), x.dtype))


@rule(OpKind.MAP, "slice_scatter")
def _slice_scatter(
    result: ResultSpec,
    x: Array,
    values: Array,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Array:
    if result.is_in_place:
        return x.at[along(x, dim, _range(start, end, step))].set(values)
    length = x.shape[dim]
    first = 0 if start is None else max(start + length, 0) if start < 0 else start
    last = first + (values.shape[dim] - 1) * step
    if step != 1:
        values = tr.repeat(values, step, dim)[along(x, dim, slice(last + 1 - first))]
    margins = [(first, length - 1 - last) if d == dim % x.ndim else (0, 0) for d in range(x.ndim)]
    place = tr.arange(length).reshape(length, *[1] * (x.ndim - 1 - dim % x.ndim))
    is_new = (place >= first) & (place <= last)
    is_new = is_new if step == 1 else is_new & ((place - first) % step == 0)
    return tr.where(is_new, tr.pad(typed(values, x.dtype), margins), x)


@rule(OpKind.MAP, "select_scatter")
def _select_scatter(result: ResultSpec, x: Array, values: Array, dim: int, index: int) -> Array:
    first = index + x.shape[dim] if index < 0 else index
    return _slice_scatter(result, x, values[along(x, dim, None)], dim, first, first + 1)
