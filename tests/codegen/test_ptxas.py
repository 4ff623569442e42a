"""Which ptxas is taken, and what is made of its remarks. Each stand-in leaves its release as the cubin."""

import pickle
import sys

import pytest

import tileroller as tr
from tileroller.api import building
from tileroller.api.kernel import signature_of
from tileroller.api.workers.jobs import CompileJob, perform
from tileroller.codegen.ptx import ptxas
from tileroller.runtime.cache import SOURCE_DIGEST

X = tr.Tensor((64,), tr.f32)
WHEEL_13, WHEEL_12 = "packages/nvidia/cu13/bin", "packages/nvidia/cuda_nvcc/bin"
STAND_IN = """#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release {release}, V{release}.1" && exit
printf {release}
echo "ptxas info    : {remark}\nUsed 32 registers, 0 bytes spill stores" >&2
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """On a machine with no other ptxas. `packages` is as `pip install --target` leaves it."""

    def install(folder, release, remark=""):
        (path := tmp_path / folder / "ptxas").parent.mkdir(parents=True)
        path.write_text(STAND_IN.format(release=release, remark=remark))
        path.chmod(0o755)
        return path

    monkeypatch.setattr(sys, "path", [str(tmp_path / "packages")])
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second")
    monkeypatch.delenv("TILEROLLER_PTXAS", raising=False)
    building._code.cache_clear()
    yield install
    building._code.cache_clear()


def cubin():
    return tr.kernel(lambda x: -x).compile(X, target="sm_90a").binary.decode()


@pytest.mark.parametrize(
    ("driver", "installed", "taken"),
    [
        (13, {WHEEL_13: "13.1", WHEEL_12: "12.9", "first": "13.0"}, "13.1"),
        (None, {WHEEL_13: "13.1", WHEEL_12: "12.9"}, "13.1"),
        (12, {WHEEL_13: "13.1", WHEEL_12: "12.9", "first": "13.0"}, "12.9"),
        (13, {WHEEL_12: "12.9", "first": "13.0"}, "13.0"),
        (12, {"first": "13.0", "second": "12.6"}, "12.6"),
        (13, {WHEEL_12: "12.9", "first": "11.8"}, "12.9"),
    ],
)
def test_the_driver_can_load_the_cubin(install, monkeypatch, driver, installed, taken):
    monkeypatch.setattr(ptxas, "local_driver", lambda: driver)
    for folder, release in installed.items():
        install(folder, release)
    assert cubin() == taken


def test_a_ptxas_that_is_too_new_is_named(install, monkeypatch):
    monkeypatch.setattr(ptxas, "local_driver", lambda: 12)
    install("first", "13.0")
    with pytest.raises(tr.Error, match="first/ptxas is of CUDA 13, which is too new"):
        cubin()


def test_a_ptxas_can_be_named(install, monkeypatch):
    install(WHEEL_13, "13.1")
    monkeypatch.setenv("TILEROLLER_PTXAS", "/nowhere/ptxas")
    with pytest.raises(tr.Error, match="/nowhere/ptxas, which is no program"):
        cubin()
    monkeypatch.setenv("TILEROLLER_PTXAS", str(install("elsewhere", "12.8")))
    assert cubin() == "12.8"


def test_a_worker_assembles_for_the_callers_driver(install):
    install(WHEEL_13, "13.1")
    install(WHEEL_12, "12.9")
    signature = signature_of(tr.kernel(lambda x: -x), (X,), {})
    job = CompileJob(
        signature.launches().main.problem, signature.launches().main.sizes, "sm_90a", tr.Schedule(), cuda_driver=12
    )
    ((_, binary),) = perform(SOURCE_DIGEST, pickle.dumps(((), job)))["codes"]
    assert binary == b"12.9"


@pytest.mark.parametrize("code", ["(C7504) ", "(C7510) ", "(C7520) ", ""])
def test_every_loss_of_performance_is_a_failure(install, monkeypatch, code):
    monkeypatch.setenv("TILEROLLER_PTXAS", str(install("first", "13.0", f"{code}Potential Performance Loss: why")))
    with pytest.raises(tr.Error, match="Potential Performance Loss: why"):
        cubin()
