"""`tr.attention` in NumPy and float64, one sequence at a time; and inputs for it."""

from itertools import cycle, pairwise
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from machines import F16, GPU_MARKS, exact, gpu_target, is_local, run

import tileroller as tr


def qkv(batch, heads, queries, keys, dim, *, key_heads=None, value_dim=None, dtype=F16, seed=0):
    rng, of_keys = np.random.default_rng(seed), (batch, key_heads or heads, keys)
    shapes = (batch, heads, queries, dim), (*of_keys, dim), (*of_keys, value_dim or dim)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def ints(*numbers):
    return np.array(numbers, np.int32)


def with_rubbish(arrays, lengths):
    q, k, v = (x.copy() for x in arrays)
    for b, length in enumerate(lengths):
        k[b, :, length:], v[b, :, length:] = np.nan, np.nan
    return [q, k, v], {"lengths": ints(*lengths)}


def in_pages(arrays, lengths, page_size):
    """In random order. Page 0 is NaN, and the numbers of pages that are not in use are wild."""
    (q, k, v), options = with_rubbish(arrays, lengths)
    (batch, heads, keys, _), rng = k.shape, np.random.default_rng(1)
    table = 1 + rng.permutation(batch * keys // page_size).reshape(batch, -1).astype(np.int32)
    pages = [np.full((table.size + 1, heads, page_size, x.shape[3]), np.nan, x.dtype) for x in (k, v)]
    for own, x in zip(pages, (k, v), strict=True):
        own[table] = x.reshape(batch, heads, -1, page_size, x.shape[3]).swapaxes(1, 2)
    is_used = np.arange(table.shape[1]) * page_size < options["lengths"][:, None]
    table = np.where(is_used, table, rng.choice(ints(-(2**31), -7, 10**9), table.shape))
    return [q, *pages], options | {"page_table": table}


class Expected(NamedTuple):
    result: np.ndarray
    lse: np.ndarray
    size: np.ndarray  # of each element's terms together


def _of_one_sequence(q, k, v, causal=False, window=None, scale=None, softcap=None, sinks=None, mask=None):
    (heads, queries, dim), keys = q.shape, k.shape[1]
    k, v = (np.repeat(x, heads // len(x), axis=0) for x in (k, v))
    scores = q @ k.mT * (dim**-0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + exact(mask)
    i, j = np.arange(queries)[:, None] + keys - queries, np.arange(keys)
    if causal or window:
        scores = np.where((j <= i) & (j > i - (window or keys)), scores, -np.inf)
    extra = np.broadcast_to(-np.inf if sinks is None else exact(sinks)[:, None, None], (heads, queries, 1))
    scores = np.concatenate([scores, extra], axis=-1)
    largest = scores.max(-1, keepdims=True)
    centre = np.where(largest == -np.inf, 0, largest)
    total = (weights := np.exp(scores - centre)).sum(-1, keepdims=True)
    weights = weights[..., :-1] / np.where(total == 0, 1, total)
    return Expected(weights @ v, (centre + np.log(total))[..., 0], weights @ abs(v))


def expected(q, k, v, *, lengths=None, page_table=None, query_ends=None, key_ends=None, mask=None, **options):
    q, k, v = map(exact, (q, k, v))
    shape = (*q.shape[:3], v.shape[3])
    whole = Expected(np.zeros(shape), np.full(shape[:3], -np.inf), np.zeros(shape))
    packed = () if query_ends is None else pairwise([0, *query_ends])
    for b, rows in enumerate([np.s_[0, :, start:end] for start, end in packed] or range(len(q))):
        first, length = 0, None if lengths is None else max(lengths[b], 0)
        if key_ends is not None:
            first = key_ends[b - 1] if b else 0
            own = (x[0, :, first : key_ends[b]] for x in (k, v))
        elif page_table is not None:
            pages = page_table[b, : None if length is None else -(-length // k.shape[2])]
            own = (np.concatenate([x[0, :, :0], *x[pages]], axis=1) for x in (k, v))
        else:
            own = k[b], v[b]
        keys, values = (x[:, :length] for x in own)
        if mask is not None:
            options["mask"] = np.broadcast_to(mask, (*shape[:3], mask.shape[-1]))[rows][..., first:][
                ..., : keys.shape[1]
            ]
        with np.errstate(all="ignore"):
            for array, part in zip(whole, _of_one_sequence(q[rows], keys, values, **options), strict=True):
                array[rows] = part
    return whole


def assert_close(got, wanted, size):
    """Each weight is rounded once, and so is the result. NaN and infinities must be the same."""
    assert got.shape == wanted.shape
    step, values = max(float(ml_dtypes.finfo(got.dtype).eps) / 2, 4e-6), exact(got)
    with np.errstate(invalid="ignore"):
        is_near = np.isfinite(wanted) & (abs(values - wanted) <= 1.05 * step * (abs(wanted) + size) + 1e-6)
    is_right = is_near | (values == wanted) | (np.isnan(values) & np.isnan(wanted))
    if not is_right.all():
        at = tuple(map(int, np.argwhere(~is_right)[0]))
        pytest.fail(f"{(~is_right).sum()} of {got.size} elements are wrong: {at} is {values[at]}, not {wanted[at]}")


def check(target, arrays, *, return_lse=False, schedule=None, **options):
    """Runs it, compares every element, and returns the result."""
    wanted = expected(*arrays, **options)
    got = run(tr.attention, target, *arrays, return_lse=return_lse, schedule=schedule, **options)
    result, lse = got if return_lse else (got, None)
    assert result.dtype == arrays[0].dtype
    assert_close(result, wanted.result, wanted.size)
    if return_lse:
        assert lse.dtype == np.float32
        np.testing.assert_allclose(lse, wanted.lse, rtol=1e-5, atol=1e-5)
    return result


def in_turns(names, targets=("sm_90a", "gfx942", "sm_80", "gfx950", "sm_90a", "gfx1201", "gfx1100")):
    """Each case on the local GPU. Without one, compiling takes most of the time, so each has just one target."""
    params = [pytest.param(*pair) for pair in zip(names, cycle(targets), strict=False) if not is_local(pair[1])]
    params += [pytest.param(name, gpu_target(), marks=GPU_MARKS, id=f"{name}-gpu") for name in names]
    return pytest.mark.parametrize(("name", "target"), params)
