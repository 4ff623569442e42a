"""Rewriting expressions for the machine, which has 32- and 64-bit values and conditions, and nothing else.

An index becomes one word or two, as its range allows. What is known at launch becomes an argument.
"""

from itertools import groupby
from math import isnan, nan

from tileroller.codegen import narrow, wide
from tileroller.codegen.arguments import Arguments, Slot
from tileroller.codegen.lane.statements import in_any_lane
from tileroller.codegen.lane.words import halves, join
from tileroller.codegen.wide import choose, sign, times
from tileroller.errors import GraphError
from tileroller.expr import (
    ONE,
    ZERO,
    Expr,
    Stage,
    apply,
    assume,
    bitcast,
    const,
    convert,
    node,
    partition,
    select,
    subexpressions,
    terms,
    total,
    variable,
)
from tileroller.expr.algebra import rebuild
from tileroller.expr.division import divide
from tileroller.expr.functions import FORMULAS
from tileroller.expr.functions.integer_division import floor_divide
from tileroller.expr.traversal import EVALUATED
from tileroller.numerics.random import lfsr_step
from tileroller.numerics.types import boolean, f32, f64, i32, i64, index, u32
from tileroller.targets import Capability, Target


class Lowering:
    def __init__(self, target: Target) -> None:
        self.target, self.arguments = target, Arguments()
        self.changing: frozenset[object] = frozenset()  # the names of what the present loop writes
        self._done: dict[Expr, Expr] = {}

    def __call__(self, x: Expr) -> Expr:
        """An index gives its low word, and a narrow value a word with itself in the low bits."""
        if x not in self._done:
            self._done[x] = self._word(x) if x.dtype is index else self._typed(x)
        return self._done[x]

    def wide(self, x: Expr) -> Expr:
        """An index as an i64."""
        if x.op == "const":
            return const(x.value, i64)
        if _is_short(x):
            return join(self(x), const(0, u32) if x.lo >= 0 else sign(self(x)))
        if x.stage == Stage.LAUNCH and x.op != "sum":
            return self.arguments.scalar(x, i64)
        match x.op, x.args:
            case "sum", _:
                parts, constant = terms(x)
                result = const(0, i64)
                for atom, coefficient in sorted(parts, key=self._rank):
                    short = _is_short(atom * coefficient)
                    result += self.wide(atom * coefficient) if short else self._multiple(atom, coefficient)
                return result + constant
            case "mul", (a, b):
                return self._product(a, b)
            case "assume", (a,):
                return self.wide(a)
            case "select", (condition, a, b):
                return choose(self(condition), self.wide(a), self.wide(b))
            case "min" | "max", (a, b):
                return self.wide(select(a < b if x.op == "min" else b < a, a, b))
            case "floordiv", (a, b) if _is_power_of_two(b):
                return wide.shift_right(self.wide(a), b.value.bit_length() - 1)
            case "floordiv", (a, b):
                return self(floor_divide(convert(a, i64), convert(b, i64)))
            case "mod", (a, b):
                return self.wide(a - a // b * b)
            case "convert", (a,):
                return self(convert(a, i64))
        raise GraphError(f"{x} does not fit 32 bits, and has no 64-bit form")

    def _multiple(self, atom: Expr, coefficient: int) -> Expr:
        """In a loop, the host's share of a product takes the constant too."""
        for fixed, rest in (atom.args, atom.args[::-1]) if atom.op == "mul" and self.changes(atom) else ():
            if fixed.stage == Stage.LAUNCH and coefficient > 1 and fixed.lo >= 0 and _is_short(fixed * coefficient):
                factor = self.arguments.scalar(fixed * coefficient, u32)
                return wide.operation("mul", join(factor, const(0, u32)), self.wide(rest))
        return self._product(atom, const(coefficient))

    def _product(self, a: Expr, b: Expr) -> Expr:
        return self.wide(a) if b is ONE else wide.operation("mul", self.wide(a), self.wide(b))

    def _word(self, x: Expr) -> Expr:
        if x.op == "const":
            return const(x.value, u32)
        if x.stage == Stage.LAUNCH and x.op != "sum":
            return self.arguments.scalar(x, u32) if _is_short(x) else halves(self.wide(x))[0]
        match x.op, x.args:
            case "var", _:
                return variable(x.value, u32, x.stage)
            case "sum", _:
                return self._sum(x)
            case "assume", (a,):
                return self(a)
            case "convert", (a,):
                return self(convert(a, u32))
            case "uniform", (a,):
                return node("uniform", (self(a),), u32, stage=Stage.UNIFORM)
            case "mul" | "xor", (a, b):
                return apply(x.op, self(a), self(b))
            case "select", (condition, a, b):
                return select(self(condition), self(a), self(b))
            case "min" | "max", (a, b) if _is_signed_word(a) and _is_signed_word(b):
                return bitcast(apply(x.op, bitcast(self(a), i32), bitcast(self(b), i32)), u32)
            case "min" | "max", (a, b):
                return self(select(a < b if x.op == "min" else b < a, a, b))
            case "mod", (a, b):
                return self(a) & (b.value - 1) if _is_power_of_two(b) else self(a) - times(self(a // b), self(b))
            case "floordiv", (a, b):
                return self._quotient(a, b)
        raise GraphError(f"no code can be generated for the index {x}")

    def _sum(self, x: Expr) -> Expr:
        """Terms of one stage are added first, so that neighbouring addresses share all but their last steps."""
        parts, constant = terms(x)
        result = const(0, u32)
        for (changes, _), alike in groupby(sorted(parts, key=self._rank), self._rank):
            if changes and result.stage == Stage.LANE:  # before the loop, where it costs a register but no time
                result, constant = result + constant, 0
            subtotal = const(0, u32)
            for atom, coefficient in sorted(alike, key=lambda term: term[1] < 0):
                term = times(self(atom), const(abs(coefficient), u32))
                subtotal = subtotal + term if coefficient > 0 else subtotal - term
            result += subtotal
        return result + constant

    def enter_loop(self, changing: frozenset[object]) -> None:
        """An earlier loop may have lowered the same indices with no thought of what stays the same."""
        self.changing = changing
        self._done = {x: done for x, done in self._done.items() if not self.changes(x)}

    def changes(self, x: Expr) -> bool:
        """From one turn of the present loop to the next."""
        return any(var.value in self.changing for var in x.variables)

    def _rank(self, term: tuple[Expr, int]) -> tuple[bool, Stage]:
        atom, _ = term
        return self.changes(atom), atom.stage

    def _quotient(self, a: Expr, b: Expr) -> Expr:
        if _is_power_of_two(b):
            shift = int(b).bit_length() - 1
            if not _is_short(a) or shift > 31:
                return halves(wide.shift_right(self.wide(a), shift))[0]
            return self(a) >> shift if a.lo >= 0 else bitcast(bitcast(self(a), i32) >> shift, u32)
        if not _is_signed_word(a) or not _is_signed_word(b):
            return self(convert(floor_divide(convert(a, i64), convert(b, i64)), u32))
        if a.lo >= 0:
            return self(divide(a, b))
        magnitude = assume(select(a < 0, -1 - a, a), 0, max(a.hi, -1 - a.lo))
        return self(divide(magnitude, b)) ^ sign(self(a))

    def _typed(self, x: Expr) -> Expr:
        if x.op == "const":
            return bitcast(x, u32) if narrow.is_narrow(x.dtype) else x
        if x.op == "var" and isinstance(x.value, Slot):
            return x
        if x.stage == Stage.LAUNCH and _is_for_the_host(x):
            if x.dtype is boolean:
                return apply("ne", self.arguments.scalar(x, u32), 0)
            return self.arguments.scalar(x, u32 if narrow.is_narrow(x.dtype) else x.dtype)
        match x.op, x.args:
            case "var", _:
                return x
            case "vote", (a,):
                return in_any_lane(self(a))
            case "lt" | "eq", (a, _) if a.dtype is index:
                return self._comparison(x.op, a)
            case "lt" | "le", (a, b) if a.dtype is i64 and (narrower := _in_one_word(x.op, a, b)) is not None:
                return self(narrower)
            case "convert", (a,) if a.dtype is index:
                if x.dtype.is_integer and x.dtype is not i64:
                    return bitcast(self(a), u32 if narrow.is_narrow(x.dtype) else x.dtype)
                return self(convert(bitcast(self(a), i32) if _is_signed_word(a) else self.wide(a), x.dtype))
            case "field", (word, *above):
                low = self(word) >> x.value
                low = low | (self(above[0]) << (32 - x.value)) if above else low
                return apply("ne", low & 0xFF, 0) if x.dtype is boolean else low
            case op, args if op in FORMULAS:
                return self(FORMULAS[op](*args))
            case "scaled", (a, scale):
                return self(convert(a, f32) * convert(scale, f32))
            case "scaled", (a, scale, zero):
                return self((convert(a, f32) - convert(zero, f32)) * convert(scale, f32))
            case "convert" | "bitcast" | "pack", (a, *_) if min(x.dtype.bits, a.dtype.bits) < 32:
                return narrow.lower(x, self, self.target)
            case "convert", (a,) if a.dtype.is_float and x.dtype is i64:
                return self(wide.truncated(a))
            case "convert", (a,) if i64 in (a.dtype, x.dtype):
                return wide.conversion(self(a), x.dtype)
            case "convert", (a,) if a.dtype.is_integer and x.dtype.is_integer:
                return bitcast(self(a), x.dtype)
            case "select", (condition, a, b):
                return choose(self(condition), self(a), self(b))
            case "min" | "max", (a, b) if x.dtype is i64:
                return self(select(a < b if x.op == "min" else b < a, a, b))
            case "min" | "max", (a, b) if self._loses_nan(x):
                return self(_extreme_or_nan(x.op, a, b))
            case "low" | "high", (a,):
                return halves(self(a))[x.op == "high"]
            case "join", (a, b):
                return join(self(a), self(b))
            case "fma", (a, b, c) if x.dtype.is_integer:
                return self(a * b + c)
            case "prng", (a,) if not self.target.has(Capability.PRNG):
                return self(lfsr_step(a))
            case "stochastic", (a, word):
                return narrow.stochastic(a, word, x.dtype, self, self.target)
            case op, (a, *_) if a.dtype is i64 and op != "bitcast":
                return wide.operation(op, *map(self, x.args))
        return rebuild(x, tuple([self(arg) for arg in x.args]))

    def _loses_nan(self, x: Expr) -> bool:
        return x.dtype is f64 or (x.dtype is f32 and not self.target.has(Capability.NAN_EXTREMES))

    def _comparison(self, op: str, difference: Expr) -> Expr:
        """Of an index with zero. Its constant moves to the other side, so that neighbours share the rest."""
        parts, constant = terms(difference)
        rest, bound = total(parts), const(-constant)
        if all(coefficient < 0 for _, coefficient in parts):
            rest, bound = -bound, -rest
        changing, fixed = partition(difference, self.changes)
        for a, b in (*[(changing, -fixed)] * (changing is not ZERO), (rest, bound), (difference, ZERO)):
            if _is_signed_word(a) and _is_signed_word(b):
                return apply(op, bitcast(self(a), i32), bitcast(self(b), i32))
        low, high = halves(self.wide(difference))
        return bitcast(high, i32) < 0 if op == "lt" else apply("eq", low | high, 0)


def _is_for_the_host(x: Expr) -> bool:
    """It knows neither the arguments' slots nor the machine's own operators, such as those that split words."""
    return all(part.op in EVALUATED and not isinstance(part.value, Slot) for part in subexpressions([x]))


def _in_one_word(op: str, a: Expr, b: Expr) -> Expr | None:
    """A comparison of a widened i32 with a number that the host knows, and can see to be out of range."""
    for word, number in ((a, b), (b, a)):
        if word.op == "convert" and word.args[0].dtype is i32 and number.stage <= Stage.LAUNCH < word.stage:
            is_above, is_below = number > i32.largest, number < i32.least
            own = (word.args[0], convert(number, i32))[:: 1 if word is a else -1]
            always, never = (is_above, is_below) if word is a else (is_below, is_above)
            return always | (~never & apply(op, *own))
    return None


def _extreme_or_nan(op: str, a: Expr, b: Expr) -> Expr:
    """`min` or `max` of floats, where the instruction for it drops a NaN."""
    if a.op == "const":
        a, b = b, a
    if b.op == "const" and not isnan(b.value):
        return select(b <= a if op == "min" else a <= b, b, a)
    neither_is_nan = node("ordered", (a, b), boolean)
    return select(neither_is_nan, apply(f"fast_{op}", a, b), nan)


def _is_signed_word(x: Expr) -> bool:
    return x.lo >= -(2**31) and x.hi < 2**31


def _is_short(x: Expr) -> bool:
    return _is_signed_word(x) or (x.lo >= 0 and x.hi < 2**32)


def _is_power_of_two(x: Expr) -> bool:
    return x.op == "const" and x.value.bit_count() == 1
