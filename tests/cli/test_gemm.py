"""Running and checking products."""

from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from client import SMALL, gemm
from machines import AMD, GPU_MARKS, HOPPER_MARKS, has_gpu, on_targets

from tileroller.api.kernel import run_on
from tileroller.cli.gemm import command, validation
from tileroller.errors import Error
from tileroller.runtime.driver import Properties
from tileroller.runtime.gpu import Gpu

MX = "--scale_A Separate --scale_B=separate --scaleType_A E8M0 --scaleBlockSize 32"
SHORT = "--scale_A Separate --scale_B Separate --scaleBlockSize 16"


@on_targets(*AMD, needs_code=True)
def test_generate_and_validate(target, folder):
    output = gemm(f"--arch {target} -M 70 -N 33 -K 50 --type_A half --TYPE_B=Half generate --asm k.s validate").output
    for part in (f"target     {target}", "schedule   Schedule(tile=", "registers ", "correct in all 2310 elements"):
        assert part in output
    assert "correct in all 2310 elements" in gemm("validate --load k.s").output
    assert "correct in all 630 elements" in gemm("validate --load k.co -N 9").output


@pytest.mark.parametrize(
    "flags",
    [
        "--arch gfx942 --type_A fp8 --type_B bf8 --type_D fp8 --trans_A T --initMode_A Unbounded",
        "--type_A fp6 --type_B fp4 --trans_B T --mi 16x16x128 --initMode_B Identity --beta 0",
        f"--type_A fp4 --type_B fp8 {MX} --trans_B T --type_C bf16 --initMode_C 'NormalFromFloat(3, 0.5)'",
        f"--type_A fp4 --type_B fp4 {MX} --trans_A T --scaleSkipPermlane -K 256",
        f"--type_A fp4 --type_B fp4 {MX} --trans_A T --scaleSkipPermlane PreSwizzleScaleGFX950 -K 288",
        "--type_A bf6 --type_B fp8 --scale_A SingleScale --scaleValue_A 0.25 --initMode_A BoundedAlternatingSign",
        f"--arch gfx1250 --type_A fp4 --type_B fp4 {SHORT} --scaleType_A E4M3 --scaleType_B E4M3 --trans_A T",
        f"--arch gfx1250 --type_A fp8 --type_B fp4 {SHORT} --scaleType_B E5M3 --trans_B T",
        "--type_A fp4 --type_B fp4 --scale_A SingleScale --scaleType_A E5M3 --scaleValue_A 1.4",
        "--hgemm --streamK --streamKTwoTile --numWGs 3 --wgts 32x32x16 --alpha -1.5 --initMode_A Ones",
        "-K 0 --initMode_A Zeros --initMode_C TrigonometricFromFloat",
    ],
)
def test_kinds_of_product(flags):
    assert "correct in all 2048 elements;" in gemm(f"{SMALL} {flags} validate").output


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(flags, marks=HOPPER_MARKS)
        for flags in (
            "--hgemm -K 4096",
            "--type_A fp8 --type_B fp8 --trans_A T -K 4096",
            f"--type_A bf16 --type_B fp4 {MX.replace('--scale_A Separate', '')}",
            "--hgemm --streamK Standard",
        )
    ],
)
def test_kinds_of_product_on_hopper(flags):
    assert "correct in all 262144 elements;" in gemm(f"-M 512 -N 512 -K 512 {flags} validate").output


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ("--arch gfx942 --type_A bf16 --type_B bf16 --type_acc bf16", "type_acc=bf16 has no meaning"),
        ("--arch gfx1201 --type_acc half", "type_acc=half has no meaning"),
        (f"--arch gfx1250 --type_A fp8 --type_B fp8 {MX} --type_acc half", "type_acc=half has no meaning"),
        ("--arch gfx950 --type_A xf32 --type_B tf32", "xf32 has no meaning"),
    ],
)
def test_a_target_that_cannot_drop_bits_gives_floats_and_says_so(flags, note):
    result = gemm(f"-M 64 -N 32 -K 64 {flags} validate")
    assert note in result.stderr and "correct in all 2048 elements;" in result.stdout


@pytest.mark.parametrize(
    ("flags", "accumulation"),
    [
        ("--arch gfx1201 --type_A bf16 --type_B bf16 --type_acc bf16 --mi 16x16x16", "bf16"),
        ("--arch gfx1250 --type_A fp8 --type_B bf8 --type_acc half", "f16"),
        ("--arch gfx942 --type_A xf32 --type_B xf32", "tf32"),
    ],
)
def test_asking_for_fewer_bits(flags, accumulation):
    result = gemm(f"-M 64 -N 32 -K 512 {flags} generate validate")
    assert f"accumulation='{accumulation}'" in result.stdout and "correct in all 2048 elements;" in result.stdout


