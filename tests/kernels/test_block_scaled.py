from itertools import product

import numpy as np
import pytest
from graphs import interpret_stages
from machines import BF16, F16, F32, assert_same, everywhere, integers, on_both_vendors, run
from narrow import FORMATS, Operand, multiply, scaled, values

import tileroller as tr
from tileroller.numerics import mx, packing
from tileroller.passes import pipeline

rng = np.random.default_rng(10)
plain = tr.kernel(lambda a, b: (a @ b).astype(tr.f32))


def check(target, a, b, **fields):
    call, *arrays = multiply(a, b, out_dtype=tr.f32, schedule=tr.Schedule(**fields))
    assert_same(run(call, target, *arrays), values(a) @ values(b).T)


def compiled(target, a, b, **fields):
    call, *arrays = multiply(a, b, plain.compile, schedule=tr.Schedule(**fields))
    return call(
        *([getattr(x, "view", x) if hasattr(x, "buffer") else x for x in parts] for parts in arrays), target=target
    )


@pytest.mark.parametrize("instruction", [(16, 16, 128), (32, 32, 64)])
@pytest.mark.parametrize(("left", "right"), list(product(FORMATS, FORMATS)))
@pytest.mark.sampled
def test_scaled_mfma_for_every_pair(instruction, left, right):
    a, b = Operand(rng, 40, 288, left, align=16), Operand(rng, 70, 288, right, align=16)
    check("gfx950", a, b, tile=(64, 64, 256), instruction=instruction)


@pytest.mark.parametrize("path", ["registers", "lds"])
@pytest.mark.parametrize(("left", "right"), list(product(["separate", "single", "none"], repeat=2))[:-1])
def test_separate_single_or_no_scales(path, left, right):
    a, b = Operand(rng, 33, 512, "mxfp8_e4m3", scales=left), Operand(rng, 64, 512, "mxfp4", scales=right)
    check("gfx950", a, b, tile=(64, 64, 256), scales=path)
    assert "v_mfma_scale" in compiled("gfx950", a, b, tile=(64, 64, 256), scales=path).assembly


@pytest.mark.parametrize("instruction", [(16, 16, 128), (32, 32, 64)])
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("k_major", [(True, False), (False, True), (False, False)], ids=str)
@pytest.mark.sampled
def test_transposing_reads(instruction, format, k_major):
    a, b = (
        Operand(rng, rows, 160, format, k_major=major, align=16) for rows, major in zip((64, 96), k_major, strict=True)
    )
    check("gfx950", a, b, instruction=instruction)
    assert f"_tr_b{mx.FORMATS[format].bits}" in compiled("gfx950", a, b, instruction=instruction).assembly


def test_fp6_needs_its_padding(monkeypatch):
    a = Operand(rng, 64, 128, "mxfp6_e2m3", k_major=False)
    monkeypatch.setattr(pipeline, "PASSES", [step for step in pipeline.PASSES if step.__name__ != "pad_fp6"])
    call, *arrays = multiply(a, a, plain, passes={"prune": lambda graph: None})
    with pytest.raises(tr.Error, match=r"ds_read_b96_tr_b6.*multiple of 16"):
        run(call, "gfx950", *arrays, emulated=True)


@pytest.mark.parametrize(
    ("target", "k_major", "changes"), [("gfx950", False, True), ("gfx950", True, False), ("gfx942", False, False)]
)
def test_only_transposed_fp6_is_padded(target, k_major, changes):
    a, seen = Operand(rng, 64, 128, "mxfp6_e3m2", k_major=k_major), []
    q = a.wrap(a.arrays[0].view, a.arrays[1].view)
    plain.compile(
        q,
        q.T,
        target=target,
        passes={name: lambda graph: seen.append(graph.copy()) for name in ("swizzle_lds", "pad_fp6")},
    )
    before, after = (str(graph).split("\n", 2)[2] for graph in seen[-2:])
    assert (before != after) == changes


@everywhere
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("m", "k"), [(1, 1024), (16, 1184), (200, 160)])
@pytest.mark.sampled(share=1 / 3)
def test_bf16_activations(target, format, m, k):
    check(target, integers(rng, (m, k), BF16), Operand(rng, 72, k, format, align=16))


@everywhere
@pytest.mark.parametrize(("left", "right"), list(zip(FORMATS, FORMATS[2:] + FORMATS[:2], strict=True)))
@pytest.mark.parametrize("k_major", [True, False])
@pytest.mark.sampled
def test_both_sides_scaled_on_every_target(target, left, right, k_major):
    check(target, Operand(rng, 64, 96, left, k_major=k_major), Operand(rng, 40, 96, right, pad=4))


