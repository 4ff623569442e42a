"""A matrix product as people write it in Triton: grouped tile order, masked loads, and a few tiles to tune over."""

import os
from functools import partial
from unittest import mock

import triton
import triton.language as tl

# M, N, K, warps, stages
_TILES = (128, 256, 64, 8, 4), (128, 128, 64, 4, 4), (64, 64, 128, 4, 4), (16, 64, 256, 4, 4)
_MMA_SYNC_TILES = (128, 256, 64, 8, 3), (256, 128, 64, 8, 3), (128, 128, 64, 4, 3), (128, 128, 32, 4, 4)
_GROUP = 8


def _product(
    a, b, d, m, n, k, a_batch, a_row, a_column, b_batch, b_row, b_column,
    GROUP: tl.constexpr, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr,
):  # fmt: skip
    tile, batch = tl.program_id(0), tl.program_id(1)
    in_group = GROUP * tl.cdiv(n, TN)
    first = tile // in_group * GROUP
    height = tl.minimum(tl.cdiv(m, TM) - first, GROUP)
    rows = (first + tile % in_group % height) * TM + tl.arange(0, TM)
    columns = tile % in_group // height * TN + tl.arange(0, TN)
    depth = tl.arange(0, TK)
    a += batch * a_batch + (rows % m)[:, None] * a_row + depth[None, :] * a_column
    b += batch * b_batch + depth[:, None] * b_row + (columns % n)[None, :] * b_column
    total = tl.zeros((TM, TN), tl.float32)
    for done in range(0, k, TK):
        inside = depth < k - done
        total = tl.dot(tl.load(a, inside[None, :], 0), tl.load(b, inside[:, None], 0), total)
        a += TK * a_column
        b += TK * b_row
    d += (batch * m + rows[:, None]) * n + columns[None, :]
    tl.store(d, total.to(d.dtype.element_ty), (rows < m)[:, None] & (columns < n)[None, :])


def _tuned(tiles):
    return triton.autotune(
        [triton.Config({"TM": m, "TN": n, "TK": k}, num_warps=w, num_stages=s) for m, n, k, w, s in tiles],
        key=["m", "n", "k", "a_row", "b_row"],
        do_bench=lambda call, quantiles: triton.testing.do_bench(call, 1, 5, quantiles=quantiles),
    )(triton.jit(_product))


def _matmul(kernel, a, b):
    d = a.new_empty((*a.shape[:-1], b.shape[-1]))
    a, b = (x if x.ndim == 3 else x[None] for x in (a, b))
    (batch, m, k), n = a.shape, b.shape[-1]

    def grid(tile):
        return triton.cdiv(m, tile["TM"]) * triton.cdiv(n, tile["TN"]), batch

    kernel[grid](a, b, d, m, n, k, *a.stride(), *b.stride(), _GROUP)
    return d


matmul = partial(_matmul, _tuned(_TILES))
_without_wgmma = _tuned(_MMA_SYNC_TILES)


def matmul_by_mma_sync(a, b):
    """Triton then has `mma.sync` and `cp.async`, as on Ampere."""
    with mock.patch.dict(os.environ, DISABLE_MMA_V3="1"):
        return _matmul(_without_wgmma, a, b)
