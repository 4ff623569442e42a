"""Powers, quotients, shifts and extremes, against NumPy."""

import numpy as np
import pytest
from machines import on_both_vendors, run
from scalars import (
    F32,
    F64,
    GENERATIONS,
    all_pairs,
    any_floats,
    any_integers,
    assert_within,
    computed,
    for_both_floats,
    kernel_of,
    on_every_generation,
    special_floats,
    special_integers,
    traced,
)
from tuning.support import bounds_of

import tileroller as tr
from tileroller.autotune.bounds import Bounds
from tileroller.expr import apply, variable
from tileroller.expr.semantics import compute
from tileroller.numerics.types import as_dtype
from tileroller.tracing.arithmetic import elementwise
from tileroller.tracing.array import array

INTEGERS = [np.int32, np.uint32, np.int64]
for_all_integers = pytest.mark.parametrize("dtype", INTEGERS)
MEANINGS = {"floordiv": np.floor_divide, "mod": np.mod, "left_shift": np.left_shift, "right_shift": np.right_shift}


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"):
        yield


def with_constant(op, x, constant):
    return array(elementwise(x.dtype, lambda element: apply(op, element, constant), x))


def with_constants(op, target, x, constants):
    def each(x):
        return tuple(with_constant(op, x, c) for c in constants)

    return run(tr.kernel(each), target, x)


def integer_pairs(dtype):
    rng = np.random.default_rng(0)
    a, b, quotient = (any_integers(rng, dtype, 1000) for _ in range(3))
    beside_multiples = b * quotient + rng.integers(-1, 2, 1000).astype(dtype)
    first, second = all_pairs(special_integers(dtype))
    return np.r_[first, a, beside_multiples], np.r_[second, b, b]


def float_pairs(dtype):
    rng = np.random.default_rng(1)
    first, second = all_pairs(special_floats(dtype))
    a, b = rng.normal(size=(2, 300)).astype(dtype)
    multiples = b * (2 ** rng.uniform(0, 60, 300)).round().astype(dtype)
    return np.r_[first, any_floats(rng, dtype, 900), 9 * a, multiples], np.r_[second, any_floats(rng, dtype, 900), b, b]


@on_both_vendors
@for_all_integers
@pytest.mark.parametrize("op", MEANINGS)
def test_integers(target, op, dtype):
    a, b = integer_pairs(dtype)
    np.testing.assert_array_equal(computed(op, target, a, b), MEANINGS[op](a, b), strict=True)


@on_both_vendors
@for_all_integers
@pytest.mark.parametrize("op", [*MEANINGS, "power"])
@pytest.mark.sampled
def test_integers_and_constants(target, op, dtype):
    x, constants = integer_pairs(dtype)[0][::3].copy(), special_integers(dtype)
    constants = constants[constants >= 0] if op == "power" else constants
    for some in np.array_split(constants, len(constants) if op == "power" else 4):
        for constant, got in zip(some, with_constants(op, target, x, some.tolist()), strict=True):
            np.testing.assert_array_equal(got, MEANINGS.get(op, np.power)(x, constant), str(constant))


@on_both_vendors
@pytest.mark.parametrize("divisor", [0, -1, 7, -(2**31)])
def test_a_divisor_that_is_an_argument(target, divisor):
    kernel = tr.kernel(lambda x, n: (traced("floordiv", x, n.astype(x.dtype)), traced("mod", x, n.astype(x.dtype))))
    for x in (integer_pairs(dtype)[0][::7].copy() for dtype in (np.int32, np.int64)):
        np.testing.assert_array_equal(run(kernel, target, x, divisor), np.divmod(x, divisor))


@pytest.mark.parametrize(("dtype", "divisor", "most"), [(np.int32, 8, 1), (np.int32, 7, 5), (np.uint32, 7, 5)])
def test_a_constant_divisor_is_cheap(dtype, divisor, most):
    def length(op):
        kernel = tr.kernel(lambda x: with_constant(op, x, divisor))
        return kernel.compile(tr.Tensor((1,), dtype), target="sm_90a").assembly.count(";")

    assert length("floordiv") - length("add") + 1 <= most


@on_both_vendors
@for_all_integers
def test_integer_powers_wrap_around(target, dtype):
    x, y = integer_pairs(dtype)
    inverse = np.where(x == 1, 1, np.where(x == -1, 1 - 2 * (y & 1), 0)).astype(dtype)  # NumPy refuses these
    wanted = np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))
    np.testing.assert_array_equal(computed("power", target, x, y), wanted, strict=True)
    np.testing.assert_array_equal(compute("power", as_dtype(dtype), [x, y]), wanted, strict=True)


@on_both_vendors
@for_both_floats
@pytest.mark.parametrize("op", ["floordiv", "mod"])
def test_floats_are_divided_as_in_numpy(target, op, dtype):
    a, b = float_pairs(dtype)
    assert_within(0, computed(op, target, a, b), MEANINGS[op](a, b), a, b)
    a, constants = a[::3].copy(), [1, -0.25, 0.1, 0, np.inf]
    for constant, got in zip(constants, with_constants(op, target, a, constants), strict=True):
        assert_within(0, got, MEANINGS[op](a, dtype(constant)), a)