def test_the_conventions_are_column_major(monkeypatch):
    def spy(device, kernel, arguments, out):
        seen.extend(x.strides for x in (*arguments[:3], out))
        run_on(device, kernel, arguments, out)

    seen = []
    monkeypatch.setattr(command, "run_on", spy)
    gemm("--arch gfx950 -M 8 -N 16 -K 32 --trans_A T validate")
    assert seen == [(128, 4), (4, 128), (4, 32), (4, 32)]


def test_a_large_problem_is_cut_down_and_says_so(monkeypatch):
    monkeypatch.setattr(validation, "_EMULATED_PRODUCTS", 1)
    output = gemm("--arch gfx950 -M 640 -N 640 -K 16 --mac_k 16 validate").output
    assert "correct in all 8192 elements of a sample of 2 workgroups out of 100" in output
    output = gemm("--arch gfx950 -M 4136 -N 32 -K 1040 --streamK --numWGs 2 validate").output
    assert "correct in all 1280 elements of the smaller problem 40×32×16" in output


def spoil(monkeypatch, change):
    """Stands in for the kernel, with the exact result and then a change to it."""

    def run(device, kernel, arguments, out):
        a, b, c = (x.astype(np.float64) for x in arguments[:3])
        out[...] = change(arguments[3] * (a @ b) + arguments[4] * c, a, b)

    monkeypatch.setattr(command, "run_on", run)


@pytest.mark.parametrize(
    ("flags", "change", "message"),
    [
        ("-K 4096 --type_D bf16", lambda d, a, b: 0 * d, "WRONG in 25"),
        ("-K 4096 --type_D half", lambda d, a, b: d - 2 * a[:, -1:] @ b[-1:], "WRONG"),
        ("-K 64", lambda d, a, b: d.astype(np.float16), "WRONG"),
        ("-K 64", lambda d, a, b: np.where(np.arange(256).reshape(16, 16) == 37, np.nan, d), "D[2, 5] is nan"),
        ("-K 64 --type_D half", lambda d, a, b: d + 0.1 * (np.arange(256).reshape(16, 16) == 255), "in 1 of 256"),
    ],
    ids=["zeros", "one term short", "too few bits", "one NaN", "one element"],
)
def test_a_wrong_result_is_seen(monkeypatch, folder, flags, change, message):
    spoil(monkeypatch, change)
    assert message in gemm(f"--arch gfx950 -M 16 -N 16 {flags} validate --yaml r.yaml", code=2).output
    assert yaml.safe_load((folder / "r.yaml").read_text())["benchmark"]["correct"] is False


def test_a_sampled_workgroup_that_writes_nothing_is_wrong(monkeypatch):
    monkeypatch.setattr(validation, "_EMULATED_PRODUCTS", 1)
    monkeypatch.setattr(command, "run_on", lambda device, *_: device.sample(100))
    assert "written nothing" in gemm("--arch gfx950 -M 640 -N 640 -K 16 --mac_k 16 validate", code=2).output


@pytest.mark.skipif(has_gpu(), reason="has a GPU")
@pytest.mark.parametrize("line", [SMALL, f"{SMALL} benchmark", f"{SMALL} validate benchmark", "--arch sm_90a validate"])
def test_what_needs_a_gpu_says_so(line):
    assert "needs a GPU" in gemm(line, code=1).stderr


@pytest.mark.parametrize("has_bindings", [True, False])
def test_the_emulator_stands_in_for_a_gpu_that_cannot_be_used(monkeypatch, has_bindings):
    class Volta(Gpu):
        framework = "PyTorch"

        @property
        def driver(self):
            if not has_bindings:
                raise Error("running on an NVIDIA GPU needs cuda-bindings")
            return SimpleNamespace(properties=lambda ordinal: Properties("Tesla V100", "sm_70a", 80))

    monkeypatch.setattr(validation, "local_gpu", lambda ordinal: Volta(ordinal, is_amd=False))
    for flags, target in (("", "gfx950"), ("--arch gfx942", "gfx942")):
        result = gemm(f"-M 64 -N 32 -K 64 {flags} generate validate")
        assert f"target     {target}" in result.stdout and "emulator\nverdict    correct in all" in result.stdout
        (note,) = result.stderr.splitlines()
        assert "the emulator stands in" in note and ("V100" if has_bindings else "cuda-bindings") in note
    assert "benchmark needs a GPU (gfx950)" in gemm(f"{SMALL} benchmark", code=3).stderr


@pytest.mark.parametrize(
    "line", [pytest.param(x, marks=GPU_MARKS) for x in ("generate benchmark", "benchmark --load k.s")]
)
def test_benchmark(folder, line):
    gemm("-M 1024 -N 1024 -K 1024 --hgemm generate --asm k.s")
    assert "TFLOPS" in gemm(f"-M 1024 -N 1024 -K 1024 --hgemm {line} --num_outer 3 --yaml r.yaml").output
    result = yaml.safe_load((folder / "r.yaml").read_text())["benchmark"]
    assert (len(result["kernelExecute"]), result["checked"], result["correct"]) == (3, True, True)
    assert 1000 < min(result["kernelExecute"]) < 10**6
