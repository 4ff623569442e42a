import numpy as np
import pytest
from experts.support import assert_layer, layer
from machines import BF16, F16, F32, GPU_MARKS, assert_same, capturing, in_turns, on_both_vendors, run, to_numpy

import tileroller as tr

# Tokens, experts and how many each token takes
SIZES = {
    "a few": (9, 5, 2),
    "one token": (1, 40, 3),
    "no tokens": (0, 3, 2),
    "one expert": (7, 1, 1),
    "512 experts": (3, 512, 2),
    "many for each token": (3, 6, 11),
    "sorted in chunks": (690, 3, 3),
}


@in_turns(SIZES, each=1)
def test_sizes(case, target):
    arrays = layer(*SIZES[case], hidden=16)
    assert_layer(run(tr.moe, target, *arrays), *arrays)


@in_turns([F16, F32], each=1)
def test_types(case, target):
    arrays = layer(5, 4, 2, dtype=case)
    assert_layer(run(tr.moe, target, *arrays), *arrays)


@on_both_vendors
def test_experts_of_other_devices_add_nothing(target):
    _, gate_up, _, experts, weights = arrays = layer(9, 4, 2)
    experts[:] = 2
    experts[1:4] = [[-1, 2], [4, 2**40], [2, -(2**40) + 2]]
    weights[1, 0] = gate_up[[0, 1, 3]] = np.nan
    assert_layer(run(tr.moe, target, *arrays), *arrays)


@on_both_vendors
def test_interleaved_gates_with_biases_and_matrices_stored_transposed(target):
    def activation(xp):
        return lambda h: xp.minimum(h[..., ::2], 0.5) * (h[..., 1::2] + 1)

    x, gate_up, down, *routing = layer(9, 3, 2)
    arrays, biases = (
        (x, gate_up.mT.copy().mT, down, *routing),
        {"gate_up_bias": gate_up[..., 0], "down_bias": down[..., 0]},
    )
    result = run(tr.moe, target, *arrays, activation=activation(tr), **biases)
    assert_layer(result, *arrays, activation=activation(np), **biases)


@pytest.mark.parametrize("tokens", [1, 64])
def test_no_copy_of_interleaved_matrices(tokens):
    shapes = (tokens, 1024), (8, 1024, 2048), (8, 1024, 1024), (tokens, 2)

    @tr.kernel
    def layer(x, gate_up, down, weights, experts):
        return tr.moe(x, gate_up.T, down.T, experts, weights, activation=lambda h: h[:, ::2] * h[:, 1::2])

    arrays = *(tr.Tensor(shape, tr.bf16) for shape in shapes), tr.Tensor((tokens, 2), tr.i32)
    report = layer.compile(*arrays, target="sm_90a").report
    assert "to align" not in str(report) and report.temporary_bytes < 2**21


@in_turns(["mxfp4", "int4", "nvfp4", "e4m3"], each=1)
def test_quantized_experts(case, target):
    x, *matrices, experts, weights = layer(5, 3, 2, hidden=128, inner=64)
    block = {"int4": 32, "e4m3": (128, 128)}.get(case)
    arrays = x, *(tr.quantize(w, case, block=block) for w in matrices), experts, weights
    assert_layer(run(tr.moe, target, *arrays), *arrays)


@on_both_vendors
def test_a_tokens_bits_do_not_depend_on_the_others(target):
    x, gate_up, down, experts, weights = layer(40, 3, 2, hidden=264)

    def some(rows):
        arrays = x[rows], gate_up, down, experts[rows], weights[rows]
        return run(tr.moe, target, *arrays, schedule=tr.Schedule(batch_invariant=True))

    assert_same(some(slice(17, 18)), some(slice(None))[17:18])


@pytest.mark.parametrize(
    ("place", "shape", "message"),
    [
        (1, (4, 30, 32), "twice as many rows"),
        (2, (3, 32, 16), "down is"),
        (4, (5, 3), "weights is"),
        (3, (5,), "experts is"),
    ],
)
def test_shapes_that_do_not_fit(place, shape, message):
    arrays = layer(5, 4, 2)
    arrays[place] = np.zeros(shape, arrays[place].dtype)
    with pytest.raises(tr.Error, match=message):
        tr.moe(*arrays, target="gfx950")


@pytest.mark.parametrize("tokens", [pytest.param(x, marks=GPU_MARKS) for x in (1, 50, 1500)])
def test_a_graph_is_replayed_with_other_routings(tokens):
    import torch

    from tileroller.runtime.pytorch import upload

    arrays = layer(tokens, 16, 4, hidden=256, inner=192, dtype=BF16)
    tensors = list(map(upload, arrays))
    tr.moe(*tensors)
    with capturing(graph := torch.cuda.CUDAGraph()):
        result = tr.moe(*tensors)
    for experts in (arrays[3] // 5, np.full_like(arrays[3], 15), arrays[3] - 8, arrays[3]):
        tensors[3].copy_(torch.tensor(experts))
        graph.replay()
        first = result.clone()
        graph.replay()
        assert torch.equal(first, result)
        assert_layer(to_numpy(result), *arrays[:3], experts, arrays[4])
