"""Block-scaled operands whose products are exact, with a different scale in every block."""

import numpy as np
from machines import Padded

import tileroller as tr
from tileroller.numerics import mx, packing

FORMATS = list(mx.FORMATS)


def scaled(codes, scale_bytes):
    """As f32, with a byte for each code."""
    with np.errstate(all="ignore"):
        return codes.astype(np.float32) * scale_bytes.view(tr.e8m0.numpy).astype(np.float32)


class Operand:
    """`values` is rows × k. With `k_major` false it is stored transposed, with its blocks still along k."""

    def __init__(self, rng, rows, k, format, *, scales="separate", k_major=True, relayout=None, **layout):
        dtype = mx.FORMATS[format]
        elements = rng.choice([0.5, 1, 1.5, 2, 3, 4, 6], (rows, k)) * rng.choice([-1, 1], (rows, k))
        powers = {"separate": rng.integers(-1, 2, (rows, k // 32)), "single": np.array(2), "none": np.array(0)}[scales]
        self.values = elements * 2.0 ** (np.repeat(powers, 32, -1) if powers.ndim else powers)
        codes, stored = elements.astype(dtype.numpy), np.asarray(powers + 127, np.uint8)
        data = packing.pack(codes if k_major else np.ascontiguousarray(codes.T), dtype)
        stored = stored if k_major else stored.T
        if stored.ndim:
            stored = Padded.of(stored, **layout)  # surrounded by NaN
        self.arrays = Padded.of(data, **layout), None if scales == "none" else stored
        self.format, self.k_major, self.relayout = format, k_major, relayout

    def wrap(self, data, scales):
        """As rows × k."""
        q = tr.Quantized(data, scales, self.format, axis=-1 if self.k_major else -2)
        q = q.relayout(self.relayout) if self.relayout else q
        return q if self.k_major else q.T


def multiply(a, b, function=tr.matmul, **options):
    """A function and its arguments, for `run`: a @ b.T, where either may also be a plain array."""
    arrays = [x.arrays if isinstance(x, Operand) else (x,) for x in (a, b)]

    def call(left, right, **more):
        left, right = (x.wrap(*parts) if isinstance(x, Operand) else parts[0] for x, parts in ((a, left), (b, right)))
        return function(left, right.T, **options, **more)

    return call, *arrays


def values(x):
    return (
        x.values
        if isinstance(x, Operand)
        else np.asarray(getattr(x, "view", x) if isinstance(x, Padded) else x, np.float64)
    )
