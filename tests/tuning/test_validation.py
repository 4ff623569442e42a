"""Right kernels pass the tuner's check, and the least that can be wrong fails it."""

import numpy as np
import pytest
from formulas import FORMULAS, REFERENCE
from machines import GPU_MARKS
from tuning.support import EmulatedBench

import tileroller as tr
from tileroller.api.building import Options, build
from tileroller.api.tuner import TuningRequest, bench_for
from tileroller.api.tuner.trials import Trials
from tileroller.cli.stand_ins import stand_in

T = tr.Tensor
X, W, BIAS, Y = T((24, 64), "bf16"), T((32, 64), "bf16"), T((32,), "bf16"), T((24, 32), "bf16")
FP8 = T((32, 4096), "e4m3")
CASES = {
    "layer": (lambda x, w, b, y, seed: tr.dropout(tr.gelu(x @ w.T + b), 0.1, seed) + y, X, W, BIAS, Y, 7),
    "tanh": (lambda x, w, b: tr.tanh(x @ w.T * 0.37 + b).astype(tr.f32), X, W, BIAS),
    "log and NaN": (lambda x, w, b: (tr.log(tr.exp(x @ w.T) + b) / tr.sqrt(b + 1.5)).astype(tr.f32), X, W, BIAS),
    "two products": (lambda x, w, v: (tr.silu(x @ w.T) * (x @ v.T)).astype(tr.f32), X, W, W),
    "two results": (lambda x, w: ((tr.gelu(x @ w.T) * 16).astype(tr.i8), (x @ w.T > 0).T), X, W),
    "stochastic": (lambda x, w, seed: tr.stochastic_round(tr.gelu(x @ w.T), tr.e4m3, seed), X, W, T((1,), "i64")),
    "generator": (lambda x, w, seed: tr.stochastic_round(x @ w.T, tr.bf16, tr.Generator(seed)), X, W, 3),
    "mxfp4": (lambda x, q: x @ q.T, T((24, 64), "f16"), stand_in("mxfp4", (32, 64), layout="lane_words.1")),
    "mxfp6": (lambda p, q: p @ q, stand_in("mxfp6_e2m3", (24, 128)), stand_in("mxfp8_e4m3", (128, 32), -2)),
    "int4": (lambda x, q: x @ q.T, X, stand_in("int4", (32, 64), block=32, scales="f16", zeros=True, order=True)),
    "nvfp4": (lambda x, q: x @ q.T, X, stand_in("nvfp4", (2, 32, 64))),
    "fp8 in blocks": (lambda p, q: p @ q.T, *(stand_in("e4m3", (32, 256), block=x) for x in (128, (16, 128)))),
    "int8 by rows": (lambda p, q: p @ q.T, *[stand_in("int8", (32, 64), block=-1)] * 2),
    "reordered values": (lambda q: q * 2, stand_in("int8", (8, 64), block=32, zeros=True, order=True)),
    "zero points": (lambda x: tr.quantize(x, "int8", block=32, zero_points=True), X),
    "fp8": (lambda a, b, scale: (a @ b.T * scale).astype(tr.e5m2), FP8, FP8, T((1,), "f32")),
    "i8": (lambda a, b: a @ b, T((24, 64), "i8"), T((64, 32), "i8")),
    "converted": (lambda a, b: a.astype(tr.e4m3) @ b.astype(tr.bf16), T((24, 64), "f32"), T((64, 32), "i8")),
    "batches": (lambda a, b, seed: tr.dropout(a @ b, 0.5, seed), T((2, 1, 9, 16), "f16"), T((3, 16, 8), "f16"), 1),
    "quantized result": (lambda x, g: tr.quantize(tr.gelu(x * g), "mxfp4"), X, T((64,), "f32")),
    "logarithms": (lambda x: tr.log(x).sum(-1), T((24, 64), "f32")),
    "computed indices": (lambda x, pages, at: x[3 * pages[at] + 1].T, X, T((9,), "i64"), T((40,), "u8")),
    "strides": (lambda a, b: a + b, np.zeros((9, 11), "f4")[::-1, 1::2], np.broadcast_to(np.zeros(5, "f2"), (9, 5))),
}


each_place = pytest.mark.parametrize("place", ["emulator", pytest.param("gpu", marks=GPU_MARKS)])


def all_trials(function, arguments, bench=None, out=None, schedule=None):
    """With the launch that each is for."""
    request, given = TuningRequest.of(function, arguments, {}, out), schedule or tr.Schedule()
    for launch in request.example.signature.launches(given).each:
        yield launch, Trials(request, given, launch, bench or EmulatedBench())


def passed_bounds(kernel, arguments, place):
    bench = EmulatedBench() if place == "emulator" else bench_for(None)
    for launch, trials in all_trials(kernel, arguments, bench):
        built = build(launch.problem, launch.sizes, bench.device.default_target, Options())
        assert trials.fault(trials.runs(built)) is None
        yield from trials.validation.bounds


