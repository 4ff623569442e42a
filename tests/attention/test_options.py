"""Every option of `tr.attention`, alone and with others."""

import ml_dtypes
import numpy as np
import pytest
from attention.support import assert_close, check, expected, in_pages, in_turns, ints, qkv, with_rubbish
from machines import BF16, F16, F32, Padded, assert_same, exact, on_both_vendors, on_hopper, run

import tileroller as tr

rng = np.random.default_rng(3)
SINKS = np.array([1, -2, 6, -np.inf], F32)
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def case(arrays, given=None, **options):
    return arrays, (given or {}) | options


def in_fp8(arrays, dtype):
    return [arrays[0], *(x.astype(dtype) for x in arrays[1:])]


def packed_and_paged():
    (_, k, v), options = in_pages(qkv(3, 2, 1, 208, 16, key_heads=1), [200, 0, 37], 16)
    return case([qkv(1, 2, 150, 1, 16)[0], k, v], options, query_ends=ints(140, 141, 150), causal=True)


CASES = {
    "plain": case(qkv(1, 2, 130, 300, 64, dtype=BF16)),
    "more queries than keys": case(qkv(1, 4, 200, 150, 32, key_heads=2), causal=True, return_lse=True),
    "window, soft cap, scale and sinks": case(
        qkv(1, 4, 70, 400, 32, key_heads=1, value_dim=48),
        window=150,
        softcap=2.0,
        scale=0.3,
        sinks=SINKS,
        return_lse=True,
    ),
    "a mask that leaves rows no key": case(qkv(2, 2, 40, 150, 16), mask=rng.random((2, 1, 40, 150)) < 0.02),
    "an added mask": case(qkv(2, 1, 70, 200, 16), mask=rng.standard_normal((70, 200)).astype(F32), causal=True),
    "a mask of keys, and lengths": case(*with_rubbish(qkv(2, 1, 20, 150, 16), [150, 9]), mask=rng.random(150) < 0.7),
    "lengths": case(
        *with_rubbish(qkv(3, 4, 2, 700, 32, key_heads=2), [600, 0, 77]), causal=True, sinks=SINKS, return_lse=True
    ),
    "lengths outside the array": case(qkv(2, 1, 3, 70, 16, dtype=BF16), lengths=np.array([-5, 2**40]), window=20),
    "pages of 16": case(*in_pages(qkv(3, 8, 1, 640, 64, key_heads=2, dtype=BF16), [600, 0, 77], 16), window=300),
    "pages of 5": case(*in_pages(qkv(2, 2, 1, 65, 32), [60, 7], 5), return_lse=True),
    "pages of 256": case(*in_pages(qkv(2, 1, 80, 512, 64), [300, 77], 256), causal=True),
    "pages of fp8": case(*in_pages(in_fp8(qkv(2, 4, 2, 96, 32, key_heads=1), E5M2), [90, 17], 16), causal=True),
    "packed": case(
        qkv(1, 1, 200, 260, 16),
        query_ends=ints(140, 140, 150, 190),
        key_ends=ints(200, 210, 215, 255),
        causal=True,
        return_lse=True,
    ),
    "packed, with a mask": case(
        qkv(1, 2, 30, 42, 16), query_ends=ints(14, 29), key_ends=ints(20, 40), mask=rng.random((30, 42)) < 0.7
    ),
    "packed queries and paged keys": packed_and_paged(),
    "packed keys": case([qkv(2, 2, 1, 1, 32)[0], *qkv(1, 2, 1, 300, 32)[1:]], key_ends=ints(170, 290)),
    "fp8": case(in_fp8(qkv(1, 2, 40, 200, 32, dtype=BF16), E4M3), causal=True),
    "f32": case(qkv(1, 1, 40, 70, 24, dtype=F32), causal=True),
    "dim 100": case(qkv(1, 1, 70, 150, 100), causal=True),
    "dim 80": case(qkv(1, 1, 20, 70, 80, dtype=BF16), causal=True),
    "dim 256": case(qkv(1, 1, 70, 150, 256), causal=True),
    "dim 1": case(qkv(1, 1, 5, 9, 1)),
    "dim 512": case(qkv(1, 1, 20, 70, 512)),
    "one key": case(qkv(1, 1, 1, 1, 7, dtype=F32)),
    "dims 192 and 128": case(qkv(1, 2, 70, 150, 192, value_dim=128, dtype=BF16), causal=True),
    "no keys": case(qkv(1, 2, 5, 0, 32), return_lse=True),
    "no queries": case(qkv(1, 2, 0, 9, 32)),
}


@in_turns(CASES)
def test_agrees_with_numpy(name, target):
    arrays, options = CASES[name]
    check(target, arrays, **options)
    if "query_ends" not in options:
        assert len(tr.attention.compile(*arrays, **options, target=target).launches) == 1


def heads_last(x):
    stored = Padded.of(x.swapaxes(1, 2))
    return Padded(stored.buffer, stored.view.swapaxes(1, 2))


LAYOUTS = {
    "heads after length": heads_last,
    "odd strides and addresses": lambda x: Padded.of(x, pad=3, offset=1),
    "dim before length": lambda x: Padded.of(x, transposed=True, align=8),
}


