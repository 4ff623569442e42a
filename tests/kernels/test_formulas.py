import numpy as np
import pytest
from formulas import FORMULAS, Indices, projected, rope_by_halves
from graphs import interpret_stages
from machines import on_hopper, on_targets, run

import tileroller as tr


@on_targets("gfx942", "gfx1201")
@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.sampled(share=2 / 3)
def test_agrees_with_numpy(name, target):
    formula = FORMULAS[name]
    arrays, kernel = formula.arrays(), formula.kernel()
    formula.check(run(kernel, target, *arrays), arrays)
    assert len(kernel.compile(*arrays, target=target).launches) == formula.launches


def wide(name, *arguments):
    return FORMULAS[name]._replace(arguments=arguments)


def wide_qkv(xp, x, w, cos, sin):
    y = (x @ w.T).reshape(x.shape[0], -1, 64)
    return rope_by_halves(xp, y[:, :3], cos, sin), rope_by_halves(xp, y[:, 3:5], cos, sin), y[:, 5:]


ROPE = (130, 80), (448, 80), (130, 32), (130, 32)
BESIDE_A_PRODUCT = {
    "norm": wide("RMSNorm, then a product", (130, 328), (328,), (264, 328)),
    "layer norm": wide("layer norm, then a product", (130, 200), (200,), (200, 264)),
    "gather": wide("gather, then a product", (50, 328), Indices((130,), 50), (264, 328)),
    "convolution": wide("convolution", (2, 9, 8, 24), (136, 3, 3, 24)),
    "RoPE": wide("a product, then RoPE by halves", *ROPE)._replace(function=projected(rope_by_halves)),
    "q, k and v": wide("q, k and v with RoPE", *ROPE)._replace(function=wide_qkv),
    "log-sum-exp": wide("a product, then log-sum-exp", (130, 72), (72, 520)),
}
SCHEDULES = [
    tr.Schedule(tile=(128, 256, 64), waves=(2, 1), workgroups=2),
    tr.Schedule(tile=(128, 128, 64), waves=(1, 2), cluster=2, workgroups=2),
    tr.Schedule(tile=(128, 128, 64), ping_pong=True, workgroups=1),
    tr.Schedule(tile=(64, 64, 128), waves=(1, 1, 2), workgroups=3),
    tr.Schedule(tile=(64, 128, 64), stream_k="standard", workgroups=5),
    tr.Schedule(tile=(64, 128, 64), load_a="registers", load_b="registers"),
]
REFUSED = {("norm", 4), ("layer norm", 2), ("log-sum-exp", 1), ("log-sum-exp", 2), ("log-sum-exp", 4)}


@on_hopper
@pytest.mark.parametrize("number", range(len(SCHEDULES)))
@pytest.mark.parametrize("name", BESIDE_A_PRODUCT)
@pytest.mark.sampled
def test_under_other_schedules(name, number, target):
    formula, schedule = BESIDE_A_PRODUCT[name], SCHEDULES[number]
    arrays = formula.arrays()
    if (name, number) in REFUSED:
        with pytest.raises(tr.Error, match="leave"):
            formula.kernel().compile(*arrays, target=target, schedule=schedule)
    else:
        formula.check(run(formula.kernel(), target, *arrays, schedule=schedule), arrays)


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
@pytest.mark.parametrize(
    "name",
    [
        "softmax across waves",
        "cross-entropy",
        "group norm",
        "long running sum",
        "RMSNorm, then a product",
        "gather, then a product",
        "a narrow middle",
        "a product, then log-sum-exp",
    ],
)
@pytest.mark.sampled
def test_every_pass_keeps_the_meaning(name, target):
    formula = FORMULAS[name]
    arrays = formula.arrays()
    out = np.empty(formula.expected(arrays).shape, formula.dtype)
    for _ in interpret_stages(formula.kernel(), arrays, [out], target, tr.Schedule()):
        formula.check(out, arrays)
