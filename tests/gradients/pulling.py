import numpy as np
from machines import BF16, F32, exact

import tileroller as tr
from tileroller.api.gradients import Backward, forward_kernel
from tileroller.api.kernel import signature_of

rng = np.random.default_rng(4)


def pulled_back(function, given, *arguments, target, **options):
    """The gradients that there are, in a form that `machines.run` can call."""
    _, pullback = tr.vjp(function, *arguments, **options, target=target)
    return tuple(x for x in pullback(given) if x is not None)


def normal(*shape, dtype=BF16):
    return rng.standard_normal(shape).astype(dtype)


def assert_is_gradient(gradients, reference, arrays, given, *, roundings=4):
    """Along random directions, by differences in f64. An error then counts by its norm."""
    arrays = list(map(exact, arrays))
    for number, gradient in enumerate(gradients):
        bound = roundings * 2 * (2e-6 if gradient.dtype == F32 else 2.0**-9) * np.linalg.norm(exact(gradient)) + 1e-6
        assert np.isfinite(exact(gradient)).all() and not exact(gradient)[~np.isfinite(arrays[number])].any()
        for direction in rng.standard_normal((3, *gradient.shape)):
            ends = (
                [x + sign * 1e-6 * direction if i == number else x for i, x in enumerate(arrays)] for sign in (1, -1)
            )
            slope = (exact(given) * np.subtract(*(reference(*own) for own in ends))).sum() / 2e-6
            assert abs((exact(gradient) * direction).sum() - slope) <= bound


def passes(function, *arguments, **options):
    """What the forward pass keeps, and the launches of both passes."""
    floats = tuple(i for i, x in enumerate(arguments) if isinstance(x, tr.Tensor) and x.dtype.is_float)
    forward = forward_kernel(function, floats)
    signature = signature_of(forward, arguments, options)
    trace = signature.trace
    arrays = [tr.Tensor(shape, x.dtype) for shape, x in zip(trace.shapes, trace.results, strict=True)]
    kernel, args, kwargs = Backward.of(forward, trace.assemblers[-1].record, arguments, options, arrays[1:], arrays[:1])
    return arrays[1:], signature.launches(), signature_of(kernel, args, kwargs).launches()
