"""Numbers, conditions and types mean inside a kernel what they mean to NumPy, or the call is refused."""

import numpy as np
import pytest
from machines import BF16, F16, F32, assert_same, exact, on_both_vendors, run

import tileroller as tr

X64 = np.array([1.0, -3.0])
C = np.array([True, False])
I32, U32, I64 = np.array([-5, 1700000050], np.int32), np.array([3, 2**32 - 1], np.uint32), np.array([1, -(2**50)])
U8 = np.array([0, 200], np.uint8)
H = np.array([0.1, 0.2], F16)


def agree(target, body, *arguments):
    """`body` takes the module first."""
    got = run(tr.kernel(lambda *given: body(tr, *given)), target, *arguments)
    with np.errstate(all="ignore"):
        wanted = body(np, *arguments)
    assert got.dtype.kind == wanted.dtype.kind
    if got.dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, rtol=4 * np.finfo(got.dtype).eps)
    else:
        np.testing.assert_array_equal(got, wanted)
    return got


@on_both_vendors
@pytest.mark.parametrize(
    "body",
    [
        lambda xp, x, c, i, a: x / xp.sqrt(x.shape[-1]),
        lambda xp, x, c, i, a: x * xp.exp(a),
        lambda xp, x, c, i, a: x * xp.log(a) + xp.tanh(1 / a),
        lambda xp, x, c, i, a: x + xp.where(c, 0.0, -1e300),
        lambda xp, x, c, i, a: x + xp.where(c, a / 7, 0.1).T * 3,
        lambda xp, x, c, i, a: x + c * 0.1,
        lambda xp, x, c, i, a: x * (i / 3),
        lambda xp, x, c, i, a: (i * 0.1).astype(np.float64),
        lambda xp, x, c, i, a: xp.maximum(x, i + 0.1),
    ],
)
def test_no_number_beside_an_f64_passes_through_f32(target, body):
    assert agree(target, body, X64, C, I32, 100).dtype == np.float64


def test_numbers_beside_narrower_floats_cost_no_f64():
    k = tr.kernel(lambda x, c, i, a: x * tr.where(c, a, 0.1) + tr.exp(i * a)).compile(H, C, I32, 0.5, target="gfx942")
    assert "f64" not in k.assembly


@on_both_vendors
@pytest.mark.parametrize("flag", [np.True_, np.False_])
@pytest.mark.parametrize(
    "body",
    [
        lambda xp, x, c, flag: xp.where(~flag, x, -x),
        lambda xp, x, c, flag: ~(c * c),
        lambda xp, x, c, flag: ~(c + flag),
        lambda xp, x, c, flag: ~xp.maximum(c, flag) ^ ~xp.minimum(c, True),
        lambda xp, x, c, flag: ~abs(c),
        lambda xp, x, c, flag: ~xp.where(x > 0, flag, c),
        lambda xp, x, c, flag: (c > flag) * 3,
    ],
)
def test_booleans_stay_booleans(target, body, flag):
    agree(target, body, X64, C, flag)


def test_true_and_numpys_true_are_different_arguments():
    k = tr.kernel(lambda x, flag: x * (flag + flag))
    assert_same(k(X64, True), 2 * X64)
    assert_same(k(X64, np.True_), X64)


@on_both_vendors
@pytest.mark.parametrize("compare", ["__eq__", "__lt__", "__ge__"])
@pytest.mark.parametrize(
    ("x", "number"),
    [
        (H, 0.1),
        (H, np.float32(0.1)),
        (H, np.float64(H[0])),
        (H.astype(F32), np.float64(0.1)),
        (np.array([2048, np.inf], F16), 2049),
        (np.array([65504, np.inf], F16), 1e6),
        (I32, 1.7e9),
        (I32.astype(np.int64), 1.7e9),
        (I32, np.float32(1.7e9)),
        (U8, 200 - 1e-9),
        (U32, -1),
        (I32, 2**40),
    ],
    ids=str,
)
def test_comparisons_with_numbers(target, compare, x, number):
    agree(target, lambda xp, x: getattr(x, compare)(number), x)
    agree(target, lambda xp, x, n: getattr(x, compare)(n), x, number)


@on_both_vendors
def test_comparisons_of_narrow_floats(target):
    x = np.array([0.1, 448])
    for dtype in (BF16, tr.e4m3.numpy):
        equal, below = run(tr.kernel(lambda x: (x == 0.1, x < 1000)), target, x.astype(dtype))
        assert equal.tolist() == [True, False] and below.all()
    assert run(tr.kernel(lambda x: tr.minimum(x + 1, 0.1) == 0.1), target, H).all()
    assert run(tr.kernel(lambda x: x * 1e-9 > 0), target, H).all()  # an intermediate keeps 32 bits


