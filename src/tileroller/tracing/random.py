"""Random numbers inside a kernel."""

from numbers import Integral, Real

from tileroller.expr import ZERO, Expr, convert, node, select
from tileroller.expr.random import random_word, round_stochastically
from tileroller.numerics.random import MOST_USES, as_seed
from tileroller.numerics.types import as_dtype, f32, f64, i64, u32, working_type
from tileroller.program.stages import GeneratorStep, Shape, drawn, flattened, positions
from tileroller.tracing.array import Array, array
from tileroller.tracing.promotion import Strength, in_type
from tileroller.tracing.recording import next_use, refuse
from tileroller.tracing.value import (
    Value,
    checked,
    computed,
    differentiated_as,
    elementwise,
    only_element,
    result_type,
    traced,
    unchecked,
)
from tileroller.tracing.views import as_shape


def random(shape: object, seed: object, dtype: object = f32) -> Array:
    """Uniform in [0, 1), in steps of 2^-24; or, for u32, the words themselves."""
    key = _seed("random", seed)
    words = _words(as_shape(shape), key)
    if as_dtype(dtype) not in (f32, u32):
        refuse(f"random makes f32 or u32, not {as_dtype(dtype)}; convert the result with astype")
    if as_dtype(dtype) is u32:
        return array(words)
    return array(elementwise(f32, lambda word: convert(word >> 8, f32) * 2.0**-24, words))


def dropout(x: object, p: object, seed: object) -> Array:
    """Zero where the element's word is below p·2^32, and x / (1 - p) elsewhere."""
    value, rate, one = traced("dropout", x, p, 1.0)
    if not rate.has_one_element or (isinstance(p, Real) and not 0 <= float(p) <= 1):
        refuse(f"dropout's probability is {p}; give one number from 0 to 1")
    dtype, exact = result_type([value, one], Strength.ARRAY), convert(only_element(rate).element, f64)
    exact = checked(exact, (exact >= 0) & (exact <= 1), "dropout's probability is not a number from 0 to 1")
    scale = convert(select(exact >= 1, 0, 1 / (1 - exact)), working_type(dtype))

    def drop(element: Expr, word: Expr) -> Expr:
        return select(word < convert(exact * 2.0**32, u32), 0, in_type(element, value.dtype, scale.dtype) * scale)

    return array(elementwise(dtype, drop, value, _words(value.sizes, _seed("dropout", seed))))


def stochastic_round(x: object, dtype: object, seed: object) -> Array:
    """Rounded up or down to `dtype`, such that the mean is `x`. The seed may also be a `Generator`."""
    (value,), target = traced("stochastic_round", x), as_dtype(dtype)
    if not target.is_float or target.bits > 16 or not target.mantissa_bits:
        refuse(f"stochastic_round cannot round to {target}; use a float of 16 bits or fewer")
    if isinstance(seed, Generator):
        words, op = seed._draw(value.sizes, for_each_element=True), "stochastic"
    else:
        words, op = _words(value.sizes, _seed("stochastic_round", seed)), None

    def rounded(element: Expr, word: Expr) -> Expr:
        single = in_type(element, value.dtype, f32)
        # Hardware may differ on subnormals, so only a generator's numbers, which promise less, can go to it.
        return node(op, (single, word), target) if op else convert(round_stochastically(single, word, target), target)

    result = elementwise(target, rounded, value, words)
    differentiated_as(result.element, in_type(value.element, value.dtype, f32))
    return array(result)


class Generator:
    """rocRoller's generator: a 32-bit shift register in each thread, seeded anew for each tile of the result."""

    def __init__(self, seed: object, per_thread: bool = False) -> None:
        if not isinstance(per_thread, bool):
            refuse(f"per_thread is {per_thread!r}; use True or False")
        self._seed, self._per_thread, self._number = _seed("Generator", seed), per_thread, next_use("generator")

    def next(self) -> Array:
        """Advances the state, and gives it as a u32: one number for all the elements that a thread computes."""
        return array(self._draw((), for_each_element=False))

    def _draw(self, shape: Shape, *, for_each_element: bool) -> Value:
        return Value(
            shape,
            u32,
            drawn(GeneratorStep(self._number, self._per_thread, next_use(self), for_each_element), self._seed),
        )


def _seed(name: str, given: object) -> Expr:
    if isinstance(given, Generator):
        refuse(f"{name} takes a seed, not a Generator; give an integer")
    (seed,) = traced(name, (as_seed(given) + 2**63) % 2**64 - 2**63 if isinstance(given, Integral) else given)
    if not seed.dtype.is_integer or not seed.has_one_element:
        refuse(
            f"the seed of {name} is {seed.dtype}{list(seed.example_shape)}; give an integer, or an array of one integer"
        )
    return convert(unchecked(only_element(seed).element), i64)  # a seed is only bits, so it may wrap around


def _words(shape: Shape, seed: Expr) -> Value:
    use = next_use("counter")
    if use >= MOST_USES:
        refuse(f"a kernel can use random numbers at most {MOST_USES} times")
    *_, row, column = ZERO, ZERO, *positions(shape)
    return computed(shape, u32, random_word(seed, flattened(positions(shape)[:-2], shape[:-2]), row, column, use))
