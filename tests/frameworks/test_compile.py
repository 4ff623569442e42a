"""Kernels inside `torch.compile`."""

import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from formulas import FORMULAS

import tileroller as tr

torch = pytest.importorskip("torch")


@tr.kernel
def layer(x, w, bias, scale=None):
    y = tr.relu(x @ w.T + bias)
    return y if scale is None else y * scale


@tr.kernel
def both(x, count):
    return x + count, (2 * x).astype(tr.f16).T


def test_kernels_among_other_operators(compiled, tensor):
    x, w, bias = tensor(8, 32), tensor(16, 32), tensor(16)
    run = compiled(lambda x, w, bias: tr.matmul(layer(x + 1, w, bias, scale=0.5), w, x, beta=2) - 1)
    assert torch.equal(run(x, w, bias), ((x + 1) @ w.T + bias).relu() / 2 @ w + 2 * x - 1)


def test_one_graph_serves_all_sizes_and_integers(compiled, tensor):
    run = compiled(lambda x, w, count: [2 * y for y in both(tr.matmul(x, w.T), count)], dynamic=True)
    for rows, columns, count in (8, 16, 3), (12, 24, 5), (20, 20, 7):
        x, w = tensor(rows, 32), tensor(columns, 32)
        with torch.compiler.set_stance("default" if count == 3 else "fail_on_recompile"):
            added, doubled = run(x, w, count)
        assert torch.equal(added, 2 * (x @ w.T + count))
        assert torch.equal(doubled, 4 * (w @ x.T).half())


def test_sizes_that_depend_on_data(compiled, tensor):
    x, w = tensor(8, 32), tensor(16, 32)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        got = compiled(lambda x, w: tr.matmul(x[x[:, 0] > 0], w.T))(x, w)
    assert torch.equal(got, x[x[:, 0] > 0] @ w.T)


def test_out_is_written(compiled, tensor):
    x, w, whole = tensor(8, 32), tensor(16, 32), tensor(16, 16)
    wanted = torch.cat([x @ w.T, whole[8:]])

    def run(x, w, whole):
        return tr.matmul(x, w.T, out=whole[:8], out_dtype=torch.float32) + whole[8:]

    assert torch.equal(compiled(run)(x, w, whole), wanted[:8] + wanted[8:])
    assert torch.equal(whole, wanted)


def test_options_and_compiled_kernels(compiled, tensor):
    x, w, bias = tensor(8, 32), tensor(16, 32), tensor(16)
    ready, seen = layer.compile(x, w, bias), []
    passes = {"remap_output_tiles": lambda graph: seen.append(graph)}

    def run(x, w, bias):
        return ready(x, w, bias) + layer(x, w, bias, schedule=tr.Schedule(tile_order=("n", 2)), passes=passes)

    assert torch.equal(compiled(run)(x, w, bias), 2 * (x @ w.T + bias).relu())
    assert seen
    with pytest.raises(tr.Error, match="no instruction"):
        compiled(lambda x, w: tr.matmul(x, w.T, schedule=tr.Schedule(instruction=(3, 3, 3))))(x, w)


def test_another_kernel_is_not_taken_for_the_first(compiled, tensor):
    x, run = tensor(8, 16), compiled(lambda kernel, x: kernel(x))
    assert torch.equal(run(tr.kernel(lambda x: x + 1), x), x + 1)
    assert torch.equal(run(tr.kernel(lambda x: x + 2), x), x + 2)


def test_seeds_of_64_bits(compiled, tensor):
    x, drop = tensor(8, 16), tr.kernel(lambda x, seed: tr.dropout(x, 0.5, seed))
    run = compiled(lambda x, seed: drop(x, seed))
    for seed in (1, 2, 2**64 - 1):
        assert torch.equal(run(x, seed), drop(x, seed))


def test_quantized_arguments(compiled, tensor):
    x, w = tensor(8, 32, dtype=torch.bfloat16), tensor(16, 32, dtype=torch.bfloat16)
    q = tr.quantize(w, "mxfp4").relayout()
    product, dense = compiled(lambda x, q: (tr.matmul(x, q.T, out_dtype=tr.f32), q.dequantize()))(x, q)
    assert torch.equal(product, x.float() @ w.float().T)
    assert torch.equal(dense, w.float())


