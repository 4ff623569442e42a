"""Functions of one float, against the same in a wider type."""

import math
from decimal import Decimal, localcontext
from functools import cache

import numpy as np
import pytest
from machines import assert_same, on_both_vendors, run
from scalars import (
    F32,
    F64,
    GENERATIONS,
    any_floats,
    assert_within,
    computed,
    for_both_floats,
    kernel_of,
    on_every_generation,
    special_floats,
    traced,
)
from tuning.support import bounds_of

import tileroller as tr
from tileroller.autotune.bounds import Bounds
from tileroller.expr import apply, variable
from tileroller.expr.semantics import compute
from tileroller.numerics.types import as_dtype

WIDE = np.longdouble
PI = 4 * np.arctan(WIDE(1))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@cache
def area(x):
    """Under exp(-t²/2) from 0 to x, by its series, with enough digits for all that cancels."""
    with localcontext(prec=40 + int(x * x / 2)):
        term = total = Decimal(x)
        factor = Decimal(x) ** 2 / -2
        for k in range(1, 40 + int(2.5 * x * x)):
            term = term * factor / k  # in this order, as the factor has few digits
            total += term / (2 * k + 1)
        return total


def normal_cdf(x):
    with localcontext(prec=400):
        return np.array(
            [f"{(1 + area(v) / area(42)) / 2:.25e}" for v in map(float, np.fmax(np.fmin(x, 40), -40))], WIDE
        )


# The meaning, and the most ulps of error in f32 and in f64. test_fusion.py has the f32 activations, which are rougher.
FUNCTIONS = {
    "exp": (np.exp, 4, 1),
    "log": (np.log, 2, 1.5),
    "square_root": (np.sqrt, 1.5, 0.501),
    "power_of_two": (np.exp2, 3, 1),
    "binary_log": (np.log2, 3, 3),
    "log1p": (np.log1p, 2.5, 2),
    "reciprocal_square_root": (lambda x: 1 / np.sqrt(x), 2.5, 1.5),
    "sin": (np.sin, 3, 2),
    "cos": (np.cos, 3, 2),
    "erf": (lambda x: np.array([math.erf(v) for v in x], WIDE), 2, 2),
    "floor": (np.floor, 0, 0),
    "ceil": (np.ceil, 0, 0),
    "rint": (np.rint, 0, 0),
    "tanh": (np.tanh, 4, 2),
    "sigmoid": (sigmoid, None, 3),
    "silu": (lambda x: x * sigmoid(x), None, 4),
    "gelu": (lambda x: np.where(x < -39.5, -0.0, x * normal_cdf(x)), None, 8),
    "gelu_by_tanh": (lambda x: x * sigmoid(np.sqrt(8 / PI) * (x + WIDE("0.044715") * x**3)), None, 4),
}
CASES = [(op, dtype) for op in FUNCTIONS for dtype in (F32, F64) if dtype is F64 or FUNCTIONS[op][1] is not None]


@cache
def examples(op, dtype):
    rng, count = np.random.default_rng(0), 25 if op == "gelu" else 400
    reach = {"gelu": 39, "gelu_by_tanh": 22}.get(op, 104 if dtype is F32 else 750)  # to where results vanish
    reach *= 1.45 if op == "power_of_two" else 1
    spread = [rng.uniform(-size, size, count) for size in (1, 8, reach)] + [-reach * rng.uniform(0.8, 1, count)]
    x = np.r_[special_floats(dtype), any_floats(rng, dtype, count), *spread].astype(dtype)
    with np.errstate(all="ignore"):
        return x, FUNCTIONS[op][0](x.astype(WIDE))


def most_ulps(op, dtype):
    return FUNCTIONS[op][1 + (dtype is F64)]


@on_both_vendors
@pytest.mark.parametrize(("op", "dtype"), CASES)
def test_accuracy_and_special_values(target, op, dtype):
    x, exact = examples(op, dtype)
    assert_within(most_ulps(op, dtype), computed(op, target, x), exact, x)


