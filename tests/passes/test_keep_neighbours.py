import pytest

import tileroller as tr
from tileroller.expr import evaluate
from tileroller.graph import operations as ops


def compiled(**fields):
    x = tr.Tensor((256, 256), tr.bf16)
    return tr.kernel(lambda a, b: a @ b).compile(x, x.T, target="sm_90a", schedule=tr.Schedule(**fields))


def holds_next(kernel, **sizes):
    graph = kernel.graph
    return bool(evaluate(graph.control.get(graph.kernel, ops.Kernel).holds_next, sizes))


@pytest.mark.parametrize("stream_k", ["none", "split"])
def test_one_kernel_decides_by_its_sizes(stream_k):
    k = compiled(tile=(64, 64, 128), stream_k=stream_k)
    assert holds_next(k, m=256, n=256, k0=65536)
    assert not holds_next(k, m=256, n=256, k0=2048)
    assert not holds_next(k, m=16, n=8192, k0=8192)
    (trigger,) = (line.split() for line in k.assembly.splitlines() if "launch_dependents" in line)
    assert trigger[0].startswith("@")


@pytest.mark.parametrize("fields", [{"tile": (64, 64, 128), "cluster": 2}, {"tile": (128, 256, 64)}])
def test_clusters_and_large_tiles_never_hold_it_back(fields):
    k = compiled(**fields)
    assert not holds_next(k, m=1024, n=1024, k0=65536)
    assert "  griddepcontrol.launch_dependents;" in k.assembly


@pytest.mark.parametrize(
    ("dtype", "path"), [(tr.bf16, "tma"), (tr.bf16, "direct"), (tr.bf16, "registers"), (tr.f64, "direct")]
)
def test_nothing_is_read_until_the_kernel_before_has_ended(dtype, path):
    a = tr.Tensor((64, 64), dtype)
    k = tr.kernel(lambda a, b: a @ b.T).compile(a, a, target="sm_90a", schedule=tr.Schedule(load_a=path))
    before, _ = k.assembly.split("griddepcontrol.wait")
    assert ".global" not in before
