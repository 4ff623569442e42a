"""Gradients against PyTorch's, in f64."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gradients.formulas import FORMULAS, OURS, TORCH, arguments, by_pytorch
from gradients.pulling import pulled_back
from machines import in_turns, run

import tileroller as tr
from tileroller.api.kernel import signature_of
from tileroller.program.evaluation import evaluate_program


def evaluated(formula, arrays, given):
    """The rewritten program, by NumPy."""
    cotangents = given if isinstance(given, tuple) else (given,)

    def gradients(*both):
        _, pullback = tr.vjp(lambda *own: formula(OURS, *own), *both[: len(arrays)])
        found = pullback(both[len(arrays) :] if isinstance(given, tuple) else both[-1])
        return [x for x in found if x is not None]

    program = signature_of(tr.kernel(gradients), [*arrays, *cotangents], {}).trace.program
    return evaluate_program(program, {str(i): x for i, x in enumerate([*arrays, *cotangents])})


def assert_agree(found, wanted):
    for own, theirs in zip(found, [x for x in wanted if x is not None], strict=True):
        np.testing.assert_allclose(own, theirs, rtol=1e-10, atol=1e-11 * (1 + np.abs(theirs).max(initial=0)))


@pytest.mark.parametrize("name", FORMULAS)
def test_the_rewritten_program(name):
    formula, arrays = FORMULAS[name][0], arguments(name, rng := np.random.default_rng(0))
    given, wanted = by_pytorch(formula, arrays, rng)
    assert_agree(evaluated(formula, arrays, given), wanted)


@pytest.mark.sampled
@in_turns(FORMULAS, each=1)
def test_the_kernels(case, target):
    formula, arrays = FORMULAS[case][0], arguments(case, rng := np.random.default_rng(1))
    given, wanted = by_pytorch(formula, arrays, rng)
    assert_agree(run(pulled_back, target, lambda *own: formula(OURS, *own), given, *arrays), wanted)


def test_a_function_that_cannot_be_hashed():
    @dataclass
    class Scaling:
        factor: float

        def __call__(self, x):
            return x * self.factor

    for factor in (2.0, 3.0):
        assert tr.vjp(Scaling(factor), np.ones(1))[1](1.0) == (factor,)


def random_step(rng, shape):
    """An operation, for an array of this shape."""
    axis, rank = int(rng.integers(len(shape))), len(shape)
    size, before = shape[axis], (slice(None),) * axis
    start, step, width = int(rng.integers(size)), int(rng.integers(1, 4)), int(rng.integers(1, size + 1))
    order, factor = tuple(rng.permutation(rank).tolist()), next(x for x in (3, 2, 1) if np.prod(shape) % x == 0)
    steps = [
        lambda xp, x: x[(*before, slice(start, None, step))],
        lambda xp, x: x[(*before, start)][None],
        lambda xp, x: xp.permute(x, order),
        lambda xp, x: x.reshape(factor, -1),
        lambda xp, x: x.reshape(-1, 1, factor),
        lambda xp, x: x.reshape(shape[::-1]),
        lambda xp, x: xp.flip(x),
        lambda xp, x: xp.repeat(x, step, axis),
        lambda xp, x: xp.broadcast_to(x[None], (2, *shape)),
        lambda xp, x: xp.pad(x, [(step, start % 2) if d == axis else (0, 0) for d in range(rank)]),
        lambda xp, x: xp.windows(x, width, axis),
        lambda xp, x: xp.concat([x, xp.sin(x)[(*before, slice(start, None))]], axis),
        lambda xp, x: x[(*before, (xp.arange(5) * 7 + start) % size)],
        lambda xp, x: xp.tanh(x) * x.mean(axis)[(*before, None)],
        lambda xp, x: xp.where(x > 0.1, x * x, xp.cos(x)),
        lambda xp, x: xp.softmax(x, axis),
        lambda xp, x: xp.cumsum(x, axis),
        lambda xp, x: x[None] @ x[None].mT,
    ]
    return steps[rng.integers(len(steps))]


@pytest.mark.parametrize("seed", range(80))
def test_random_programs(seed):
    rng, steps = np.random.default_rng(seed), []
    x = rng.standard_normal(rng.integers(1, 7, rng.integers(1, 4)))
    value = torch.tensor(x)
    while len(steps) < 5:
        step = random_step(rng, tuple(value.shape))
        if (result := step(TORCH, value)).numel() <= 400 and result.ndim <= 5:
            steps, value = [*steps, step], result

    def formula(xp, x):
        for step in steps:
            x = step(xp, x)
        return x * 1

    given, wanted = by_pytorch(formula, [x], rng)
    assert_agree(evaluated(formula, [x], given), wanted)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: tr.where(x > 0, tr.log(x), 0),
        lambda x: tr.where(x > 0, tr.sqrt(x) / x, x * 0),
        lambda x: tr.where((x > 0).all(axis=1), tr.log(x).sum(axis=1), 0),
        lambda x: tr.maximum(tr.log(tr.abs(x)), -5),
    ],
)
def test_what_is_not_chosen_gives_zero_and_never_nan(formula):
    x = np.array([[2.0, 3.0], [0.0, -1.0]])
    result, pullback = tr.vjp(formula, x)
    (gradient,) = pullback(np.ones_like(result))
    assert np.isfinite(gradient).all() and gradient[1, 0] == 0 and gradient[0].all()