@for_both_floats
@pytest.mark.parametrize("op", FUNCTIONS)
def test_the_host_rounds_a_wider_value(op, dtype):
    x, exact = examples(op, dtype)
    with np.errstate(all="ignore"):
        got = compute(op, as_dtype(dtype), [x])
    assert got.dtype == dtype
    assert_within(0.501 if dtype is F32 else max(most_ulps(op, dtype), 1), got, exact, x)


@on_both_vendors
@pytest.mark.parametrize(("op", "absolute"), [("sigmoid", 2e-38), ("silu", 2e-36)])
def test_the_error_of_an_f32_sigmoid_grows_with_its_argument(target, op, absolute):
    x = np.linspace(-104, 20, 4000, dtype=F32)
    exact = FUNCTIONS[op][0](x.astype(F64))
    assert (abs(computed(op, target, x) - exact) <= (3 + abs(x)) * 1e-7 * abs(exact) + absolute).all()


@pytest.mark.parametrize("op", ["sigmoid", "silu", "gelu", "gelu_by_tanh"])
def test_host_and_device_agree_at_the_ends(op):
    x = np.array([-np.inf, -3e38, 0, 3e38, np.inf, np.nan], F32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(computed(op, "gfx942", x), compute(op, tr.f32, [x]))


@on_both_vendors
@for_both_floats
@pytest.mark.parametrize("op", ["sin", "cos"])
def test_angles_next_to_a_multiple_of_half_pi(target, op, dtype):
    hardest = 16367173 * 2.0**72 if dtype is F32 else 6381956970095103 * 2.0**797  # within 2^-29 and 2^-60 of one
    x = np.r_[hardest, np.arange(1, 300) * (PI / 2), 3 ** np.arange(30) * (PI / 2)].astype(dtype)
    assert_within(most_ulps(op, dtype), computed(op, target, x), FUNCTIONS[op][0](x.astype(WIDE)), x)


@on_both_vendors
@for_both_floats
def test_powers_of_two_and_their_logarithms_are_exact(target, dtype):
    limits = np.finfo(dtype)
    n = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    assert_same(computed("power_of_two", target, n.astype(dtype)), 2.0**n)
    assert_same(computed("binary_log", target, (2.0**n).astype(dtype)), n)


@on_every_generation
@for_both_floats
def test_long_formulas_fit_one_kernel(target, dtype):
    ops = [op for op in ("exp", "log", "square_root", "tanh", "gelu", "sin", "erf", "rint") if (op, dtype) in CASES]
    x = np.linspace(0.1, 9, 16, dtype=dtype)
    for op, got in zip(ops, run(tr.kernel(lambda x: tuple(traced(op, x) for op in ops)), target, x), strict=True):
        assert_within(most_ulps(op, dtype), got, FUNCTIONS[op][0](x.astype(WIDE)), x)


@pytest.mark.parametrize("target", [*GENERATIONS, "sm_90a"])
@for_both_floats
def test_the_vendors_assemble_them(target, dtype):
    """These have all the instructions that any formula has."""
    ops = ["exp", "log", "square_root", "reciprocal_square_root", "cos", "floor", "ceil", "rint"]
    kernel = tr.kernel(lambda x: tuple(traced(op, x) for op in ops))
    assert kernel.compile(tr.Tensor((63,), dtype), target=target).binary


@pytest.mark.parametrize(("op", "most"), [("sigmoid", 4), ("silu", 5), ("gelu_by_tanh", 7), ("gelu", 14), ("tanh", 20)])
def test_activations_stay_cheap(op, most):
    def length(kernel):
        return kernel.compile(tr.Tensor((1,), F32), target="sm_90a").assembly.count(";")

    assert length(kernel_of(op)) - length(kernel_of("neg")) + 1 <= most


@for_both_floats
@pytest.mark.parametrize("op", FUNCTIONS)
def test_the_tuners_bounds_hold(op, dtype):
    """For an argument that is known exactly, and for one that is known to lie in an interval."""
    x, argument = np.random.default_rng(1).uniform(-9, 9, 512).astype(dtype), variable("x", as_dtype(dtype))
    got = computed(op, "gfx942", x)
    for given in (Bounds.exactly(x), Bounds(x - 0.02, x + 0.03)):
        bounds = bounds_of(apply(op, argument), {argument: given})
        assert bounds.allow(got).all() and np.mean(bounds.lost) < 0.02
