"""Quantized arrays whose products are exact, beside their values as NumPy works them out."""

import numpy as np
from machines import BF16, F32
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e5m2

import tileroller as tr

FLOAT_CODES = {"nvfp4": float4_e2m1fn, "e4m3": float8_e4m3fn, "e5m2": float8_e5m2}


def nibbles(codes):
    """Two to a byte, the first in the low half."""
    bits = codes.view(np.uint8) & 15
    return bits[..., ::2] | bits[..., 1::2] << 4


def per_element(of_blocks, block, shape):
    rows, columns = block if isinstance(block, tuple) else (1, block)
    return of_blocks.repeat(rows, -2).repeat(columns, -1)[..., : shape[-2], : shape[-1]]


def example(rng, format, shape, block=None, scales=BF16, *, zeros=False, outer=False, order=False):
    """Neighbouring blocks have different scales. Without a `block` there is one for each row, or for nvfp4 for 16."""
    if format in FLOAT_CODES:
        codes = (rng.choice([0.5, 1, 1.5, 2, 3, 6], shape) * rng.choice([-1, 1], shape)).astype(FLOAT_CODES[format])
    else:
        half = 8 if format == "int4" else 128
        codes = rng.integers(-half, half, shape).astype(np.int8)
    lengths = block or (16 if format == "nvfp4" else shape[-1])
    rows, columns = lengths if isinstance(lengths, tuple) else (1, lengths)
    blocks = (*shape[:-2], -(-shape[-2] // rows), -(-shape[-1] // columns))
    powers = (rng.integers(1, 3, blocks).cumsum(-1) + rng.integers(1, 3, (*blocks[:-1], 1)).cumsum(-2)) % 3 - 1
    parts = {"scales": (2.0**powers).astype(float8_e4m3fn if format == "nvfp4" else scales)}
    values = codes.astype(np.float64)
    if zeros:
        parts["zeros"] = rng.integers(-8, 8, blocks).astype(np.int8)
        values -= per_element(parts["zeros"], lengths, shape)
    values *= per_element(2.0**powers, lengths, shape)
    if outer:
        parts["outer_scale"] = (rng.choice([0.75, 1.25, 1.5], (*shape[:-2], 1, 1))).astype(F32)
        values *= parts["outer_scale"]
    if order:
        is_shared = len(shape) == 2 or order == "shared"
        columns = np.broadcast_to(
            np.arange(shape[-1], dtype=np.int32), shape[-1:] if is_shared else (*shape[:-2], 1, shape[-1])
        )
        parts["order"] = np.ascontiguousarray(rng.permuted(columns, axis=-1))
        np.put_along_axis(values, np.broadcast_to(parts["order"], shape), values.copy(), -1)
    data = nibbles(codes) if format in ("int4", "nvfp4") else codes
    return tr.Quantized(data, format=format, block=block, **parts), values
