"""Saved kernels that take or return a `Quantized` with blocks, zeros, an outer scale or an order."""

import numpy as np
import pytest
from machines import BF16, F16, F32, assert_same, exact, integers, run, where_code_runs
from quantized import example
from saved.c_caller import CCaller

import tileroller as tr

rng = np.random.default_rng(0)
product = tr.kernel(lambda x, w: (x @ w.T).astype(tr.f32))
INT4 = {"block": 64, "zeros": True, "outer": True, "order": True}


def save(kernel, path, *arguments, target="gfx950"):
    kernel.compile(*arguments, target=target).save(path / "k.tr")
    return path / "k.tr"


def operands(rows, depth, format="int4", **options):
    x, (q, values) = integers(rng, (5, depth), BF16), example(rng, format, (rows, depth), **options)
    return x, q, exact(x) @ values.T


@pytest.fixture(scope="module")
def int4(tmp_path_factory):
    return save(product, tmp_path_factory.mktemp("saved"), *operands(21, 192, **INT4)[:2])


@where_code_runs
@pytest.mark.parametrize(("format", "options"), [("int4", INT4), ("e4m3", {"block": (16, 64), "scales": F32})])
def test_other_sizes(target, format, options, tmp_path):
    loaded = tr.load(save(product, tmp_path, *operands(21, 192, format, **options)[:2], target=target))
    for rows, depth in (37, 320), (3, 64):  # the second has one block in a row
        x, q, wanted = operands(rows, depth, format, **options)
        assert_same(run(lambda *arguments, target: loaded(*arguments), target, x, q), wanted)


def test_an_argument_from_c(int4):
    (x, q, wanted), caller = operands(37, 320, **INT4), CCaller(int4)
    assert {f"arg_w_{name}" for name in ("scales", "zeros", "outer_scale", "order")} <= set(caller.members)
    assert 'the zeros of "w": i8[n, k0], one for each 1 x 64' in (caller.folder / "kernel.h").read_text()
    caller([x, *q.arrays().values()], [out := np.zeros(wanted.shape, F32)])
    assert_same(out, wanted)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"zeros": False},
            "with scales and outer_scale and order; the saved kernel takes a Quantized with scales and z",
        ),
        ({"order": False}, "takes a Quantized with scales and zeros and outer_scale and order"),
        ({"block": 32}, "w.scales has another layout, block"),
        ({"block": None}, "w.scales has another layout, block"),
        ({"block": (2, 64)}, "w.scales has another layout, block"),
        ({"scales": F16}, "w.scales is an array of f16, and the saved kernel takes bf16"),
        ({"format": "int8"}, "w is an array of i8, and the saved kernel takes i4"),
    ],
)
def test_another_kind_is_refused(int4, changes, message):
    with pytest.raises(tr.Error, match=message):
        tr.load(int4)(*operands(21, 192, **INT4 | changes)[:2])


def test_as_many_other_parts_and_other_broadcasts_are_refused(tmp_path):
    loaded = tr.load(save(product, tmp_path, *operands(8, 64, outer=True)[:2]))
    with pytest.raises(tr.Error, match="takes a Quantized with scales and outer_scale"):
        loaded(*operands(8, 64, zeros=True)[:2])
    x, q, _ = operands(8, 64, outer=True)
    with pytest.raises(tr.Error, match=r"w\.outer_scale has shape \(8, 1\)"):
        loaded(x, tr.Quantized(q.data, q.scales, "int4", outer_scale=np.ones((8, 1), F32)))


@pytest.mark.parametrize(
    ("format", "options"),
    [("int4", {"block": 32, "zero_points": True}), ("nvfp4", {}), ("e4m3", {"block": (2, 64)}), ("int8", {})],
)
def test_a_result(format, options, tmp_path):
    kernel, x = tr.kernel(lambda x: (tr.quantize(x, format, **options), -x)), rng.normal(size=(5, 128)).astype(F16)
    path, wanted = save(kernel, tmp_path, tr.Tensor((7, 128), F16)), tr.quantize(x, format, **options)
    (got, negated), arrays = tr.load(path)(x), [*wanted.arrays().values(), -x]
    CCaller(path)([x], from_c := [np.zeros_like(array) for array in arrays])
    assert (got.format, got.block) == (format, wanted.block)
    np.testing.assert_equal([*got.arrays().values(), negated], arrays)
    np.testing.assert_equal(from_c, arrays)
