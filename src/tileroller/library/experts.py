"""`grouped_matmul` and `moe`, which are kernels like any user's."""

from collections.abc import Callable
from functools import reduce
from operator import add

from tileroller.api.kernel import kernel
from tileroller.library.experts_arguments import check_activated, check_grouped, check_layer
from tileroller.numerics.types import f32, i32
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array
from tileroller.tracing.groups import Groups, only_where, required, scattered

_MOST_COMPARED = 2048  # choices that are sorted by comparing each with all others
_CHUNK = 256
_MOST_UNROLLED = 10  # as many as a token has experts


@kernel
def grouped_matmul(a: Array, b: Array, ends: Array) -> Array:
    """[T, K] by [E, K, N] gives each group of rows its own matrix. [M, T] by [T, N] sums each group of T by itself."""
    total = check_grouped(a, b, ends)
    starts = tr.pad(ends, (1, 0))[:-1]
    ends = required(ends, (starts <= ends) & (ends <= total), "ends must not fall, or pass the last row").astype(i32)
    starts = starts.astype(i32)
    is_last = tr.arange(ends.shape[0]) == ends.shape[0] - 1  # it takes the rows that no group has, to write their zeros
    groups = Groups.of(tr.where(is_last, tr.maximum(ends, total), ends) - starts)
    if b.ndim == 2:
        place = tr.arange(total)
        is_own = (starts[:, None] <= place) & (place < ends[:, None])
        result = only_where(is_own[:, None, :], a) @ only_where(is_own[:, :, None], b)
        return groups.summed(result, a, b, place < ends[-1])
    result = groups.picked(a @ b)
    return tr.where(tr.arange(total)[:, None] < ends[-1], result, 0)


def _swiglu(h: Array) -> Array:
    half = h.shape[-1] // 2
    return tr.silu(h[..., :half]) * h[..., half:]


@kernel
def moe(
    x: Array,
    gate_up: Array,
    down: Array,
    experts: Array,
    weights: Array,
    *,
    activation: Callable[[Array], Array] | None = None,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
) -> Array:
    """For each token, the sum over its `experts` of weight · (activation(x @ gate_up[e].T) @ down[e].T)."""
    check_layer(x, gate_up, down, experts, weights, activation, gate_up_bias, down_bias)
    count, top = gate_up.shape[0], experts.shape[1]
    is_known = (experts >= 0) & (experts < count)
    groups, places = _sorted(tr.where(is_known, experts, count).astype(i32).reshape(-1), count)
    choices = tr.arange(places.shape[0])
    tokens = scattered(choices // top, places)

    def project(rows: Array, matrices: Array, bias: Array | None) -> Array:
        product = rows @ matrices.T
        return groups.picked(product if bias is None else product + bias[:, None, :]).astype(product.dtype)

    hidden = project(x[tokens], gate_up, gate_up_bias)
    activated = check_activated((activation or _swiglu)(hidden), hidden, down)
    results = project(activated.astype(hidden.dtype), down, down_bias)
    places = scattered(places, choices).reshape(experts.shape)  # stored, since each is needed for a whole row
    is_known = places < groups.table[0, count]
    own = tr.take(results, tr.where(is_known, places, -1), axis=0, fill=0)
    return _summed(own * tr.where(is_known, weights.astype(f32), 0)[:, :, None]).astype(hidden.dtype)


def _sorted(keys: Array, count: int) -> tuple[Groups, Array]:
    """The groups of keys below `count`, and the place of each key in a stable sort."""
    length, known = keys.shape[0], tr.arange(count)
    if length <= _MOST_COMPARED:
        number = tr.arange(length)
        comes_before = tr.where(number < number[:, None], keys <= keys[:, None], keys < keys[:, None])
        return Groups.of(_summed((keys == known[:, None]).astype(i32))), comes_before.sum(axis=1)

    chunks = (length + _CHUNK - 1) // _CHUNK
    chunked = tr.take(keys, tr.arange(chunks)[:, None] * _CHUNK + tr.arange(_CHUNK), fill=-1)
    in_chunk = (chunked == tr.arange(count + 1)[:, None, None]).sum(axis=2)
    so_far = tr.cumsum(tr.pad(in_chunk, ((0, 0), (1, 0))), axis=1)
    groups, number = Groups.of(so_far[:count, -1]), tr.arange(length)
    earlier = (number // _CHUNK * _CHUNK)[:, None] + tr.arange(_CHUNK)
    alike = (tr.take(keys, earlier, fill=-1) == keys[:, None]) & (earlier < number[:, None])
    return groups, groups.table[0][keys] + so_far[keys, number // _CHUNK] + alike.sum(axis=1)


def _summed(terms: Array) -> Array:
    """Along axis 1. A few terms are added one by one, which any launch can do on its way."""
    count = terms.shape[1]
    return reduce(add, (terms[:, j] for j in range(count))) if 0 < count <= _MOST_UNROLLED else terms.sum(axis=1)
