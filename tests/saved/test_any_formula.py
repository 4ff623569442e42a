"""Saved kernels of several launches, views and temporaries, at other sizes than they were compiled for."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from formulas import FORMULAS, Indices
from machines import F16, F32, GPU_MARKS, Padded, assert_same, exact, gpu_target, integers, run
from saved.c_caller import CCaller, Refused
from tuning.support import InProcess

import tileroller as tr
from tileroller.api import building
from tileroller.cli import main

OTHER_SIZES = {
    "RMSNorm": {2: 1, 7: 3, 768: 520},
    "layer norm with its statistics": {6: 4, 100: 68},
    "sum of long columns": {2000: 992, 48: 16},
    "rows and columns centred": {33: 20},
    "a wide middle": {20: 7, 600: 16, 200: 72, 40: 8},
    "q, k and v": {20: 3, 64: 24, 192: 208},
    "SwiGLU of interleaved columns": {20: 5, 80: 144},
    "gather, then a product": {50: 10, 70: 14, 128: 64, 40: 8},
    "adding at repeated rows": {6: 4, 30: 10, 20: 12},
    "convolution": {2: 1, 6: 4, 7: 5, 24: 8},
    "reversed and strided": {7: 12, 20: 31},
    "results with nothing in common": {4: 0, 7: 9},
}


def resized(formula, sizes):
    def shape(old):
        return tuple(sizes.get(size, size) for size in old)

    def argument(old):
        return old._replace(shape=shape(old.shape), below=shape([old.below])[0]) if type(old) is Indices else shape(old)

    return formula._replace(arguments=tuple(map(argument, formula.arguments)))


def saved(kernel, folder):
    kernel.save(folder / "k.tr")
    return folder / "k.tr"


@pytest.mark.parametrize("name", OTHER_SIZES)
def test_other_sizes_from_python_and_from_c(name, tmp_path):
    path = saved(FORMULAS[name].kernel().compile(*FORMULAS[name].arrays(), target="gfx950"), tmp_path)
    formula = resized(FORMULAS[name], OTHER_SIZES[name])
    got = tr.load(path)(*(arrays := formula.arrays()))
    formula.check(got, arrays)
    results = got if isinstance(got, tuple) else (got,)
    CCaller(path)(arrays, from_c := [np.full_like(x, np.nan) for x in results])
    for own, other in zip(from_c, results, strict=True):
        assert_same(own, other)


@pytest.mark.parametrize("name", [pytest.param(name, marks=GPU_MARKS) for name in FORMULAS])
def test_every_formula_on_the_gpu(name, tmp_path):
    loaded = tr.load(saved(FORMULAS[name].kernel().compile(*FORMULAS[name].arrays(), target=gpu_target()), tmp_path))
    for formula in (FORMULAS[name], resized(FORMULAS[name], OTHER_SIZES.get(name, {}))):
        arrays = formula.arrays()
        formula.check(run(lambda *arrays, target: loaded(*arrays), gpu_target(), *arrays), arrays)


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
def test_the_report_is_kept_but_for_the_users_lines(target, tmp_path):
    x, a, b = (tr.Tensor(shape, F16) for shape in ((20, 635), (635, 200), (200, 40)))
    kernel = FORMULAS["a wide middle"].kernel().compile(x, a, b, target=target)
    loaded, report = tr.load(saved(kernel, tmp_path)), kernel.report
    assert (loaded.assembly, loaded.binary) == (kernel.assembly, kernel.binary)
    assert vars(loaded.report) == vars(report) | {"cuts": (report.cuts[0].splitlines()[0],)}
    assert report.launches == 2 + report.aligning_copies
    assert CCaller(tmp_path / "k.tr").members[:4] == ["arg_0_size0", "arg_0_size1", "arg_1_size1", "arg_2_size1"]


@pytest.mark.parametrize(
    ("function", "rows", "also", "wrong", "python", "c"),
    [
        (lambda x: x + 1 if x.shape[0] == 1 else x, 1, 1, 2, r"x has shape|needs m == 1", "m must be 1|needs m == 1"),
        (lambda x: x + 1 if x.shape[0] == 1 else x, 3, 100, 1, "needs m != 1, .* m is 1", "needs m != 1"),
        (lambda x: x + 1 if x.shape[0] % 4 == 0 else x, 8, 12, 6, "needs m % 4 == 0", "needs m % 4 == 0"),
        (lambda x: x + 1 if x.shape[0] % 4 == 0 else x, 6, 7, 8, "needs m % 4 != 0", "needs m % 4 != 0"),
        (lambda x: x / min(x.shape[0], 2), 5, 3, 1, "needs m >= 3", "needs m >= 3"),
        (lambda x: x * len(range(x.shape[0])), 5, 5, 6, r"takes \(5, n=8\)", "m must be 5"),
        (lambda x: x * (x.shape[0] ** 0.5 > 2), 9, 5, 4, r"needs 2.0 < \(m \*\* 0.5\)", "needs 2.0 < "),
        (lambda x: x.sum(0) + x[2], 3, 9, 2, r"needs x.shape\[0\] >= 3", "needs arg_x_size0 >= 3"),
        (lambda x: tr.softmax(x, axis=0), 16, 8, 40, r"x.shape\[0\] is 40, .* to 16", "arg_x_size0 must be .* to 16"),
    ],
)
def test_sizes_for_which_it_would_be_wrong_are_refused(function, rows, also, wrong, python, c, tmp_path):
    kernel, rng = tr.kernel(function), np.random.default_rng(0)
    path = saved(kernel.compile(tr.Tensor((rows, 8), F32)), tmp_path)
    loaded, in_c, x = tr.load(path), CCaller(path), integers(rng, (also, 8))
    in_c([x], [from_c := np.full_like(wanted := kernel(x), np.nan)])
    np.testing.assert_allclose([loaded(x), from_c], [wanted, wanted], rtol=1e-6)
    x = integers(rng, (wrong, 8))
    with pytest.raises(tr.Error, match=python):
        loaded(x)
    with pytest.raises(Refused, match=c):
        in_c.prepare(**dict(zip(in_c.members, x.shape, strict=False)))


def test_views_and_temporaries_keep_their_alignment(tmp_path):
    """Where the second half starts, and so how it can be loaded, depends on the width."""
    halves = tr.kernel(lambda x: x[:, x.shape[1] // 2 :][:, :4] * 2)
    path, x = saved(halves.compile(tr.Tensor((4, 16), F32)), tmp_path), integers(np.random.default_rng(1), (3, 24))
    assert_same(tr.load(path)(x), 2 * x[:, 12:16])
    with pytest.raises(
        tr.Error, match=r"needs \(address\(x\) \+ .*\) % 16 == 0|needs .* == 0, for the way .* through x"
    ):
        tr.load(path)(x[:, :20])
    with pytest.raises(Refused, match="for the way in which it goes through x"):
        CCaller(path)([x[:, :20]], [np.zeros((3, 4), F32)])


def test_a_result_that_is_stored_through_a_view_must_be_row_major(tmp_path):
    formula = FORMULAS["q, k and v"]
    loaded = tr.load(saved(formula.kernel().compile(*(arrays := formula.arrays())), tmp_path))
    out = [np.zeros((20, width), F16) for width in (128, 32, 32)]
    formula.check(loaded(*arrays, out=out), arrays)
    with pytest.raises(tr.Error, match=r"needs out1.strides\[0\] == 64, for a row-major out1"):
        loaded(*arrays, out=[out[0], np.zeros((20, 40), F16)[:, :32], out[2]])


@pytest.mark.parametrize("slots", [40, 4200])
def test_an_update_in_place_copies_nothing(slots, tmp_path):
    """With many slots, the copy merges the short dimensions."""
    append, rng = tr.kernel(lambda cache, rows, k: cache.at[rows].set(k)), np.random.default_rng(2)
    rows, k = np.array([7, 2], np.int32), integers(rng, (2, 4, 4))
    path = saved(append.compile(tr.Tensor((slots, 4, 4), F32), rows, k), tmp_path)
    loaded, in_c, cache = tr.load(path), CCaller(path), integers(rng, (16, 4, 4))
    (wanted := cache.copy())[rows] = k
    assert_same(loaded(cache, rows, k), wanted)
    assert_same(loaded(own := cache.copy(), rows, k, out=own), wanted)
    other = np.zeros_like(cache)
    assert all(in_c([cache, rows, k], [other]))
    copy, update = in_c([cache, rows, k], [cache])
    assert (copy, bool(update)) == (0, True)
    assert_same(np.stack([cache, other]), np.stack([wanted, wanted]))
    with pytest.raises(tr.Error, match="overlaps k"):
        loaded(cache, rows, other[:2], out=other)
    with pytest.raises(Refused, match="out0 overlaps arg_k"):
        in_c([cache, rows, other[:2]], [other])


@pytest.mark.parametrize(
    ("function", "is_safe"),
    [
        (lambda x: x - x.max(-1, keepdims=True), True),
        (lambda x: x - x.max(), True),
        (lambda x: x[::-1] + 1, False),
        (lambda x: x.T + 1, False),
    ],
)
def test_in_place_is_allowed_where_the_kernel_allows_it(function, is_safe, tmp_path):
    kernel, x = tr.kernel(function), integers(np.random.default_rng(3), (8, 8))
    path, wanted = saved(kernel.compile(x), tmp_path), kernel(x)
    in_c = CCaller(path)
    for call in (kernel, tr.load(path), lambda x, out: in_c([x], [out])):
        own = x.copy()
        if is_safe:
            call(own, out=own)
            assert_same(own, wanted)
        else:
            with pytest.raises((tr.Error, Refused), match="overlaps"):
                call(own, out=own)


def test_merged_dimensions_still_take_any_strides(tmp_path):
    kernel, rng = tr.kernel(lambda a, b: a + b), np.random.default_rng(4)
    compiled = kernel.compile(*[tr.Tensor((30000, 8), F32)] * 2)
    loaded, in_c = tr.load(path := saved(compiled, tmp_path)), CCaller(path)
    assert loaded.report == compiled.report
    for pad, launched in ((0, [True, False]), (4, [False, True])):
        a, b = Padded.of(integers(rng, (5, 12)), pad=pad), integers(rng, (5, 12))
        wanted = a.view + b
        assert_same(loaded(a.view, b), wanted)
        assert list(map(bool, in_c([a.view, b], [a.view]))) == launched
        assert_same(a, wanted)
        assert a.padding_is_intact()


def test_a_dimension_of_one_may_have_any_stride(tmp_path):
    x = integers(np.random.default_rng(5), (4, 8))
    loaded = tr.load(saved(tr.kernel(lambda x: x.reshape(-1) * 2).compile(np.stack([x, x])), tmp_path))
    assert_same(loaded(x[None]), 2 * x.ravel())
    row = np.lib.stride_tricks.as_strided(x, (1, 8), (-12, 4))
    CCaller(saved(tr.kernel(lambda x: -x).compile(x), tmp_path))([row], [out := np.zeros((1, 8), F32)])
    assert_same(out, -row)


@pytest.mark.parametrize("format", ["mxfp4", "mxfp6_e2m3", "mxfp8_e4m3"])
def test_a_quantized_result(format, tmp_path):
    kernel = tr.kernel(lambda x: (tr.quantize(2 * x, format), x.sum(-1)))
    path, x = saved(kernel.compile(tr.Tensor((7, 128), F32)), tmp_path), integers(np.random.default_rng(6), (3, 128))
    (got, total), wanted = tr.load(path)(x), tr.quantize(2 * x, format)
    CCaller(path)([x], from_c := [np.zeros_like(part) for part in (got.data, got.scales, total)])
    assert got.format == format
    for own, in_c, other in zip(
        (got.data, got.scales, total), from_c, (wanted.data, wanted.scales, x.sum(-1)), strict=True
    ):
        assert own.tobytes() == in_c.tobytes() == other.tobytes()
    with pytest.raises(tr.Error, match=r"x.shape\[1\] is 48"):
        tr.load(path)(x[:, :48])


@pytest.mark.parametrize(
    ("function", "shapes", "sizes"),
    [
        (lambda a: -a, [(8,)], {"m": 1, "n": 8}),
        (lambda a, b: a @ b, [(4, 8), (8,)], {"m": 1, "n": 4, "k0": 8}),
        (lambda a, b: a @ b, [(2, 4, 8), (8,)], {"batch0": 2, "m": 4, "n": 1, "k0": 8}),
        (lambda a, b: (a @ b).T, [(4, 8), (8, 12)], {"m": 4, "n": 12, "k0": 8}),
        (lambda a: a @ a.T, [(4, 8)], {"m": 4, "n": 4, "k0": 8}),
    ],
)
def test_products_and_arithmetic_name_their_sizes_after_the_result(function, shapes, sizes, tmp_path):
    in_c = CCaller(saved(tr.kernel(function).compile(*(tr.Tensor(shape, F32) for shape in shapes)), tmp_path))
    assert in_c.members[: len(sizes) + 1] == [*sizes, "arg_a"]
    assert in_c.prepare(**sizes) == 0
    if sizes["m"] in (1, sizes["n"]):
        with pytest.raises(Refused, match=r"m must be 1|n must equal m"):
            in_c.prepare(**sizes | {"m": 8})


def test_c_refuses_sizes_whose_product_would_wrap_around(tmp_path):
    in_c = CCaller(saved(tr.kernel(lambda x: x.sum()).compile(tr.Tensor((4, 8), F32)), tmp_path))
    with pytest.raises(Refused, match="too large for 64 bits"):
        in_c.prepare(arg_x_size0=2**32, arg_x_size1=2**32)


def test_build_keeps_every_launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEROLLER_CACHE", "cache")
    monkeypatch.setattr("tileroller.api.workers.LocalPool", lambda workers: InProcess())
    Path("layers.py").write_text("import tileroller as tr\nmlp = tr.kernel(lambda x, a, b: tr.relu(x @ a) @ b)\n")
    arguments = "{x: f32 Mx300, a: f32 300x136, b: f32 136x4}"
    Path("list.yaml").write_text(
        f"kernels: [{{name: mlp, kernel: 'layers.py:mlp', sizes: {{M: [3, 70]}}, arguments: {arguments}}}]"
    )
    for options in ("", "-o out"):
        result = CliRunner().invoke(main, f"build list.yaml --target gfx950 {options}")
        assert "built 2 kernels" in result.output
    building._code.cache_clear()
    monkeypatch.setattr(building, "generate", None)
    rng = np.random.default_rng(7)
    x, a, b = (integers(rng, shape) for shape in ((3, 300), (300, 136), (136, 4)))
    compiled = runpy.run_path("layers.py")["mlp"].compile(x, a, b)
    assert compiled.report.launches == 2
    for kernel in (compiled, tr.load("out/mlp-M3.gfx950.tr")):
        assert_same(kernel(x, a, b), np.maximum(exact(x) @ a, 0) @ b)