@each_place
@pytest.mark.parametrize("case", CASES)
def test_a_right_kernel_passes_narrow_bounds(case, place):
    function, *arguments = CASES[case]
    for low, high, lost in passed_bounds(tr.kernel(function), arguments, place):
        assert not lost.any() and np.nanmean(high - low) < 0.01 * np.nanstd(low)


ON_THE_EMULATOR = (
    "layer norm with its statistics",
    "cross-entropy",
    "sum of long columns",
    "places of extremes",
    "RMSNorm, then a product",
    "a narrow middle",
    "q, k and v",
    "gathered columns",
    "adding at repeated rows",
    "router",
    "running sum of a softmax",
    "convolution",
    "attention over few keys",
)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        *((name, "emulator") for name in ON_THE_EMULATOR),
        *(pytest.param(name, "gpu", marks=GPU_MARKS) for name in FORMULAS),
    ],
)
def test_each_launch_of_a_formula_passes_narrow_bounds(name, place):
    width = 0.02 if "attention" in name else 0.002  # its weights may round either way, and its terms cancel
    for low, high, lost in passed_bounds(FORMULAS[name].kernel(), FORMULAS[name].arrays(), place):
        assert np.mean(lost) < 0.05 and np.nanmean(high - low) <= width * np.nanmean(abs(low))


def validation_of(function, *arguments, **options):
    *_, (_, trials) = all_trials(function, arguments, **options)
    validation = trials.validation
    return validation, *(
        buffer.read().astype(np.float64) for name, buffer in validation.buffers.items() if name[0] == "$"
    )


def validation_and_answer(depth, out=None):
    return validation_of(tr.matmul, T((8, depth), "bf16"), T((depth, 16), "bf16"), out=out)


def fault_of(validation, values):
    validation.buffers["out0"].write(values)
    return validation.fault([validation.buffers["out0"].data.copy()])


@pytest.mark.parametrize("depth", [64, 65536])
def test_one_missing_term_fails_and_another_order_passes(depth):
    validation, a, b = validation_and_answer(depth)
    assert fault_of(validation, a[:, 1:] @ b[1:]).startswith("wrong in")
    assert fault_of(validation, np.zeros((8, 16))).startswith("wrong in")
    assert fault_of(validation, np.cumsum(a[:, ::-1, None] * b[::-1], 1, np.float32)[:, -1]) is None
    assert fault_of(validation, np.where(np.arange(128).reshape(8, 16) == 127, np.nan, a @ b)).startswith(
        "wrong in 1 of 128"
    )


@pytest.mark.parametrize(
    ("function", "length", "missing"),
    [
        (lambda xp, x: x.sum(-1), 2**16, 1),
        (lambda xp, x: x.max(-1), 512, 64),
        (lambda xp, x: x.argmin(-1), 512, 64),
        (lambda xp, x: x.var(-1), 4096, 1),
        (lambda xp, x: xp.logsumexp(x, axis=-1), 4096, 1),
    ],
)
def test_a_reduction_that_misses_the_end_of_its_rows_fails(function, length, missing):
    validation, x = validation_of(
        tr.kernel(lambda x: function(tr, x)), T((64, length), "f32"), schedule=tr.Schedule(launches=1)
    )
    assert fault_of(validation, function(REFERENCE, x)) is None
    assert fault_of(validation, function(REFERENCE, x[:, :-missing])).startswith("wrong in")


def test_an_update_must_write_its_own_rows_and_no_other():
    update = tr.kernel(lambda cache, rows, new: cache.at[rows].set(new))
    *_, (_, trials) = all_trials(update, (T((40, 8), "f32"), T((30,), "i32"), T((30, 8), "f32")))
    rows, new = (trials.validation.buffers[name].read() for name in ("$rows", "$new"))
    wanted = np.full((40, 8), np.nan)
    wanted[rows] = new
    assert len(set(rows)) == 30 and fault_of(trials.validation, wanted) is None
    assert fault_of(trials.validation, np.nan_to_num(wanted)).startswith("wrong in 80 of")
    assert fault_of(trials.validation, np.roll(wanted, 1, 0)).startswith("wrong in")


def test_indices_that_are_never_inside_are_refused():
    with pytest.raises(tr.Error, match="on the tuner's inputs an index is outside its axis"):
        validation_of(tr.kernel(lambda x, rows: x[rows - 1000]), X, T((5,), "i32"))


@pytest.mark.parametrize("element", [-1, 16, 7 * 24 + 16])
def test_a_write_beside_the_result_fails(element):
    validation, a, b = validation_and_answer(64, T((8, 16), "f32", (24, 1)))
    assert fault_of(validation, a @ b) is None
    validation.buffers["out0"].data[validation.buffers["out0"].offset + 4 * element] = 0
    assert fault_of(validation, a @ b) == "wrote outside out0"


def test_results_that_depend_on_the_schedule_are_refused():
    noisy = tr.kernel(lambda x, seed: x + (tr.Generator(seed).next() & 5))
    with pytest.raises(tr.Error, match="Generator's numbers, which change with the schedule"):
        validation_of(noisy, X, 3)