@on_both_vendors
@for_both_floats
def test_powers_of_floats(target, dtype):
    rng, limits = np.random.default_rng(2), np.finfo(dtype)
    base = np.r_[abs(any_floats(rng, dtype, 300)), rng.uniform(0.5, 2, 900), 1 + rng.normal(size=300) * 1e-5]
    exponent = rng.uniform(limits.minexp - limits.nmant, limits.maxexp, len(base)) / np.log2(base)  # any result
    x, y = (np.r_[parts].astype(dtype) for parts in zip(float_pairs(dtype), (base, exponent), strict=True))
    exact = np.power(x.astype(np.longdouble), y)
    assert_within(1, computed("power", target, x, y), exact, x, y)
    assert_within(1, compute("power", as_dtype(dtype), [x, y]), exact, x, y)


@on_both_vendors
@for_both_floats
def test_a_power_that_the_type_holds_is_exact(target, dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-60, 61), np.arange(10)))
    fits = abs(x**y) < 2 ** (np.finfo(dtype).nmant + 1)
    x, y, wanted = (values[fits].astype(dtype) for values in (x, y, x**y))
    np.testing.assert_array_equal(computed("power", target, x, y), wanted)
    np.testing.assert_array_equal(computed("power", target, x * x, np.full_like(x, 0.5)), abs(x))


@on_both_vendors
@for_both_floats
def test_the_host_takes_its_share_of_a_formula(target, dtype):
    """The logarithm of a base that is a number is worked out before the launch."""
    y, kernel = np.linspace(-8, 8, 200, dtype=dtype), tr.kernel(lambda y, x: traced("power", x.astype(y.dtype), y))
    assert_within(1, run(kernel, target, y, 10000.0), np.power(np.longdouble(10000), y), y)


@on_every_generation
@for_both_floats
def test_extremes(target, dtype):
    def extremes(x, y):
        general = [traced(op, x, y) for op in ("min", "max", "fast_min", "fast_max")]
        return *general, tr.minimum(1, x), tr.maximum(x, 0)

    signalling = (np.array([np.inf], dtype).view(f"u{dtype().itemsize}") + 1).view(dtype)
    x, y = all_pairs(np.r_[special_floats(dtype), signalling])
    least, most, fast_least, fast_most, *clamped = run(tr.kernel(extremes), target, x, y)
    np.testing.assert_array_equal([least, most], [np.minimum(x, y), np.maximum(x, y)])
    np.testing.assert_array_equal(clamped, [np.minimum(1, x), np.maximum(x, 0)])
    ordered = (x == x) & (y == y)
    np.testing.assert_array_equal([fast_least[ordered], fast_most[ordered]], [least[ordered], most[ordered]])


@pytest.mark.parametrize(("target", "length"), [("gfx942", 4), ("gfx1030", 4), ("gfx950", 1), ("gfx1201", 1)])
def test_a_maximum_is_cheap(target, length):
    """The longer form has three instructions, and one that loads NaN for all its uses."""

    def count(op):
        return kernel_of(op, 2).compile(*[tr.Tensor((1,), F32)] * 2, target=target).assembly.count(" v_")

    assert count("fast_max") == count("add") >= count("max") - length + 1


@pytest.mark.parametrize("target", [*GENERATIONS, "sm_90a"])
@pytest.mark.parametrize("dtype", [F32, F64, *INTEGERS])
def test_the_vendors_assemble_them(target, dtype):
    ops = ["power", "floordiv", "mod", "min", "max"]
    ops += ["left_shift", "right_shift"] if dtype in INTEGERS else ["fast_min", "fast_max"]
    kernel = tr.kernel(lambda x, y: tuple(traced(op, x, y) for op in ops))
    assert kernel.compile(*[tr.Tensor((63,), dtype)] * 2, target=target).binary


@pytest.mark.parametrize("dtype", [F32, F64, np.int32])
@pytest.mark.parametrize("op", ["power", "floordiv", "mod"])
def test_the_tuners_bounds_hold(op, dtype):
    rng, slack = np.random.default_rng(3), dtype(1 if dtype is np.int32 else 0.01)
    x, y = rng.uniform(-9, 9, 512).astype(dtype), rng.choice([-3, -1, 0.5, 2, 2.5, 7], 512).astype(dtype)
    a, b = (variable(name, as_dtype(dtype)) for name in "ab")
    got = computed(op, "gfx942", x, y)
    for given in (Bounds.exactly(x), Bounds(x - slack, x + slack)):
        bounds = bounds_of(apply(op, a, b), {a: given, b: Bounds.exactly(y)})
        assert bounds.allow(got).all() and (np.mean(bounds.lost) < 0.05 or slack == 1)