@in_turns(LAYOUTS)
def test_layouts(name, target):
    arrays = [LAYOUTS[name](x) for x in qkv(2, 2, 20, 150, 16)]
    out, wanted = LAYOUTS[name](np.full((2, 2, 20, 16), np.nan, F16)), expected(*arrays, causal=True)
    run(tr.attention, target, *arrays, causal=True, out=out)
    assert_close(out.view, wanted.result, wanted.size)
    assert out.padding_is_intact()


@on_both_vendors
def test_any_scale_and_scores_of_any_size(target):
    q, k, v = qkv(1, 1, 20, 300, 16, dtype=BF16)
    for scale in (-0.2, 0.0, 1e-30, 1e12, -1e12, 1e30):
        check(target, [q, k, v], scale=scale, causal=True)
    check(target, [(1e6 * q).astype(BF16), (1e6 * k).astype(BF16), v], scale=0.25, causal=True)
    rising = np.arange(300)[:, None] * np.ones_like(k)
    for keys in (rising, -rising):  # every block has a new maximum; or the first has it
        check(target, [np.ones_like(q), keys.astype(BF16), v], scale=0.125, causal=True)


@on_both_vendors
def test_nan_and_infinities_are_as_in_numpy(target):
    q, k, v = qkv(1, 6, 4, 300, 16, dtype=BF16)
    q[0, 0, 1, 3] = k[0, 1, 200, 0] = v[0, 2, 7, 5] = np.nan
    k[0, 3, 150, 2] = v[0, 4, 299, 1] = np.inf  # the key makes scores of either sign
    q[0, 5, :, 0], k[0, 5, :200, 0] = 1, -np.inf
    check(target, [q, k, v])


@on_both_vendors
def test_finite_masks_weigh_a_wholly_masked_row_evenly(target):
    q, k, v = qkv(1, 1, 20, 300, 16)
    is_hidden = rng.random((20, 300)) < 0.5
    is_hidden[0], is_hidden[1, :256] = True, True
    for value in (-1e9, np.finfo(F32).min):
        masked = np.where(is_hidden, value, 0).astype(F32)
        check(target, [q * ~is_hidden.all(-1, keepdims=True), k, v], mask=masked)  # f32 has no room for both


@on_both_vendors
def test_hidden_blocks_are_never_read(target):
    """Their NaN would reach the result, if they were multiplied by weights of 0."""
    arrays = qkv(1, 1, 20, 1000, 16, dtype=BF16)
    wanted = check(target, arrays, window=100)
    for x in arrays[1:]:
        x[:, :, :768] = np.nan
    assert_same(run(tr.attention, target, *arrays, window=100), wanted)


@on_both_vendors
def test_a_row_has_the_same_bits_in_any_company(target):
    q, k, v = qkv(2, 2, 70, 576, 16, key_heads=1, dtype=BF16)
    fixed = {"causal": True, "schedule": tr.Schedule(batch_invariant=True)}
    whole = check(target, [q, k, v], **fixed)
    assert_same(run(tr.attention, target, q[1:], k[1:], v[1:], **fixed), whole[1:], "alone")
    decoded = run(tr.attention, target, q[:, :, 40:41], k[:, :, :547], v[:, :, :547], **fixed)
    assert_same(decoded, whole[:, :, 40:41], "decoded")
    arrays, options = in_pages([q[:, :, 40:41], k, v], [547, 30], 16)
    assert_same(run(tr.attention, target, *arrays, **options, **fixed)[0], decoded[0], "from pages")


@on_hopper
def test_inside_another_kernel(target):
    @tr.kernel
    def layer(x, *, causal, return_lse):
        q, k, v = x.transpose(2, 0, 3, 1, 4)
        return tr.attention(q, k, v, causal=causal, return_lse=return_lse)

    arrays = qkv(1, 2, 150, 150, 16)
    x = np.stack(arrays).transpose(1, 3, 0, 2, 4).copy()
    assert_same(run(layer, target, x, causal=True, return_lse=False), check(target, arrays, causal=True))
    assert layer.compile(x, causal=True, return_lse=False, target=target).report.launches == 1


@pytest.mark.parametrize("is_packed", [False, True])
def test_memory_grows_with_the_length(is_packed):
    x, ends = tr.Tensor((1, 2, 2**17, 64), tr.bf16), tr.Tensor((4,), tr.i32) if is_packed else None
    report = tr.attention.compile(x, x, x, causal=True, query_ends=ends, key_ends=ends, target="sm_90a").report
    assert report.temporary_bytes <= is_packed * 3 * (2 * 2**17 * 64 * 2)


@on_hopper
@pytest.mark.parametrize("dim", [8, 16])
def test_shallow_heads_of_few_rows_with_a_loaded_mask(target, dim):
    """ptxas serialises their products under every schedule."""
    generator = np.random.default_rng(dim)
    q, mask = generator.normal(size=(2, 7, 2, dim)).astype(BF16).swapaxes(1, 2), generator.random((2, 1, 7, 7)) < 0.7
    found, wanted = (run(tr.attention, x, q, q, q, mask=mask, scale=1.0) for x in (target, "gfx942"))
    np.testing.assert_allclose(exact(found), exact(wanted), atol=0.05)
