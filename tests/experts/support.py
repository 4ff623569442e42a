"""Grouped products and layers of experts, as NumPy computes them in f64."""

import numpy as np
from machines import BF16

import tileroller as tr


def values(x):
    return (x.dequantize() if isinstance(x, tr.Quantized) else x).astype(np.float64)


def ends_of(*numbers):
    return np.array(numbers, np.int32)


def grouped(a, b, ends):
    a, b, spans = values(a), values(b), list(zip([0, *ends[:-1]], ends, strict=True))
    if b.ndim == 2:
        return np.stack([a[:, start:end] @ b[start:end] for start, end in spans])
    result = np.zeros((len(a), b.shape[-1]))
    for matrix, (start, end) in zip(b, spans, strict=True):
        result[start:end] = a[start:end] @ matrix
    return result


def swiglu(h):
    gate, up = np.split(h, 2, -1)
    return gate / (1 + np.exp(-gate)) * up


def layer(tokens, count, top, hidden=32, inner=16, dtype=BF16, seed=0):
    """x, gate_up, down, experts and weights."""
    rng = np.random.default_rng(seed)
    shapes = (tokens, hidden), (count, 2 * inner, hidden), (count, hidden, inner)
    arrays = [(rng.standard_normal(shape) * shape[-1] ** (-0.5 * (len(shape) > 2))).astype(dtype) for shape in shapes]
    return [*arrays, rng.integers(count, size=(tokens, top)), rng.random((tokens, top), np.float32)]


def assert_layer(result, x, gate_up, down, experts, weights, activation=swiglu, gate_up_bias=None, down_bias=None):
    assert result.dtype == x.dtype
    x, gate_up, down, wanted = values(x), values(gate_up), values(down), np.zeros(x.shape)
    for (token, choice), expert in np.ndenumerate(experts):
        if 0 <= expert < len(gate_up):
            first, second = (0 if bias is None else values(bias[expert]) for bias in (gate_up_bias, down_bias))
            output = down[expert] @ activation(gate_up[expert] @ x[token] + first) + second
            wanted[token] += float(weights[token, choice]) * output
    bound = 1e-5 if result.itemsize == 4 else 0.02
    assert (abs(values(result) - wanted) <= bound * abs(wanted).max(-1, keepdims=True, initial=0)).all()
