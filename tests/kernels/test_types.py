"""Products of fp8, i8, f64 and unpacked narrow types."""

from itertools import product

import numpy as np
import pytest
from graphs import interpret_stages
from machines import BF16, F32, Padded, assert_same, everywhere, exact, integers, on_both_vendors, on_targets, run

import tileroller as tr
from tileroller.api.kernel import contents_of
from tileroller.codegen.stored import restore, store

rng = np.random.default_rng(11)
FP8 = [tr.e4m3, tr.e5m2, tr.e4m3fnuz, tr.e5m2fnuz]
plain = tr.kernel(lambda a, b: (a @ b).astype(tr.f32))


@everywhere
@pytest.mark.parametrize(
    ("left", "right"), [*product(FP8[:2], repeat=2), *product(FP8[2:], repeat=2), (tr.e4m3, tr.e4m3fnuz)]
)
@pytest.mark.sampled
def test_fp8_is_never_reinterpreted(target, left, right):
    a, b = integers(rng, (72, 272), left.numpy), Padded.of(integers(rng, (272, 40), right.numpy), transposed=True)
    d = run(tr.matmul, target, a, b)
    assert d.dtype == BF16
    assert_same(d, exact(a) @ exact(b))


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("gfx942", tr.e4m3fnuz, "_fp8_fp8"),
        ("gfx942", tr.e4m3, "_bf16"),
        ("gfx950", tr.e5m2, "f8f6f4"),
        ("sm_90a", tr.e4m3, "e4m3.e4m3"),
    ],
)
def test_which_instruction(target, dtype, instruction):
    x = tr.Tensor((1024, 1024), dtype)
    assert instruction in plain.compile(x, x.T, target=target).assembly


@everywhere
@pytest.mark.parametrize("dtype", [tr.e4m3, tr.e4m3fnuz, tr.i8, tr.f64])
@pytest.mark.parametrize("transposes", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("layout", [{"align": 16}, {"offset": 1}], ids=str)
@pytest.mark.sampled(share=1 / 3)
def test_all_transposes(target, dtype, transposes, layout):
    largest = {tr.i8: 127, tr.f64: 2**20}.get(dtype, 3)
    a = Padded.of(integers(rng, (80, 144), dtype.numpy, largest), transposed=transposes[0] == "T", **layout)
    b = Padded.of(integers(rng, (144, 48), dtype.numpy, largest), transposed=transposes[1] == "T", **layout)
    d = run(tr.matmul, target, a, b)
    assert d.dtype == {tr.i8: np.int32, tr.f64: np.float64}.get(dtype, BF16)
    assert_same(d, exact(a) @ exact(b))


@on_both_vendors
@pytest.mark.parametrize("dtype", [tr.e4m3, tr.i8, tr.f64])
def test_stream_k_keeps_the_accumulators_type(target, dtype):
    a = integers(rng, (64, 1040), dtype.numpy, {tr.i8: 127, tr.f64: 2**20}.get(dtype, 3))
    got = run(tr.kernel(lambda a: a @ a.T), target, a, schedule=tr.Schedule(stream_k="standard", workgroups=3))
    assert_same(got, exact(a) @ exact(a).T)


@on_both_vendors
@pytest.mark.parametrize("dtype", [tr.e5m2, tr.i8])
def test_narrow_weights_with_bf16_activations(target, dtype):
    x, w = integers(rng, (9, 528), BF16), integers(rng, (72, 528), dtype.numpy)
    assert_same(run(tr.kernel(lambda x, w: x @ w.T), target, x, w), exact(x) @ exact(w).T)


@everywhere
def test_scales_by_tensor_row_and_column_with_fp8_output(target):
    a, b = (integers(rng, shape, tr.e4m3.numpy) for shape in ((72, 128), (48, 128)))
    rows, columns, whole = (2.0 ** rng.integers(-1, 3, shape).astype(F32) for shape in ((72, 1), (48,), (1,)))
    scaled = tr.kernel(lambda a, b, r, c, w: (a @ b.T * r * c * w).astype(tr.e4m3))
    got = run(scaled, target, a, b, rows, columns, whole)
    assert_same(got, np.clip(exact(a) @ exact(b).T * rows * columns * whole, -448, 448))


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("dtype", [tr.e2m1, tr.e2m3, tr.e3m2])
def test_numpys_unpacked_types(target, dtype):
    codes = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)
    assert_same(tr.kernel(lambda x: x.astype(tr.f32))(codes, target=target), exact(codes))
    x = np.arange(-2048, 2048, dtype=F32) / 64
    got = tr.kernel(lambda x: x.astype(dtype))(x, target=target)
    np.testing.assert_array_equal(got.view(np.uint8), x.astype(dtype.numpy).view(np.uint8))
    a = integers(rng, (40, 72), dtype.numpy)
    assert_same(plain(a, a.T, target=target), exact(a) @ exact(a).T)


