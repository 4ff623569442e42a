"""Common formulas with their default schedules. On a GPU they are large, and are timed beside the vendor's library."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tileroller.cli.check.case import Case, Check, HostOrTraced, Peer, Random, Table, integers, product, within
from tileroller.library.attention import attention
from tileroller.numerics.types import DType, bf16, f16, f32
from tileroller.runtime.device import FrameworkArray
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array

_FACT = "whole formulas, with default schedules"
_TOLERANCE = 2.0**-9  # of the terms' sizes: four roundings to f16
_SMALLEST = 2.0**-24  # step of f16
_EPSILON = 1e-5


def checks(*, on_gpu: bool) -> Iterator[Check]:
    """Without a GPU the smaller of each pair of sizes is taken."""
    cube, deep, length, keys, rows = (4096, 8192, 2048, 8192, 8192) if on_gpu else (128, 512, 128, 512, 8)
    batch, heads = (4, 8) if on_gpu else (1, 2)
    cubes = [(dtype, size, size, size) for dtype, size in ((f16, cube), (bf16, cube), (f32, cube // 2))]
    for dtype, m, n, k in (*cubes, (f16, 16, deep, deep)):
        case = partial(_product, dtype, m, n, k, False)
        yield Check(_FACT, f"a @ b.T, {dtype}, {m}×{n}×{k}", case, peer=Peer("matmul", product))
    case = partial(_product, f16, cube, cube, cube, True)
    yield Check(_FACT, f"a @ b, f16, {cube}×{cube}×{cube}", case, peer=Peer("matmul", product))
    for name, queries, own_keys in (("causal attention", length, length), ("attention for one token", 1, keys)):
        peer = Peer("scaled_dot_product_attention", _torch_attention)
        case = partial(_attention, (batch, heads), queries, own_keys)
        yield Check(_FACT, f"{name}, f16, {batch}×{heads} heads of 128, {own_keys} keys", case, peer=peer)
    yield Check(
        _FACT, f"softmax, f16, {rows}×4096", partial(_softmax, rows), peer=Peer("softmax", lambda x: x.softmax(-1))
    )
    yield Check(_FACT, f"layer norm, f16, {rows}×4096", partial(_norm, rows), peer=Peer("layer_norm", _torch_norm))


def _normal(random: Random, shape: tuple[int, ...]) -> Table:
    return random.standard_normal(shape, np.float32).astype(np.float16)


def _numpy_softmax(x: Table) -> Table:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def _product(dtype: DType, m: int, n: int, k: int, is_transposed: bool, random: Random) -> Case:
    """These sums are exact in f32."""
    a, b = integers(random, (m, k), dtype), integers(random, (k, n) if is_transposed else (n, k), dtype)
    b = b.T if is_transposed else b
    return Case(product, (a, b), (a.astype(np.float32) @ b.astype(np.float32).T).astype(dtype.numpy))


def _attention(heads: tuple[int, int], queries: int, keys: int, random: Random) -> Case:
    q, k, v = (_normal(random, (*heads, length, 128)) for length in (queries, keys, keys))
    is_seen = np.arange(keys) <= np.arange(keys - queries, keys)[:, None]
    wanted, size = np.empty(q.shape, np.float32), np.empty(q.shape, np.float32)
    for head in np.ndindex(heads):
        own_q, own_k, own_v = (x[head].astype(np.float32) for x in (q, k, v))
        weights = _numpy_softmax(np.where(is_seen, own_q @ own_k.T * 128**-0.5, -np.inf))
        wanted[head], size[head] = weights @ own_v, weights @ abs(own_v)

    def attend(q: Array, k: Array, v: Array) -> Array:
        attended: Array = attention(q, k, v, causal=queries > 1)
        return attended

    return Case(attend, (q, k, v), wanted.astype(np.float16), compare=within(_TOLERANCE * size + _SMALLEST))


def _softmax(rows: int, random: Random) -> Case:
    x = _normal(random, (rows, 4096))
    wanted = _numpy_softmax(x.astype(np.float32))
    return Case(
        lambda x: tr.softmax(x), (x,), wanted.astype(np.float16), compare=within(_TOLERANCE * wanted + _SMALLEST)
    )


def _norm(rows: int, random: Random) -> Case:
    def formula(x: HostOrTraced, gain: HostOrTraced) -> HostOrTraced:
        return (x - x.mean(axis=-1, keepdims=True)) * (x.var(axis=-1, keepdims=True) + _EPSILON) ** -0.5 * gain

    x, gain = _normal(random, (rows, 4096)), _normal(random, (4096,))
    wanted = formula(x.astype(np.float32), gain.astype(np.float32))
    return Case(formula, (x, gain), wanted.astype(np.float16), compare=within(_TOLERANCE * (abs(wanted) + 2**-8)))


def _torch_attention(q: FrameworkArray, k: FrameworkArray, v: FrameworkArray) -> FrameworkArray:
    from torch.nn.functional import scaled_dot_product_attention

    return scaled_dot_product_attention(q, k, v, is_causal=q.shape[-2] > 1)


def _torch_norm(x: FrameworkArray, gain: FrameworkArray) -> FrameworkArray:
    from torch.nn.functional import layer_norm

    return layer_norm(x, gain.shape, gain, eps=_EPSILON)
