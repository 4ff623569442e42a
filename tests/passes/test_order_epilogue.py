import pytest

import tileroller as tr
from tileroller.graph import operations as ops
from tileroller.graph.control import Order
from tileroller.passes import pipeline

X, BIAS = tr.Tensor((1024, 1024), tr.bf16), tr.Tensor((1024,), tr.bf16)


def layer(x, w, bias, residual):
    return tr.gelu(x @ w.T + bias) + residual


def compiled(function, target="gfx950", **fields):
    # A pass of one's own keeps this out of the cache, which does not know that the pipeline was changed.
    options = {"target": target, "schedule": tr.Schedule(**fields), "passes": {"prune": lambda graph: None}}
    return tr.kernel(function).compile(X, X, BIAS, X, **options)


def test_ordering_lowers_peak_registers(monkeypatch):
    ordered = compiled(layer, tile=(128, 128, 32)).report.vector_registers
    monkeypatch.setattr(pipeline, "PASSES", [step for step in pipeline.PASSES if step.__name__ != "order_epilogue"])
    unordered = compiled(layer, tile=(128, 128, 32)).report.vector_registers
    print(f"peak vector registers: {ordered} with the pass, {unordered} without")
    assert ordered < 0.7 * unordered
    with pytest.raises(tr.Error, match="more than 256 vector registers"):
        compiled(layer, tile=(256, 256, 64))


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("stream_k", ["none", "two_tile"])
def test_the_largest_tile_fits_with_a_whole_epilogue(target, stream_k):
    report = compiled(layer, target, tile=(256, 256, 64), stream_k=stream_k).report
    assert (report.accumulator_registers, report.spilled_bytes) == (256, 0)


def test_blocks_are_ordered_for_any_number_of_stores_and_for_fix_ups():
    graph = compiled(lambda *x: (layer(*x), layer(*x) > 0, -layer(*x)), tile=(64, 64, 32), stream_k="standard").graph
    control, c = graph.control, graph.coordinates
    accesses = [
        tag
        for tag in control.descendants(graph.kernel, ops.StoreTile, ops.LoadTile)
        if any(c[storage].name.startswith(("out", "partials")) for storage in (*graph.reads(tag), *graph.writes(tag)))
    ]
    assert len({control.enclosing(tag, ops.Scope) for tag in accesses} - {None}) == 3 * 4
    assert all(control.compare(a, b) is Order.LEFT_FIRST for a, b in zip(accesses, accesses[1:], strict=False))  # noqa: RUF007