def test_hardware_rounds_stochastically_with_a_generator():
    k = tr.kernel(lambda x: tr.stochastic_round(x, tr.e4m3, tr.Generator(1, per_thread=True))).compile(
        tr.Tensor((64,), tr.f32)
    )
    assert "v_cvt_sr_fp8_f32" in k.assembly


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("stages", [2, 3, 4])
@pytest.mark.parametrize("paths", [("direct", "direct"), ("direct", "registers")], ids=str)
@pytest.mark.parametrize("k", [0, 32, 104, 264])
@pytest.mark.sampled(share=1 / 3)
def test_direct_loads(target, stages, paths, k):
    a, b = integers(rng, (72, k), BF16), Padded.of(integers(rng, (k, 136), BF16), transposed=True)
    schedule = tr.Schedule(tile=(64, 64, 32), stages=stages, load_a=paths[0], load_b=paths[1], workgroups=2)
    if k:
        assert " lds" in plain.compile(a, b.view, target=target, schedule=schedule).assembly
        assert_same(run(plain, target, a, b, schedule=schedule), exact(a) @ exact(b))
    else:
        assert not run(plain, target, a, b).any()


@everywhere
def test_waves_can_share_out_k(target):
    a, b = integers(rng, (70, 600), BF16), integers(rng, (600, 24), BF16)
    got = run(plain, target, a, b, schedule=tr.Schedule(tile=(64, 32, 128), waves=(1, 1, 4), workgroups=1))
    assert_same(got, exact(a) @ exact(b))


@on_targets("gfx942")
@pytest.mark.parametrize("transposed", [False, True])
def test_tf32_only_on_request(target, transposed):
    whole, b = integers(rng, (70, 72)), Padded.of(integers(rng, (72, 136)), transposed=transposed)
    a = whole * F32(1 + 2**-13)
    assert_same(run(plain, target, a, b), exact(a) @ exact(b))
    assert_same(run(plain, target, a, b, schedule=tr.Schedule(accumulation="tf32")), exact(whole) @ exact(b))


@on_targets("gfx942")
@pytest.mark.parametrize("path", [None, "registers"])
@pytest.mark.parametrize("layout", [{}, {"transposed": True}, {"offset": 1}], ids=str)
def test_tf32_keeps_every_nan(target, path, layout):
    codes = [0x7F800400, 0xFF800001, 0x7FFFFFFF, 0xFF800000, 0x3F803FFF, 0xBF801FFF, 0x3F801000, 0x3F803000]
    steps = [2, 1, 0, 2] if target.startswith("sm") else [1, 0, 0, 1]  # it rounds, and gfx942 truncates
    wanted = np.r_[np.nan, np.nan, np.nan, -np.inf, (1 + np.array(steps) / 1024) * [1, -1, 1, 1]]
    x, ones = np.zeros((8, 32), F32), np.ones((32, 8), F32)
    x[:, 5] = np.array(codes, np.uint32).view(F32)
    schedule = tr.Schedule(accumulation="tf32", load_a=path, load_b=path)
    assert_same(run(plain, target, Padded.of(x, **layout), ones, schedule=schedule)[:, 0], wanted)
    assert_same(run(plain, target, ones.T, Padded.of(x.T, **layout), schedule=schedule)[0], wanted)


