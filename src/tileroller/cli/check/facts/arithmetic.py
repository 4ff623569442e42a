"""What one lane computes, and what lanes pass to each other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tileroller.cli.check.case import Case, Check, HostOrTraced, Random, Table, exact, integers, within
from tileroller.numerics.random import lfsr_step, random_words
from tileroller.numerics.types import DType, bf16, e4m3, e4m3fnuz, e5m2, e5m2fnuz, f16, f32, f64, i8, i32, i64, u32
from tileroller.schedule import Schedule
from tileroller.targets import Capability, Target
from tileroller.tracing import functions as tr
from tileroller.tracing import random as draws
from tileroller.tracing.array import Array

_NARROW_FLOATS = f16, bf16, e4m3, e5m2, e4m3fnuz, e5m2fnuz
_SHUFFLES = "lanes exchange values"
# Ours, NumPy's, the range of the arguments' exponents, and the error that the manual allows, in ulp
_FUNCTIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Table], Table], tuple[int, int], float]] = {
    "1 / x": (lambda x: 1 / x, np.reciprocal, (-127, 127), 4),
    "sqrt": (tr.sqrt, np.sqrt, (-149, 127), 1.5),
    "rsqrt": (tr.rsqrt, lambda x: 1 / np.sqrt(x), (-149, 127), 2.5),
    "exp": (lambda x: tr.exp(-x), lambda x: np.exp(-x), (0, 7), 4),
    "log": (tr.log, np.log, (-149, 127), 2),
}


def checks(target: Target) -> Iterator[Check]:
    for dtype in _NARROW_FLOATS:
        yield Check("conversions are exact for every code", f"{dtype} to f32", partial(_widened, dtype))
        yield Check("conversions round to even, and fp8 saturates", f"f32 to {dtype}", partial(_narrowed, dtype))
    for source, dtype in ((f32, i32), (f32, u32), (f64, i32), (f32, i8)):
        yield Check("conversions to integers saturate", f"{source} to {dtype}", partial(_to_integer, source, dtype))
    for dtype in (f32, f64):
        yield Check("arithmetic keeps subnormals", str(dtype), partial(_subnormals, dtype))
    yield Check("minimum and maximum pass NaN on", "f32", _extremes)
    yield Check("integer arithmetic", "64-bit products, quotients and shifts", _wide_integers)
    yield Check("integer arithmetic", "Philox", _philox)
    for name in _FUNCTIONS:
        yield Check("transcendentals are within their errors, at subnormals too", name, partial(_function, name))
    yield Check("the generator's step", "three steps", partial(_generator, target))
    for dtype in _NARROW_FLOATS if target.has(Capability.STOCHASTIC_FP8) else ():
        if dtype.bits == 8 and dtype in target.paired_conversions:
            for name in ("normal", "subnormal"):
                yield Check("stochastic rounding is unbiased", f"{name} {dtype}", partial(_stochastic, dtype, name))
    yield Check(_SHUFFLES, "sums of rows", partial(_row_sums, Schedule(tile=(4, 256), waves=(4, 1))))
    yield Check(_SHUFFLES, "running sums", _running_sums)
    yield Check(_SHUFFLES, "argmax", _argmax)
    yield Check(
        "waves exchange values through LDS", "sums of rows", partial(_row_sums, Schedule(tile=(1, 256), waves=(1, 4)))
    )


def _codes(dtype: DType) -> Table:
    return np.arange(2**dtype.bits, dtype=f"u{dtype.itemsize}").view(dtype.numpy)


def _widened(dtype: DType, random: Random) -> Case:
    return Case(lambda x: x.astype(f32), (_codes(dtype),), _codes(dtype).astype(np.float32))


def _narrowed(dtype: DType, random: Random) -> Case:
    """Ties and their neighbours, from the subnormals up to what overflows."""
    values = np.unique(abs(exact(_codes(dtype))))
    values = values[np.isfinite(values)]
    ties = ((values[:-1] + values[1:]) / 2).astype(np.float32)
    ties = np.r_[ties[:16], random.choice(ties, 200), ties[-16:]]
    special = np.array([dtype.largest, dtype.largest * 1.001, dtype.largest * 1.2, 3e38, np.inf, np.nan], np.float32)
    x = np.r_[ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf)), special]
    x = np.r_[x, -x]
    clamped = np.clip(x, -dtype.largest, dtype.largest) if dtype.bits == 8 else x
    return Case(lambda x: x.astype(dtype), (x,), clamped.astype(dtype.numpy))


def _to_integer(source: DType, dtype: DType, random: Random) -> Case:
    x = np.r_[2.0 ** random.uniform(-2, 40, 200), 2.0**31, 2.0**32, np.inf, np.nan].astype(source.numpy)
    x = np.r_[x, -x]
    wanted = np.clip(np.nan_to_num(exact(x)), dtype.least, dtype.largest).astype(dtype.numpy)
    return Case(lambda x: x.astype(dtype), (x,), wanted)


def _subnormals(dtype: DType, random: Random) -> Case:
    x, y = (np.ldexp(integers(random, (256,), dtype), dtype.least_exponent - dtype.mantissa_bits) for _ in range(2))
    factor = integers(random, (256,), dtype)
    return Case(lambda x, factor, y: x * factor + y, (x, factor, y), x * factor + y)


def _extremes(random: Random) -> Case:
    x, y, z = random.choice(np.array([np.nan, -np.inf, -1, 0, 2, np.inf], np.float32), (3, 512))
    return Case(lambda x, y, z: tr.minimum(tr.maximum(x, y), z), (x, y, z), np.minimum(np.maximum(x, y), z))


def _wide_integers(random: Random) -> Case:
    x, y = (random.integers(-(2**bits), 2**bits, 256, i64.numpy) for bits in (62, 40))

    def formula(x: HostOrTraced, y: HostOrTraced) -> HostOrTraced:
        return x * y + x // y + (x >> (y & 63))

    return Case(formula, (x, y), formula(x, y))


def _philox(random: Random) -> Case:
    shape, seed = (9, 70), 2**63 + 5
    return Case(lambda seed: draws.random(shape, seed, u32), (seed,), random_words(shape, seed))


def _function(name: str, random: Random) -> Case:
    own, reference, exponents, ulps = _FUNCTIONS[name]
    x = np.exp2(random.uniform(*exponents, 1024)).astype(np.float32)
    wanted = reference(exact(x)).astype(np.float32)
    return Case(lambda x: own(x), (x,), wanted, compare=within((ulps + 0.5) * exact(np.spacing(abs(wanted)))))


def _generator(target: Target, random: Random) -> Case:
    def third(x: Array, seed: Array) -> Array:
        generator = draws.Generator(seed)
        return x + [generator.next() for _ in range(3)][-1]

    x, seed = np.zeros(256, np.uint32), 0xA0000001
    wanted = lfsr_step(lfsr_step(lfsr_step(x + np.uint32(seed))))
    return Case(third, (x, seed), wanted, uses="v_prng_b32" if target.has(Capability.PRNG) else "")


def _stochastic(dtype: DType, kind: str, random: Random) -> Case:
    """Each row has one value between two codes. Some lie just below a power of two, so that rounding up must carry."""
    values, in_a_binade = exact(_codes(dtype)), 2**dtype.mantissa_bits
    codes = np.array([0, 1, in_a_binade - 1]) + (0 if kind == "subnormal" else 8 * in_a_binade)
    low, high = (np.r_[values[own], -values[own]][:, None] for own in (codes, codes + 1))
    chance = np.array([0.25, 0.5, 0.75] * 2)[:, None]
    x = (low + chance * (high - low)).astype(np.float32).repeat(4096, 1)

    def biased(got: Table, wanted: Table) -> str | None:
        is_up = exact(got) == high
        if mismatch := within(0)(got, np.where(is_up, high, low)):
            return f"neither of the two neighbours, so {mismatch}"
        mismatch = within(0.06)(is_up.mean(1), chance[:, 0])
        return mismatch and f"the share of each row that was rounded up is {mismatch}"

    def rounded(x: Array, seed: Array) -> Array:
        return draws.stochastic_round(x, dtype, draws.Generator(seed, per_thread=True))

    return Case(rounded, (x, 11), x.astype(dtype.numpy), uses="v_cvt_sr_", compare=biased)


def _row_sums(schedule: Schedule, random: Random) -> Case:
    x = integers(random, (9, 250), f32, largest=100)
    return Case(lambda x: x.sum(axis=-1), (x,), x.sum(axis=-1), schedule)


def _running_sums(random: Random) -> Case:
    x = integers(random, (5, 200), f32, largest=100)
    return Case(lambda x: x.cumsum(axis=-1), (x,), x.cumsum(axis=-1))


def _argmax(random: Random) -> Case:
    x = integers(random, (40, 200), f32, largest=100)
    return Case(lambda x: x.argmax(axis=-1), (x,), x.argmax(axis=-1))