@on_both_vendors
@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        (lambda xp, x, n: xp.clip(x, 0, n), (I32, 2**31)),
        (lambda xp, x, n: xp.clip(x, n, 10), (U32, -1)),
        (lambda xp, x, n: xp.clip(x, -n, n), (U8, 2**40)),
        (lambda xp, x: xp.clip(x, -1, 2**40), (U32,)),
        (lambda xp, x, n: x + n, (U8, np.int64(300))),
        (lambda xp, x, n: xp.minimum(x, n), (I32, np.array(2**31))),
        (lambda xp, x, n: x + n * n, (I64, 2**31)),
        (lambda xp, x: ~x >> 4, (U8,)),
        (lambda xp, x: ~x > 100, (U8,)),
        (lambda xp, x: ~x >> 4, (U32,)),
        (lambda xp, x: x - 1.7e9, (I32,)),
        (lambda xp, x, y: x - y, (I32, np.full(2, 1.7e9, F32))),
        (lambda xp, x, y: x > y, (I32, np.full(2, 1.7e9, F32))),
    ],
)
def test_integers(target, body, arguments):
    agree(target, body, *arguments)


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
@pytest.mark.parametrize(
    ("body", "x", "good", "bad"),
    [
        (lambda x, n: x + n, I32, 5, 2**31),
        (lambda x, n: x * n, U8, 255, 256),
        (lambda x, n: x & n, U32, 1, -1),
        (lambda x, n: tr.maximum(x, n), I32, 5, 2**31),
        (lambda x, n: tr.minimum(x, n), U32, 5, -1),
        (lambda x, n: tr.where(x > 0, x, n), U8, 5, -1),
        (lambda x, n: x + tr.where(x > 0, n, 0), I64, 5, 2**40),
        (lambda x, n: x + (x > 0) * n, I64, 5, 2**40),
        (lambda x, n: x * n, X64, 5, 10**19),
        (lambda x, n: x * n, X64, np.uint64(5), np.uint64(2**63)),
        (lambda x, n: x * (n * n), X64, 5, 2**32),
        (lambda x, n: x * -n, X64, 5, -(2**63)),
    ],
)
def test_a_whole_number_never_wraps_around(target, body, x, good, bad):
    k = tr.kernel(body)
    out = k(x, good, target=target)
    kept = out.copy()
    for _ in range(2):
        with pytest.raises(tr.Error, match=r"does not fit|64 bits|2\^63"):
            k(x, bad, out=out, target=target)
    assert_same(out, kept)


def test_a_seed_may_wrap_around():
    got = tr.kernel(lambda x, seed: tr.random(x.shape, seed * 3 + 1, tr.u32))(X64, 2**63 + 5)
    assert_same(got, tr.random_words(2, ((2**63 + 5) * 3 + 1) % 2**64))


def test_a_dtype_answers_like_numpys():
    def body(x, i):
        assert (x.dtype.kind, i.dtype.kind, (x > 0).dtype.kind, x.dtype.itemsize) == ("f", "u", "b", 4)
        assert x.dtype in {np.dtype("f4")} and x.dtype in {tr.f32} and np.dtype("f4") == x.dtype
        assert x.dtype == "f4" and x.dtype == "<f4" and x.dtype != float and x.dtype.type is np.float32
        assert np.issubdtype(x.dtype, np.floating) and np.iinfo(i.dtype).max == 255
        return x * 0 + np.finfo(x.dtype).max

    assert (tr.kernel(body)(H.astype(F32), U8) == np.finfo(F32).max).all()


@on_both_vendors
@pytest.mark.parametrize("dtype", [F16, F32, np.int8, np.float64])
@pytest.mark.parametrize("k", [7, 100])
@pytest.mark.sampled
def test_a_stride_of_zero_along_k(target, dtype, k):
    ones = np.broadcast_to(dtype(1), (k,))
    place = {"emulated": True}
    assert run(tr.matmul, target, ones, ones, **place) == k
    rows = np.broadcast_to(np.array([[2], [3 if dtype is np.int8 else np.inf]], dtype), (2, k))
    assert_same(run(tr.matmul, target, rows, np.ones((k, 5), dtype), **place), exact(rows) @ np.ones((k, 5)))
    assert_same(run(tr.matmul, target, np.ones((5, k), dtype), rows.T, **place), np.ones((5, k)) @ exact(rows).T)


@on_both_vendors
def test_matmul_gives_the_wider_type(target):
    a, c = np.ones((2, 2), F16), np.full((2, 2), 90000, F32)
    got = run(tr.matmul, target, a, a, c)
    assert got.dtype == F32 and (got == 90002).all()
    assert run(tr.matmul, target, a, a, a, alpha=np.ones(1, F32), beta=np.ones((), F32)).dtype == F16


@pytest.mark.parametrize("name", ["x.stride0", "x.scales", "0", "x%2Estride0"])
def test_a_keyword_may_have_any_name(name, tmp_path):
    x = np.arange(6, dtype=F32).reshape(2, 3)
    k = tr.kernel(lambda x, *more, **named: x * named[name] + more[0] + named["x.stride0" * 2])
    arguments = {name: 2, "x.stride0" * 2: 1}
    assert_same(k(x, x, **arguments), 3 * x + 1)
    k.compile(x, x, **arguments).save(tmp_path / "k.tr")
    assert_same(tr.load(tmp_path / "k.tr")(x, x, **arguments), 3 * x + 1)


@on_both_vendors
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_a_result_of_64_bits_that_the_host_knows(target, dtype):
    got = run(tr.kernel(lambda x, n: (x * 0 + n).astype(dtype)), target, np.ones(3, np.int64), 2**40 + 5)
    assert got.tolist() == [2**40 + 5] * 3


@on_both_vendors
def test_functions_that_need_the_low_bits_of_an_integer(target):
    x = np.array([1700000050, 2**31 - 1, 7], np.int32)
    got = run(tr.kernel(lambda x: (tr.sin(x), tr.cos(x), x % 2.5)), target, x)
    np.testing.assert_allclose(got, (np.sin(x), np.cos(x), x % 2.5), 1e-6)
