"""Rewriting expressions for the machine, which has 32- and 64-bit values and conditions, and nothing else.

An index becomes one word or two, as its range allows. What is known at launch becomes an argument.
"""

from tileroller.codegen import narrow
from tileroller.codegen.arguments import Arguments
from tileroller.codegen.lane.words import halves, join
from tileroller.errors import GraphError
from tileroller.expr import (
    ZERO,
    Expr,
    Stage,
    apply,
    assume,
    bitcast,
    const,
    convert,
    node,
    select,
    terms,
    total,
    variable,
)
from tileroller.expr.algebra import rebuild
from tileroller.expr.division import divide
from tileroller.numerics.types import boolean, f64, i32, i64, index, u32
from tileroller.targets import Target


class Lowering:
    def __init__(self, target: Target) -> None:
        self.target, self.arguments = target, Arguments()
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
            return join(self(x), const(0, u32) if x.lo >= 0 else _sign(self(x)))
        if x.stage == Stage.LAUNCH and x.op != "sum":
            return self.arguments.scalar(x, i64)
        match x.op, x.args:
            case "sum", _:
                parts, constant = terms(x)
                result = const(0, i64)
                for atom, coefficient in sorted(parts, key=lambda term: term[0].stage):
                    short = _is_short(atom * coefficient)
                    result += self.wide(atom * coefficient) if short else self._product(atom, const(coefficient))
                return result + constant
            case "mul", (a, b):
                return self._product(a, b)
            case "assume", (a,):
                return self.wide(a)
            case "select", (condition, a, b):
                return _select(self(condition), self.wide(a), self.wide(b))
            case "min" | "max", (a, b):
                return self.wide(select(a < b if x.op == "min" else b < a, a, b))
            case "floordiv", (a, b) if _is_power_of_two(b) and b.value < 2**32:
                (low, high), shift = halves(self.wide(a)), b.value.bit_length() - 1
                return join(low >> shift | high << 32 - shift, bitcast(bitcast(high, i32) >> shift, u32))
        raise GraphError(f"{x} does not fit 32 bits, and has no 64-bit form")

    def _product(self, a: Expr, b: Expr) -> Expr:
        (a0, a1), (b0, b1) = halves(self.wide(a)), halves(self.wide(b))
        if b0.op == "const" and b0.value == 1 and b1.op == "const" and b1.value == 0:
            return join(a0, a1)
        return join(_times(a0, b0), apply("mulhi", a0, b0) + _times(a0, b1) + _times(a1, b0))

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
                return self(a) & b.value - 1 if _is_power_of_two(b) else self(a) - _times(self(a // b), self(b))
            case "floordiv", (a, b):
                return self._quotient(a, b)
        raise GraphError(f"no code can be generated for the index {x}")

    def _sum(self, x: Expr) -> Expr:
        """Terms of one stage are added first, so that neighbouring addresses share all but their last steps."""
        parts, constant = terms(x)
        result = const(0, u32)
        for stage in (Stage.LAUNCH, Stage.UNIFORM, Stage.LANE):
            subtotal = const(0, u32)
            for atom, coefficient in sorted((t for t in parts if t[0].stage == stage), key=lambda term: term[1] < 0):
                term = _times(self(atom), const(abs(coefficient), u32))
                subtotal = subtotal + term if coefficient > 0 else subtotal - term
            result += subtotal
        return result + constant

    def _quotient(self, a: Expr, b: Expr) -> Expr:
        if _is_power_of_two(b) and b.value < 2**32:
            shift = int(b).bit_length() - 1
            if _is_short(a):
                return self(a) >> shift if a.lo >= 0 else bitcast(bitcast(self(a), i32) >> shift, u32)
            low, high = halves(self.wide(a))
            return low >> shift | high << 32 - shift
        if a.lo >= 0:
            return self(divide(a, b))
        magnitude = assume(select(a < 0, -1 - a, a), 0, max(a.hi, -1 - a.lo))
        return self(divide(magnitude, b)) ^ _sign(self(a))

    def _typed(self, x: Expr) -> Expr:
        if x.op == "const":
            return bitcast(x, u32) if narrow.is_narrow(x.dtype) else x
        if x.stage == Stage.LAUNCH and x.op != "pack":
            if x.dtype is boolean:
                return apply("ne", self.arguments.scalar(x, u32), 0)
            return self.arguments.scalar(x, u32 if narrow.is_narrow(x.dtype) else x.dtype)
        match x.op, x.args:
            case "var", _:
                return x
            case "lt" | "eq", (a, _) if a.dtype is index:
                return self._comparison(x.op, a)
            case "convert", (a,) if a.dtype is index:
                if x.dtype.is_float:
                    return self(convert(convert(a, i32), x.dtype)) if _is_signed_word(a) else self._too_wide(a)
                return self.wide(a) if x.dtype is i64 else bitcast(self(a), x.dtype)
            case "convert", (a,) if a.dtype.is_integer and x.dtype.is_integer and a.dtype.bits >= x.dtype.bits >= 32:
                return bitcast(halves(self(a))[0] if a.dtype is i64 else self(a), x.dtype)
            case "convert" | "bitcast" | "pack", (a, *_) if narrow.is_narrow(x.dtype) or narrow.is_narrow(a.dtype):
                return narrow.lower(x, self, self.target)
            case "select", (condition, a, b):
                return _select(self(condition), self(a), self(b))
            case "low" | "high", (a,):
                return halves(self(a))[x.op == "high"]
            case "join", (a, b):
                return join(self(a), self(b))
        return rebuild(x, tuple([self(arg) for arg in x.args]))

    def _too_wide(self, x: Expr) -> Expr:
        raise GraphError(f"{x} may not fit 32 bits, so it cannot become a float")

    def _comparison(self, op: str, difference: Expr) -> Expr:
        """Of an index with zero. Its constant moves to the other side, so that neighbours share the rest."""
        parts, constant = terms(difference)
        rest, bound = total(parts), const(-constant)
        if all(coefficient < 0 for _, coefficient in parts):
            rest, bound = -bound, -rest
        for a, b in ((rest, bound), (difference, ZERO)):
            if _is_signed_word(a) and _is_signed_word(b):
                return apply(op, bitcast(self(a), i32), bitcast(self(b), i32))
        low, high = halves(self.wide(difference))
        return bitcast(high, i32) < 0 if op == "lt" else apply("eq", low | high, 0)


def _is_signed_word(x: Expr) -> bool:
    return x.lo >= -(2**31) and x.hi < 2**31


def _is_short(x: Expr) -> bool:
    return _is_signed_word(x) or (x.lo >= 0 and x.hi < 2**32)


def _is_power_of_two(x: Expr) -> bool:
    return x.op == "const" and x.value.bit_count() == 1


def _sign(word: Expr) -> Expr:
    return bitcast(bitcast(word, i32) >> 31, u32)


def _times(a: Expr, b: Expr) -> Expr:
    return a << b.value.bit_length() - 1 if _is_power_of_two(b) else a * b


def _select(condition: Expr, a: Expr, b: Expr) -> Expr:
    if a.dtype not in (i64, f64):
        return select(condition, a, b)
    low, high = (select(condition, *pair) for pair in zip(halves(a), halves(b), strict=True))
    return bitcast(join(low, high), a.dtype)
