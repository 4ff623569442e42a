"""Scaled dot-product attention and its gradients, as formulas. Arrays are [..., length, dim]."""

import math
from collections.abc import Sequence

from tileroller.api.gradients import vjp
from tileroller.numerics.types import boolean, working_type
from tileroller.pytorch.backend.rules.table import OpKind, ResultSpec, rule, typed
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array


def _scores(q: Array, k: Array, mask: Array | None, scale: float) -> Array:
    scores = typed(q @ k.T, wide := working_type(q.dtype)) * scale
    if mask is None:
        return scores
    return tr.where(mask, scores, -math.inf) if mask.dtype is boolean else scores + typed(mask, wide)


def _dropped(weights: Array, kept: Array | None) -> Array:
    return weights if kept is None else tr.where(kept, weights, 0)


@rule(OpKind.PRODUCT, "tileroller::attention")
def _attention(
    result: ResultSpec,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    kept: Array | None,
    scale: float,
    gain: float,
    order: Sequence[int],
) -> tuple[Array, Array]:
    """With each row's log-sum-exp. A row with no key gives 0 for both."""
    scores = _scores(q, k, mask, scale)
    largest = scores.max(axis=-1, keepdims=True)
    centre = tr.where(largest == -math.inf, 0, largest)
    weights = tr.exp(scores - centre)
    total = weights.sum(axis=-1, keepdims=True)
    total = tr.where(total == 0, 1, total)
    return (_dropped(weights, kept).astype(v.dtype) @ v) * (gain / total), (centre + tr.log(total))[..., 0]


@rule(OpKind.PRODUCT, "tileroller::attention_backward")
def _attention_gradients(
    result: ResultSpec,
    gradient: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    kept: Array | None,
    scale: float,
    gain: float,
    lse: Array,
    delta: Array,
) -> tuple[Array | None, ...]:
    """Each row's log-sum-exp is held fixed. What would flow through it is `-delta` for each of the row's weights."""

    def attend(q: Array, k: Array, v: Array, mask: Array | None) -> tuple[Array, Array]:
        weights = tr.exp(_scores(q, k, mask, scale) - lse[..., None])
        mixed = (weights if kept is None else _dropped(weights * gain, kept)).astype(v.dtype) @ v
        return mixed, weights.sum(axis=-1)

    if mask is not None and mask.dtype is not boolean:
        mask = tr.broadcast_to(typed(mask, lse.dtype), (*q.shape[:-1], k.shape[-2]))
    _, pullback = vjp(attend, q, k, v, mask)
    return pullback((gradient, -delta))
