"""CuPy's and JAX's arrays."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from machines import BF16, F16, F32, GPU_MARKS, assert_same, exact, integers

import tileroller as tr

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests use the GPU too
rng = np.random.default_rng(6)


class CuPy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")
        self.type, self.put, self.get = self.module.ndarray, self.module.asarray, self.module.asnumpy


class Jax:
    def __init__(self):
        self.module = pytest.importorskip("jax")
        self.type, self.put, self.get = self.module.Array, self.module.device_put, np.asarray


@pytest.fixture(params=[pytest.param(kind, marks=GPU_MARKS) for kind in (CuPy, Jax)])
def framework(request):
    return request.param()


@pytest.mark.parametrize("dtype", [F32, F16, BF16, tr.e4m3.numpy, tr.e5m2.numpy, np.int8])
def test_results_are_of_the_callers_kind(framework, dtype):
    if isinstance(framework, CuPy) and dtype in (tr.e4m3.numpy, tr.e5m2.numpy):
        with pytest.raises(tr.Error, match="CuPy has no arrays of e"):
            tr.kernel(lambda x: x.astype(dtype))(framework.put(np.ones(4, F32)))
        return
    a, b = integers(rng, (70, 96), dtype, largest=2), integers(rng, (96, 48), dtype, largest=2)
    wide, narrow = tr.kernel(lambda a, b: ((a @ b).astype(tr.f32), (a @ b / 64).astype(dtype)))(
        framework.put(a), framework.put(b)
    )
    assert isinstance(wide, framework.type)
    assert narrow.dtype == dtype
    assert_same(framework.get(wide), exact(a) @ exact(b))
    assert_same(framework.get(narrow), exact(a) @ exact(b) / 64)


@pytest.mark.parametrize(
    ("format", "options"),
    [("int4", {"block": 32, "zero_points": True}), ("int8", {}), ("nvfp4", {}), ("e4m3", {"block": (16, 32)})],
)
def test_every_format(framework, format, options):
    w = rng.normal(size=(40, 64)).astype(F32)
    q, wanted = (tr.quantize(each, format, **options).relayout("sm_90a") for each in (framework.put(w), w))
    assert all(isinstance(array, framework.type) for array in q.arrays().values())
    np.testing.assert_equal(q.with_arrays(framework.get).arrays(), wanted.arrays())
    assert_same(framework.get(q.dequantize()), wanted.dequantize())
    assert_same(framework.get(tr.matmul(q, framework.put(np.eye(64, dtype=F32)))), wanted.dequantize())


def test_results_do_not_share_memory(framework):
    double = tr.kernel(lambda x: 2 * x)
    for shape in ((), (0, 4), (5,)):
        results = [double(framework.put(np.full(shape, value, F32))) for value in range(3)]
        for value, result in enumerate(results):
            assert_same(framework.get(result), np.full(shape, 2 * value))


def test_stream_k(framework):
    a = integers(rng, (128, 8192), F16)
    x, y = framework.put(a), framework.put(a.T.copy())
    results = [tr.matmul(x, y, out_dtype=tr.f32, schedule=tr.Schedule(stream_k="standard")) for _ in range(20)]
    for result in results:
        assert_same(framework.get(result), exact(a) @ exact(a).T)


@pytest.mark.parametrize("format", ["mxfp4", "mxfp6_e2m3", "mxfp8_e4m3"])
def test_quantizing(framework, format):
    w, x = integers(rng, (40, 128), BF16), integers(rng, (16, 128), BF16)
    q, wanted = tr.quantize(framework.put(w), format), tr.quantize(w, format)
    for target in ("gfx942", "gfx950", "sm_90a"):
        moved = q.relayout(target)
        assert isinstance(moved.data, framework.type)
        assert_same(framework.get(moved.data), wanted.relayout(target).data)
        assert_same(framework.get(moved.scales), wanted.relayout(target).scales)
        assert_same(framework.get(moved.dequantize()), wanted.dequantize())
    assert_same(framework.get(tr.matmul(framework.put(x), q.relayout().T)), exact(x) @ exact(w).T)


def test_arrays_of_two_kinds_are_refused(framework):
    import torch

    a = np.ones((8, 8), F32)
    tr.matmul(framework.put(a), framework.put(a))
    for other in (a, torch.ones(8, 8, device="cuda")):
        with pytest.raises(tr.Error, match="different places"):
            tr.matmul(framework.put(a), other)


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    def test_cupy_uses_the_current_stream(self):
        import torch

        cupy = CuPy().module
        a, ones = cupy.zeros((256, 256), F16), cupy.ones((256, 256), F16)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            tr.matmul(a, a.T)
            cupy.cuda.Device().synchronize()
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(500_000_000)
            a.data.copy_from_device_async(ones.data, a.nbytes, stream)
            d = tr.matmul(a, a.T)
            assert not stream.done, "the call waited for the GPU"
            assert_same(d.get(), np.full((256, 256), 256))

    def test_cupy_views_and_graphs(self):
        cupy, a = CuPy().module, integers(rng, (128, 4096), F16)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x, whole = cupy.asarray(a), cupy.zeros((128, 256), F32)
            stream.begin_capture()
            tr.matmul(x[::-1], x.T, out=whole[:, 128:], schedule=tr.Schedule(stream_k="standard"))
            graph = stream.end_capture()
            graph.launch()
            assert_same(whole.get(), np.hstack([np.zeros((128, 128)), exact(a)[::-1] @ exact(a).T]))

    def test_jax_work_is_ordered_before_and_after(self):
        jax = Jax().module
        slow = jax.jit(lambda x: jax.lax.fori_loop(0, 1000, lambda _, x: x + 1, x))
        for start in range(5):
            x = slow(jax.numpy.full((2048, 2048), start, F32))
            with jax.transfer_guard_device_to_host("disallow"):
                d = tr.matmul(x, jax.numpy.ones((2048, 2048), F32)) + 1
            assert_same(np.asarray(d), np.full((2048, 2048), 2048 * (start + 1000) + 1))

    def test_a_column_major_jax_array(self):
        jax, a = Jax().module, integers(rng, (32, 48), F32)
        from jax.experimental.layout import Format, Layout

        plain = jax.device_put(a)
        double = tr.kernel(lambda x: 2 * x)
        for x in (plain, jax.device_put(plain, Format(Layout((1, 0)), plain.sharding))):
            assert_same(np.asarray(double(x)), 2 * a)

    def test_what_jax_cannot_do_is_refused(self):
        jax = Jax().module
        a = jax.numpy.ones((8, 8), F32)
        with pytest.raises(tr.Error, match="never change"):
            tr.matmul(a, a, out=tr.matmul(a, a))
        with pytest.raises(tr.Error, match="jax_enable_x64"):
            tr.matmul(a, a, out_dtype=tr.f64)


def test_jax_arrays_that_no_kernel_can_reach():
    jax = Jax().module
    a = jax.device_put(np.ones((8, 8), F32), jax.devices("cpu")[0])
    with pytest.raises(tr.Error, match="move it to a GPU"):
        tr.matmul(a, a)
    with pytest.raises(tr.Error, match=r"under jax\.jit"):
        jax.jit(tr.matmul)(a, a)


def test_too_old_a_jax_is_named(monkeypatch):
    old = SimpleNamespace(__version__="0.6.2", __version_info__=(0, 6, 2))
    monkeypatch.setitem(sys.modules, "jax", old)
    monkeypatch.delitem(sys.modules, "tileroller.runtime.jax", raising=False)
    a = type("ArrayImpl", (), {"__module__": "jaxlib.xla_extension"})()
    with pytest.raises(tr.Error, match=r"JAX 0\.6\.2 is too old; install 0\.7"):
        tr.matmul(a, a)


def test_no_framework_is_imported_until_its_arrays_come():
    program = """import sys, numpy, tileroller
tileroller.matmul(numpy.ones((4, 4), "f"), numpy.ones((4, 4), "f"))
print(sorted({"torch", "cupy", "jax", "rocm", "cuda.bindings"} & set(sys.modules)))"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", program], text=True, env=environment) == "[]\n"