def test_tf32_has_no_direct_loads():
    x, schedule = tr.Tensor((64, 64), F32), tr.Schedule(accumulation="tf32", load_a="direct")
    with pytest.raises(tr.Error, match="tf32 operands pass through registers"):
        plain.compile(x, x.T, target="gfx942", schedule=schedule)


@pytest.mark.parametrize("path", ["tma", "registers"])
def test_on_hopper_the_copy_engine_or_else_the_lanes_round_to_tf32(path):
    x, schedule = tr.Tensor((256, 256), F32), tr.Schedule(accumulation="tf32", load_a=path, load_b=path)
    k = plain.compile(x, x.T, target="sm_90a", schedule=schedule)
    arguments = restore(*store(contents_of(k).code)).launch.arguments  # as the cache and saved files have them
    maps = {x.value.address.value: x.value for x in arguments if hasattr(x.value, "box")}
    assert {name for name, tensor in maps.items() if tensor.to_tf32} == ({"$a", "$b"} if path == "tma" else set())
    assert k.binary and ("cvt.rn.tf32.f32" in k.assembly) == (path == "registers")


@pytest.mark.parametrize("target", ["gfx1201", "gfx1250"])
@pytest.mark.parametrize(
    "fields", [{}, {"stream_k": "standard", "workgroups": 3}, {"tile": (32, 32, 64), "waves": (1, 1, 2)}], ids=str
)
def test_narrow_accumulators_only_on_request(target, fields):
    a, b = integers(rng, (40, 136), BF16), integers(rng, (136, 24), BF16)
    narrow = tr.Schedule(accumulation="bf16", **fields)
    assert_same(plain(a, b, target=target, schedule=narrow), exact(a) @ exact(b))
    a[:], b[:], a[:, 0] = 0, 1, 256
    a[:, 1] = 1
    assert_same(plain(a, b, target=target, schedule=tr.Schedule(**fields)), np.full((40, 24), 257))
    assert_same(plain(a, b, target=target, schedule=narrow), np.full((40, 24), 256))


@pytest.mark.parametrize(
    ("target", "dtype", "accumulation"),
    [
        ("gfx950", F32, "tf32"),
        ("sm_90a", BF16, "tf32"),
        ("gfx942", np.float64, "tf32"),
        ("gfx950", BF16, "bf16"),
        ("gfx1201", BF16, "f16"),
        ("gfx1201", tr.i8, "f16"),
        ("gfx1250", "mxfp8_e4m3", "f16"),
    ],
)
def test_an_accumulation_is_refused_where_there_is_none(target, dtype, accumulation):
    a = tr.quantize(np.ones((64, 64), F32), dtype) if isinstance(dtype, str) else tr.Tensor((64, 64), dtype)
    with pytest.raises(tr.Error, match=f"no {accumulation} accumulation"):
        plain.compile(a, a.T, target=target, schedule=tr.Schedule(accumulation=accumulation))


def test_hoppers_tf32_passes():
    a, b, out = integers(rng, (70, 72)), integers(rng, (72, 136)), np.zeros((70, 136), F32)
    for _ in interpret_stages(plain, (a, b), [out], "sm_90a", tr.Schedule(accumulation="tf32"), only_last=True):
        assert_same(out, exact(a) @ exact(b))
    k = plain.compile(a, b, target="sm_90a", schedule=tr.Schedule(accumulation="tf32"))
    assert ".tf32.tf32" in k.assembly and k.binary and k.report.aligning_copies == 1


@pytest.mark.parametrize("accumulation", ["f32", "fast"])
def test_hoppers_fp8_passes(accumulation):
    a, out = integers(rng, (136, 272), tr.e4m3.numpy), np.zeros((136, 136), F32)
    for _ in interpret_stages(
        plain, (a, a.T), [out], "sm_90a", tr.Schedule(tile=(128, 256, 128), accumulation=accumulation)
    ):
        assert_same(out, exact(a) @ exact(a).T)