@everywhere
@pytest.mark.parametrize("laid_out_for", ["gfx950", "sm_90a"])
@pytest.mark.parametrize("m", [16, 136])
@pytest.mark.sampled
def test_every_target_reads_every_layout(target, laid_out_for, m):
    w = Operand(rng, 72, 544, "mxfp4", relayout=laid_out_for)
    check(target, integers(rng, (m, 544), BF16), w)
    check(target, w, w)


def test_shuffled_scales_are_loaded_as_words():
    w = Operand(rng, 128, 512, "mxfp4", relayout="gfx950")
    assembly = compiled("gfx950", w, w, tile=(128, 128, 256)).assembly
    assert "buffer_load_dword " in assembly
    assert "load_ubyte" not in assembly
    check("gfx950", w, w, tile=(128, 128, 256))


@everywhere
def test_f16_activations_keep_all_their_bits(target):
    x = (rng.integers(1024, 2048, (16, 64)) / 1024).astype(F16)
    check(target, x, Operand(rng, 24, 64, "mxfp4"))
    assert tr.matmul(x, tr.quantize(x, "mxfp4").T).dtype == F16


@on_both_vendors
def test_unaligned_weights_on_the_left_and_blocks_across_k(target):
    x, w = integers(rng, (24, 96), BF16), Operand(rng, 40, 96, "mxfp4", offset=1, pad=1)
    check(target, w, x)
    y = integers(rng, (8, 40), BF16)
    assert_same(run(lambda y, w_, **o: plain(y, w.wrap(*w_), **o), target, y, w.arrays), values(y) @ w.values)


@everywhere
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("layout", ["checkpoint", "fastest"])
@pytest.mark.sampled
def test_every_code_and_every_scale_byte(target, format, layout):
    dtype = mx.FORMATS[format]
    codes = (np.arange(256 * 256).reshape(256, 256) // 257 + np.arange(256)) % 2**dtype.bits
    codes, scales = codes.astype(np.uint8).view(dtype.numpy), np.arange(256, dtype=np.uint8).repeat(8).reshape(256, 8)
    wanted = scaled(codes, scales.repeat(32, 1))
    # Matrix units get bf16, and any infinity or NaN in a row would spread along it.
    with np.errstate(all="ignore"):
        fits = np.isfinite(wanted) & (wanted.astype(BF16) == wanted)
    codes = np.where(fits | (scales[:, :1] == 255), codes.view(np.uint8), 0).astype(np.uint8).view(dtype.numpy)

    def multiplied(x, data, scales, target):
        q = tr.Quantized(data, scales, format)
        return plain(x, (q.relayout(target) if layout == "fastest" else q).T, target=target)

    got = run(multiplied, target, np.eye(256, dtype=BF16)[::16].copy(), packing.pack(codes, dtype), scales)
    assert_same(got, scaled(codes, scales.repeat(32, 1)).T[::16])
    assert np.isnan(got[:, 255]).all()


@pytest.mark.parametrize("format", FORMATS)
def test_bf16_holds_all_elements_but_the_tiniest_of_8_bits(format):
    dtype = mx.FORMATS[format]
    codes = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)
    wanted = scaled(codes[:, None], np.arange(255, dtype=np.uint8))
    wanted = wanted[abs(wanted) >= (2.0**-130 if dtype.bits == 8 else 0)]
    assert_same(wanted, wanted.astype(BF16))


@on_both_vendors
@pytest.mark.parametrize("fields", [{"stream_k": "standard", "workgroups": 5}, {"workgroups": 1}], ids=str)
def test_with_other_grids(target, fields):
    check(target, integers(rng, (16, 2080), BF16), Operand(rng, 136, 2080, "mxfp4"), **fields)
    check(target, Operand(rng, 64, 800, "mxfp4"), Operand(rng, 136, 800, "mxfp4"), **fields)


@pytest.mark.parametrize(
    ("target", "left", "m", "format", "options"),
    [
        ("sm_90a", None, 16, "mxfp4", {"relayout": "sm_90a"}),
        ("sm_90a", None, 72, "mxfp6_e2m3", {}),
        ("gfx950", "mxfp8_e5m2", 32, "mxfp6_e3m2", {"k_major": False}),
        ("gfx950", "mxfp4", 32, "mxfp4", {"relayout": "gfx950"}),
    ],
)
def test_each_pass_keeps_the_result(target, left, m, format, options):
    a, b = (
        Operand(rng, m, 576, left) if left else integers(rng, (m, 576), BF16),
        Operand(rng, 64, 576, format, **options),
    )
    x, w = (v.wrap(*(part.view for part in v.arrays)) if isinstance(v, Operand) else v for v in (a, b))
    out = np.zeros((m, 64), F32)
    for graph in interpret_stages(plain, (x, w.T), [out], target, tr.Schedule()):
        assert_same(out, values(a) @ values(b).T, f"after {graph.passes[-1:]}")
