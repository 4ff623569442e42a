"""Operators that only move elements."""

from typing import Any

from tileroller.api.gradients import vjp
from tileroller.pytorch.backend.rules.table import OpKind, ResultSpec, filled, rule, typed
from tileroller.tracing import functions as tr


def along(x: Any, dim: int, item: Any) -> tuple[Any, ...]:
    """The key that applies `item` to one dimension."""
    return (*[slice(None)] * (dim % x.ndim), item)


def _range(start: Any, end: Any, step: Any) -> slice:
    """PyTorch writes a missing end as the largest integer."""
    return slice(start, None if type(end) is int and end >= 2**62 else end, step)


@rule(OpKind.VIEW, "view.default", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(result: ResultSpec, x: Any, *shape: Any) -> Any:
    return x.reshape(result.shape)


@rule(OpKind.VIEW, "expand")
def _expand(result: ResultSpec, x: Any, shape: Any, implicit: bool = False) -> Any:
    return tr.broadcast_to(x, result.shape)


@rule(OpKind.VIEW, "alias", "detach", "lift_fresh")
def _alias(result: ResultSpec, x: Any) -> Any:
    return x


@rule(OpKind.VIEW, "permute")
def _permute(result: ResultSpec, x: Any, dims: Any) -> Any:
    return x.transpose(*dims) if x.ndim else x


@rule(OpKind.VIEW, "transpose", "t")
def _transpose(result: ResultSpec, x: Any, first: int = 0, second: int = -1) -> Any:
    return x.swapaxes(first, second) if x.ndim else x


@rule(OpKind.VIEW, "slice")
def _slice(result: ResultSpec, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return x[along(x, dim, _range(start, end, step))]


@rule(OpKind.VIEW, "select")
def _select(result: ResultSpec, x: Any, dim: int, index: Any) -> Any:
    return x[along(x, dim, index)]


@rule(OpKind.VIEW, "unfold")
def _unfold(result: ResultSpec, x: Any, dim: int, size: Any, step: Any) -> Any:
    return tr.sliding_window_view(x, size, dim)[along(x, dim, slice(None, None, step))]


@rule(OpKind.REDUCTION, "unfold_backward")
def _unfold_gradient(result: ResultSpec, gradient: Any, shape: Any, *window: Any) -> Any:
    _, pullback = vjp(lambda x: _unfold(result, x, *window), filled(0, result.shape, result.dtype))
    return pullback(gradient)[0]


@rule(OpKind.MAP, "flip")
def _flip(result: ResultSpec, x: Any, dims: Any) -> Any:
    return x[tuple(slice(None, None, -1 if d in dims or d - x.ndim in dims else 1) for d in range(x.ndim))]


@rule(OpKind.MAP, "repeat")
def _repeat(result: ResultSpec, x: Any, repeats: Any) -> Any:
    sizes = (*[1] * (len(repeats) - x.ndim), *x.shape)
    pairs = [size for pair in zip(repeats, sizes, strict=True) for size in pair]
    return tr.broadcast_to(x.reshape([each for size in sizes for each in (1, size)]), pairs).reshape(result.shape)


@rule(OpKind.MAP, "cat")
def _concatenate(result: ResultSpec, pieces: Any, dim: int = 0) -> Any:
    return tr.concat([typed(piece, result.dtype) for piece in pieces], dim)


@rule(OpKind.MAP, "constant_pad_nd")
def _pad(result: ResultSpec, x: Any, widths: Any, value: Any = 0) -> Any:
    """The widths start at the last dimension, and a negative one crops."""
    pairs = [*[(0, 0)] * (x.ndim - len(widths) // 2), *reversed(list(zip(widths[::2], widths[1::2], strict=True)))]
    cropped = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]
    margins = [(max(before, 0), max(after, 0)) for before, after in pairs]
    return tr.pad(cropped, margins, constant_values=filled(value, (), x.dtype))


@rule(OpKind.MAP, "slice_scatter")
def _slice_scatter(
    result: ResultSpec, x: Any, values: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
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
def _select_scatter(result: ResultSpec, x: Any, values: Any, dim: int, index: Any) -> Any:
    first = index + x.shape[dim] if index < 0 else index
    return _slice_scatter(result, x, values[along(x, dim, None)], dim, first, first + 1)
