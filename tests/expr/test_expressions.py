import operator
import random

import numpy as np
import pytest

from tileroller.expr import FALSE, TRUE, Stage, bitcast, const, convert, evaluate, minimum, select, substitute, variable
from tileroller.expr.division import divide
from tileroller.numerics.types import bf16, f32, i32, u32

wave, lane, e = variable("wave", hi=3), variable("lane", hi=63), variable("e", hi=3)
n = variable("n", stage=Stage.LAUNCH, multiple=4)
x = variable("x", f32)


@pytest.mark.parametrize(
    ("built", "simple"),
    [
        (lane + wave - lane, wave),
        ((wave * 64 + lane) // 64, wave),
        ((wave * 64 + lane) % 64, lane),
        ((wave * 64 + lane) // 16, wave * 4 + lane // 16),
        ((lane * 4 + e) // 8, lane // 2),
        ((lane * 4 + e) % 8, lane % 2 * 4 + e),
        (lane // 4 // 4, lane // 16),
        (lane % 16 % 4, lane % 4),
        ((wave * 4 + e) ^ (lane % 4), wave * 4 + (e ^ (lane % 4))),
        ((lane + 2) * n, lane * n + n * 2),
        (n % 4, const(0)),
        (lane * 4 + e < n, lane * 4 < n),
        (lane < 64, TRUE),
        (lane >= 64, FALSE),
        (minimum(lane, 100), lane),
        (select(TRUE, lane, wave), lane),
        (substitute(lane // 16 + e, {lane: const(35)}), e + 2),
        (convert(const(1.00390625, f32), bf16), const(1.0, bf16)),
        (bitcast(bitcast(x, u32), f32), x),
        (const(2**31 - 1, i32) + 1, const(-(2**31), i32)),
    ],
    ids=str,
)
def test_simplifies(built, simple):
    assert built is simple


def test_floats_keep_their_corner_cases():
    assert const(0.0, f32) is not const(-0.0, f32)
    assert np.isnan(evaluate(x * 0.0, {"x": np.float32("inf")}))
    assert convert(convert(x, bf16), f32) is not x


def test_types_do_not_mix_silently():
    with pytest.raises(TypeError, match="f32 and index"):
        x + lane


def test_prints_readably():
    assert str((lane // 16) * 4 - 1) == "4*(lane // 16) - 1"


def random_pair(rng, values, depth):
    """An expression and, computed apart from it, its values."""
    if depth == 0:
        leaf = rng.choice([wave, lane, e, n])
        return leaf, values[leaf.value]
    a, a_values = random_pair(rng, values, depth - 1)
    op = rng.choice(
        [operator.add, operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.xor]
    )
    if op in (operator.mul, operator.floordiv, operator.mod) or rng.random() < 0.2:
        constant = rng.choice([1, 2, 3, 4, 6, 8, 16, 64])
        return op(a, constant), op(a_values, constant)
    b, b_values = random_pair(rng, values, rng.randrange(depth))
    if rng.random() < 0.2:
        return select(a < b, minimum(a, 7), b * e), np.where(
            a_values < b_values, np.minimum(a_values, 7), b_values * values["e"]
        )
    return op(a, b), op(a_values, b_values)


def test_simplification_keeps_values_ranges_and_multiples():
    rng, draw = random.Random(1), np.random.default_rng(1).integers
    values = {
        "wave": draw(4, size=500),
        "lane": draw(64, size=500),
        "e": draw(4, size=500),
        "n": 4 * draw(40, size=500),
    }
    for _ in range(3000):
        built, expected = random_pair(rng, values, rng.randint(1, 5))
        assert (evaluate(built, values) == expected).all(), built
        assert built.lo <= expected.min() and expected.max() <= built.hi, built
        assert not (expected % built.multiple if built.multiple else expected).any(), built
        assert (evaluate(built < n, values) == (expected < values["n"])).all(), built


@pytest.mark.parametrize("stage", [Stage.CONSTANT, Stage.LAUNCH, Stage.LANE])
def test_fast_division_is_exact(stage):
    rng = np.random.default_rng(2)
    for d in [1, 2, 3, 7, 132, 641, 2**16 + 1, 2**30, 2**30 + 1, 2**31 - 1, *rng.integers(1, 2**31, 50).tolist()]:
        edges = rng.integers(0, 2**31, 200) // d * d
        dividends = np.clip(np.concatenate([edges, edges - 1, [0, 2**31 - 1]]), 0, None)
        divisor = const(d) if stage == Stage.CONSTANT else variable("d", stage=stage, lo=1)
        assert (evaluate(divide(variable("x"), divisor), {"x": dividends, "d": d}) == dividends // d).all()
