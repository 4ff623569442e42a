"""Bitwise operators on indices, as arithmetic. So ranges and alignment are still known, and back ends need no more."""

import re
from math import prod

from tileroller.expr.indices import assume, total
from tileroller.expr.node import ONE, Expr, const

_LONGEST_SHIFT = 31


def common(a: Expr, b: Expr) -> Expr:
    """`a & b`."""
    if a.op == "const":
        a, b = b, a
    if b.op != "const":
        both = (a + b - (a ^ b)) // 2
        return assume(both, 0, min(a.hi, b.hi)) if min(a.lo, b.lo) >= 0 else both
    if b.value < 0:
        return a - common(a, const(~b.value))
    runs = (run.span() for run in re.finditer("1+", f"{b.value:b}"[::-1]))
    return total((a // 2**low % 2 ** (high - low), 2**low) for low, high in runs)


def either(a: Expr, b: Expr) -> Expr:
    """`a | b`."""
    if a.hi < b.hi:
        a, b = b, a
    if b.lo >= 0 and a.multiple % (1 << b.hi.bit_length()) == 0:  # their bits are apart
        return a + b
    whole = a + b - common(a, b)
    return assume(whole, 0, (1 << a.hi.bit_length()) - 1) if min(a.lo, b.lo) >= 0 else whole


def power_of_two(count: Expr) -> Expr:
    """One that is not constant counts up to 31."""
    if count.hi < 0:
        raise ValueError("negative shift count")
    if count.op == "const":
        return const(1 << count.value)
    digits = range(min(count.hi, _LONGEST_SHIFT).bit_length())
    power = prod((1 + (2**2**i - 1) * (count // 2**i % 2) for i in digits), start=ONE)
    return assume(power, 1, 1 << min(count.hi, _LONGEST_SHIFT))
