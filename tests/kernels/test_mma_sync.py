"""NVIDIA's targets before Hopper. The interpreter knows no layout, so only a GPU can check those."""

import numpy as np
import pytest
from machines import BF16, F16, F32, GPU_MARKS, Padded, assert_same, exact, integers, is_local, run

import tileroller as tr
from tileroller.codegen.ptx.ptxas import find_ptxas
from tileroller.targets import TARGETS, find_target, runs_on

rng = np.random.default_rng(14)
product = tr.kernel(lambda a, b: a @ b)
ROWS = {row.name: (name, row) for name in ("sm_89", "sm_80") for row in TARGETS[name].instructions}


def on(target, *others, id=None):
    return pytest.param(target, *others, marks=GPU_MARKS if is_local(target) else (), id=id)


@pytest.mark.parametrize("are_transposed", [(False, True), (True, False)], ids=["along k", "across k"])
@pytest.mark.parametrize(("target", "row"), [on(*pair, id=name) for name, pair in ROWS.items()])
@pytest.mark.sampled
def test_every_instruction(target, row, are_transposed):
    operands = zip(((80, 144), (144, 96)), row.inputs, are_transposed, strict=True)
    a, b = (Padded.of(integers(rng, shape, dtype.numpy), transposed=way) for shape, dtype, way in operands)
    out = Padded.result((80, 96), F32 if row.opt_in else row.accumulator.numpy) if row.inputs[0].is_float else None
    schedule = tr.Schedule(accumulation=row.opt_in)
    assembly = product.compile(a.view, b.view, target=target, schedule=schedule).assembly
    assert row.is_outer_product or row.opcode in assembly
    assert_same(run(product, target, a, b, out=out, schedule=schedule), exact(a) @ exact(b))


@pytest.mark.parametrize("k", [0, 8, 72, 392])
@pytest.mark.parametrize("stages", [1, 2, 3, 4])
@pytest.mark.parametrize("target", [on("sm_80")])
def test_any_number_of_turns_and_stages(target, stages, k):
    a, b = (Padded.of(integers(rng, (rows, k), BF16), pad=8) for rows in (70, 136))
    schedule = tr.Schedule(tile=(64, 128, 64), stages=stages)
    result = run(tr.kernel(lambda a, b: (a @ b.T).astype(tr.f32)), target, a, b, schedule=schedule)
    assert_same(result, exact(a) @ exact(b).T)


@pytest.mark.parametrize("dtype", [F16, F32, np.float64, np.int8])
@pytest.mark.parametrize("target", [on("sm_80")])
def test_a_long_k_is_split(target, dtype):
    a, b = integers(rng, (9, 2056), dtype, 1), integers(rng, (2056, 48), dtype, 1)
    assert product.compile(a, b, target=target).report.schedule.stream_k == "split"
    assert_same(run(product, target, a, b), exact(a) @ exact(b))


@pytest.mark.skipif(not find_ptxas(), reason="needs ptxas")
@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_89"])
def test_a_large_product_is_fed_by_cp_async_and_ldmatrix(target):
    a = tr.Tensor((8192, 8192), tr.bf16)
    k = product.compile(a, a, target=target)
    assert "cp.async.cg" in k.assembly and ".trans" in k.assembly and "ld.shared" not in k.assembly
    assert k.report.spilled_bytes == 0 and k.report.schedule.stages > 2
    assert k.report.lds_bytes <= (163 if target == "sm_80" else 99) * 1024
    assert "griddepcontrol" not in k.assembly


@pytest.mark.parametrize(
    ("gpu", "nearest"),
    {"sm_80": "sm_80", "sm_87": "sm_86", "sm_90": "sm_90a", "sm_100a": "sm_89", "SM_120": "sm_89"}.items(),
)
def test_any_gpu_from_ampere_on_has_a_target(gpu, nearest):
    assert find_target(gpu).name == nearest


def test_code_runs_on_later_gpus_but_for_hoppers():
    gpus = "sm_75", "sm_80", "sm_89", "sm_90", "sm_120", "gfx942"
    assert [gpu for gpu in gpus if runs_on(TARGETS["sm_89"], gpu)] == ["sm_89", "sm_90", "sm_120"]
    assert [gpu for gpu in gpus if runs_on(TARGETS["sm_90a"], gpu)] == ["sm_90"]
    with pytest.raises(tr.Error, match="unknown target 'sm_75'"):
        find_target("sm_75")
