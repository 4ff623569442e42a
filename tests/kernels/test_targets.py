"""Every AMD target, every matrix instruction and every scheduler, emulated."""

import numpy as np
import pytest
from click.testing import CliRunner
from machines import AMD_DIALECTS, BF16, EVERY_AMD, F16, F32, Padded, assert_same, exact, integers
from narrow import Operand, multiply, values

import tileroller as tr
from tileroller.cli import main
from tileroller.targets import TARGETS

rng = np.random.default_rng(13)
every_target = pytest.mark.parametrize("target", AMD_DIALECTS)
product = tr.kernel(lambda a, b: a @ b)

ROWS = {
    (row.name, TARGETS[name].dialect): (name, row)
    for name in AMD_DIALECTS
    for row in TARGETS[name].instructions
    if not row.scaled_name
}


@pytest.mark.parametrize(("target", "row"), ROWS.values(), ids=[" ".join(key) for key in ROWS])
def test_every_instruction(target, row):
    a, b = (
        integers(rng, (40, 2 * row.shape[2] + 16), row.inputs[0].numpy),
        integers(rng, (2 * row.shape[2] + 16, 36), row.inputs[1].numpy),
    )
    if row.inputs[0] is tr.i32:
        a, b = a.astype(np.int8), b.astype(np.int8)
    out = np.zeros((36, 40), F32 if row.opt_in else row.accumulator.numpy).T
    schedule = tr.Schedule(instruction=row.shape, accumulation=row.opt_in)
    k = product.compile(a, b, out=out, target=target, schedule=schedule)
    assert row.is_outer_product or row.opcode in k.assembly or "f8f6f4" in k.assembly
    assert_same(k(a, b, out=out), exact(a) @ exact(b))


@tr.kernel
def layer(x, w, bias, residual, seed):
    return tr.dropout(tr.relu(x @ w.T + bias), 0.5, seed) / residual


@pytest.mark.parametrize(
    "target", [*AMD_DIALECTS, "gfx1151", "gfx90a:xnack+:sramecc+", "gfx950:xnack-", "gfx1012:xnack+"]
)
@pytest.mark.parametrize(
    "fields",  # each target hands sums over in its own way, so Stream-K runs on all
    [pytest.param({}, marks=pytest.mark.sampled(share=1 / 5)), {"stream_k": "two_tile", "workgroups": 3}],
    ids=str,
)
def test_fusion_and_stream_k(target, fields):
    x, w, bias, residual = (integers(rng, shape, BF16) for shape in ((70, 200), (72, 200), (72,), (70, 72)))
    k = layer.compile(x, w, bias, residual, 5, target=target, schedule=tr.Schedule(**fields))
    kept = tr.random_words((70, 72), 5) >= 2**31
    assert_same(
        k(x, w, bias, residual, 5),
        (np.maximum(exact(x) @ exact(w).T + exact(bias), 0) * 2 * kept / exact(residual)).astype(F32),
    )
    pytest.importorskip("ziglang")
    assert k.binary.startswith(b"\x7fELF")


@every_target
@pytest.mark.parametrize("dtype", [F16, F32, np.float64, np.int8, tr.e4m3.numpy])
@pytest.mark.sampled
def test_every_type_at_any_stride(target, dtype):
    a, b = Padded.of(integers(rng, (33, 50), dtype), offset=1).view[::-1], integers(rng, (50, 19), dtype)
    k = product.compile(a, b, target=target)
    assert_same(k(a, b), exact(a) @ exact(b))
    pytest.importorskip("ziglang")
    assert k.binary.startswith(b"\x7fELF")


@every_target
@pytest.mark.parametrize(
    ("left", "right"), [("mxfp4", "mxfp8_e4m3"), ("mxfp6_e2m3", "mxfp4"), ("mxfp8_e5m2", "mxfp6_e3m2")]
)
@pytest.mark.sampled
def test_block_scales(target, left, right):
    a, b = Operand(rng, 24, 288, left, align=16), Operand(rng, 40, 288, right, align=16)
    call, *arrays = multiply(a, b, out_dtype=tr.f32, target=target)
    assert_same(call(*([part.view for part in parts] for parts in arrays)), values(a) @ values(b).T)


@pytest.mark.parametrize("target", sorted({*EVERY_AMD} - {*AMD_DIALECTS}))
def test_a_sibling_has_room_for_its_largest_default(target):
    large, a = tr.Tensor((4096, 4096), tr.f16), integers(rng, (20, 64), F16)
    assert_same(product.compile(large, large.T, target=target)(a, a.T), exact(a) @ exact(a).T)


@pytest.mark.parametrize(("target", "needs_it"), [("gfx1100", True), ("gfx1103", True), ("gfx1151", False)])
def test_a_wave_halts_itself_where_a_trap_may_be_ignored(target, needs_it):
    x, rows = np.ones((4, 8), F32), np.array([1, 4], np.int32)
    k = tr.kernel(lambda x, rows: x[rows]).compile(x, rows, target=target)
    assert ("s_sethalt" in k.assembly) == needs_it
    with pytest.raises(tr.Error, match="outside"):
        k(x, rows)
    pytest.importorskip("ziglang")
    assert k.binary.startswith(b"\x7fELF")


@pytest.mark.parametrize("stages", [2, 3])
@pytest.mark.parametrize("k", [8, 72, 264])
def test_the_tensor_data_mover(stages, k):
    a, b = (Padded.of(integers(rng, (2, rows, k), F16), pad=8).view for rows in (70, 9))
    compiled = product.compile(
        a, b.mT, target="gfx1250", schedule=tr.Schedule(tile=(64, 32, 64), stages=stages, load_a="tdm")
    )
    assert "tensor_load_to_lds" in compiled.assembly
    assert_same(compiled(a, b.mT), exact(a) @ exact(b).mT)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201"])
def test_every_scheduler_gives_the_same_result_in_another_order(target):
    x, w, bias, residual = (integers(rng, shape, F16) for shape in ((64, 136), (64, 136), (64,), (64, 64)))
    policies = ["priority", "sequential", "round_robin", "cooperative", *(f"random:{seed}" for seed in range(4))]
    schedules = [tr.Schedule(scheduler=policy, stream_k="standard", workgroups=2) for policy in policies]
    kernels = [layer.compile(x, w, bias, residual, 1, target=target, schedule=schedule) for schedule in schedules]
    assert len({k.assembly for k in kernels}) == len(policies)
    assert len({k(x, w, bias, residual, 1).tobytes() for k in kernels}) == 1


@pytest.mark.parametrize("name", ["gfx1201:xnack+", "gfx90a:xnack", "gfx90a:xnack+:xnack-"])
def test_wrong_settings_are_refused(name):
    with pytest.raises(tr.Error, match="wrong or repeated setting"):
        product.compile(*[tr.Tensor((8, 8), tr.f16)] * 2, target=name)


def test_the_list_of_targets():
    listed = CliRunner().invoke(main, ["targets"]).output
    assert all(f"{name}\n" in listed for name in TARGETS)
    assert listed.count("never run on a GPU") == len(EVERY_AMD)