def test_what_no_graph_can_hold_runs_beside_it(compiled, tensor):
    x, w = tensor(8, 32), tensor(16, 32)
    run = compiled(lambda x, w: tr.matmul(x, w.T, alpha=Fraction(1, 2)) + 1, fullgraph=False)
    assert torch.equal(run(x, w), x @ w.T / 2 + 1)
    run = compiled(lambda x: tr.quantize(x + x, "mxfp4").dequantize() + 1, fullgraph=False)
    assert torch.equal(run(x), 2 * x + 1)
    run = compiled(lambda x: tr.quantize(x + x, "mxfp4").relayout("sm_90a").dequantize() + 1, fullgraph=False)
    assert torch.equal(run(x), 2 * x + 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, learned: tr.matmul(learned, x, out=x), "no gradient with out="),
        (lambda x, learned: tr.matmul(x, x, beta=2), "no c for it to scale"),
        (lambda x, learned: tr.matmul(x, x, out=x + 1, out_dtype=tr.f16), "out_dtype is f16"),
        (lambda x, learned: both(x, [1]), "a list cannot be"),
        (lambda x, learned: both(x, 2**64), "does not fit 64 bits"),
    ],
)
def test_wrong_calls_are_refused_as_they_are_outside(compiled, tensor, call, message):
    arguments = tensor(8, 8), tensor(8, 8, grad=True)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="to see which"):
        compiled(call)(*arguments)
    with pytest.raises(tr.Error, match=message):
        compiled(call, fullgraph=False)(*arguments)


def test_wrong_shapes_are_named_while_tracing(compiled, tensor):
    with pytest.raises(RuntimeError, match="cannot multiply shapes"):
        compiled(lambda x: tr.matmul(x, x))(tensor(8, 32))


def test_the_first_use_of_pytorch_may_be_in_a_graph():
    program = """import torch, tileroller
def backend(graph, inputs): print("tileroller.kernel" in graph.code); return lambda *inputs: [None]
torch.compile(lambda x: tileroller.matmul(x, x), fullgraph=True, backend=backend)(torch.ones(8, 8))"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", program], text=True, env=environment) == "True\n"


TARGET = {"cpu": "gfx942", "cuda": None}


@pytest.mark.parametrize(
    "name",
    [
        "rows and columns centred",
        "a wide middle",
        "sum of long columns",
        "appending to a cache",
        "results with nothing in common",
        "layer norm with its statistics",
        "places of extremes",
        "sum of all",
        "convolution",
    ],
)
def test_formulas_with_several_launches_and_shapes(compiled, device, name):
    formula, target = FORMULAS[name]._replace(dtype=np.float32), TARGET[device]
    kernel, arrays = formula.kernel(), formula.arrays()
    tensors = [torch.tensor(array, device=device) for array in arrays]

    def run(*tensors):
        results = kernel(*tensors, target=target)
        return tuple([x.clone() for x in results]) if isinstance(results, tuple) else results.clone()

    got = compiled(run, dynamic=True)(*tensors)
    formula.check(tuple(x.cpu().numpy() for x in got) if isinstance(got, tuple) else got.cpu().numpy(), arrays)


def test_one_graph_serves_shapes_that_are_worked_out(compiled, tensor):
    @tr.kernel
    def reshaping(x, y):
        return tr.concat([x, y])[1::2], x.reshape(-1, 2).sum(-1), y.max(0)

    run = compiled(lambda x, y: [part.new_ones(part.shape) + part for part in reshaping(x, y)], dynamic=True)
    for rows, more, columns in (5, 7, 12), (8, 3, 6), (9, 4, 10):
        x, y = tensor(rows, columns), tensor(more, columns)
        with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
            got = run(x, y)
        for own, wanted in zip(got, (torch.cat([x, y])[1::2], x.reshape(-1, 2).sum(-1), y.amax(0)), strict=True):
            assert torch.equal(own, 1 + wanted)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0) if x.shape[0] % 4 == 0 else x.sum(1),
        lambda x: 2 * x[: min(x.shape[0], 7)],
        lambda x: 2 * x[:, : int(x.shape[0] ** 0.5)],
        lambda x: 2 * x[:3] if x.shape[0] / 3 > 2.5 else 2 * x[:2],
    ],
)
def test_what_a_trace_assumes_of_sizes_guards_the_graph(compiled, tensor, function):
    kernel = tr.kernel(function)
    run = compiled(lambda x: (y := kernel(x), y.shape[0], y.shape[-1]), dynamic=True)
    for rows in 8, 6, 9, 12:
        got, *sizes = run(x := tensor(rows, 5))
        assert torch.equal(got, wanted := function(x)) and sizes == [wanted.shape[0], wanted.shape[-1]]


def test_an_update_in_place(compiled, tensor, device):
    append = tr.kernel(lambda cache, rows, new: cache.at[rows].set(new))
    cache, rows, new = tensor(10, 8), torch.tensor([7, 2], device=device), tensor(2, 8)
    wanted = cache.index_copy(0, rows, new)
    assert torch.equal(compiled(lambda cache: append(cache, rows, new, out=cache) + 1)(cache), wanted + 1)
    assert torch.equal(cache, wanted)


def test_a_quantized_result_is_put_together_beside_the_graph(compiled, tensor):
    x, packing = tensor(8, 64), tr.kernel(lambda x: (x.sum(-1), tr.quantize(2 * x, "mxfp4")))
    sums, q = compiled(lambda x: packing(x + x), fullgraph=False)(x)
    assert q.format == "mxfp4" and torch.equal(q.dequantize(), 4 * x) and torch.equal(sums, 2 * x.sum(-1))
