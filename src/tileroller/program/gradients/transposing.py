"""Solving the indices of a read for the positions that make it.

    y[i] = x[2·i + 1]          x[j] is read by i = (j - 1) // 2, if j is odd
    y[h] = x[h // 4]           by h = 4·j + t, for each t < 4
    y[i, r] = x[i + r]         by i = j - r, for each r that leaves i inside y

Each quotient and remainder first becomes an unknown digit of its dividend. All equations are then sums, which are read
as numbers in a mixed base. An index that is no such sum, as one that is loaded, is left to the caller.
"""

from collections.abc import Mapping, Sequence
from itertools import count as numbers
from typing import NamedTuple

from tileroller.expr import ONE, TRUE, ZERO, Expr, equal, rewrite, subexpressions, substitute, variable
from tileroller.program.sizes import LIMIT, Sizes
from tileroller.program.stages import Shape, positions

_DIVISIONS = ("floordiv", "mod")


class Range(NamedTuple):
    start: Expr
    length: Expr


class Transposition:
    """For `indices` into an array of `shape`, which are formulas in positions with these `extents`. None is empty."""

    def __init__(self, indices: Sequence[Expr], shape: Shape, extents: Mapping[Expr, Expr], sizes: Sizes) -> None:
        self._sizes, self._numbers = sizes, numbers()
        self._ranges: dict[Expr, Range] = {}
        self._unknown: dict[Expr, None] = {}
        self._solved: dict[Expr, Expr] = {}  # each in terms of those before it
        self._needed: set[Expr] = set()  # by those, so that an unknown among them must stay free
        self._digits: dict[Expr, Expr] = {}  # for quotients and remainders
        self._tests: list[Expr] = []
        self._renamed = {x: ZERO if extent is ONE else self._new(ZERO, extent) for x, extent in extents.items()}
        places = positions(shape)
        self._ranges |= {
            place: Range(ZERO, size) for place, size in zip(places, shape, strict=True) if place is not ZERO
        }

        own = {d: substitute(sizes.resolve(x), self._renamed) for d, x in enumerate(indices)}
        regular = {d: x for d, x in own.items() if self._is_regular(x)}
        sums, dividends = self._without_divisions(list(regular.values()))
        for d, x in zip(regular, sums, strict=True):
            self._solve(x, places[d])
        for dividend, digits in reversed(dividends):
            self._solve(dividend, digits)

        free = [x for x in self._ranges if x in self._unknown]
        single = {x: self._ranges[x].start for x in free if self._is_true(equal(self._ranges[x].length, 1))}
        free = [x for x in free if x not in single]
        self._values = single | {x: x + self._ranges[x].start for x in free}
        for x, value in self._solved.items():
            self._values[x] = substitute(value, self._values)
        self.free = {
            x: self._ranges[x].length for x in free
        }  # each counts from 0, and all their values read the element
        self.is_inside = [substitute(test, self._values) for test in self._tests]
        self.irregular = {d: self.moved(indices[d]) for d in own if d not in regular}

    def moved(self, formula: Expr) -> Expr:
        """From the reader's positions to the array's, and those that are `free`."""
        renamed = substitute(self._sizes.resolve(formula), self._renamed)
        return substitute(self._in_digits(renamed), self._values)

    def _new(self, start: Expr, length: Expr) -> Expr:
        hi = start.hi + length.hi - 1 if start is ZERO else LIMIT
        x = variable(("unknown", next(self._numbers)), lo=0 if start.lo >= 0 else -LIMIT, hi=min(max(hi, 1), LIMIT))
        self._ranges[x], self._unknown[x] = Range(start, length), None
        return x

    def _is_regular(self, index: Expr) -> bool:
        knows = self._sizes.knows

        def is_allowed(x: Expr) -> bool:
            is_scaled = (x.op == "mul" and any(map(knows, x.args))) or (x.op in _DIVISIONS and knows(x.args[1]))
            return x.op not in ("read", "asserted") and (knows(x) or x in self._ranges or x.op == "sum" or is_scaled)

        return all(map(is_allowed, subexpressions([index])))

    def _in_digits(self, x: Expr) -> Expr:
        return rewrite(x, lambda each: self._digits.get(each, each)) if self._digits else x

    def _without_divisions(self, indices: list[Expr]) -> tuple[list[Expr], list[tuple[Expr, Expr]]]:
        """With each dividend, innermost first, and the same in its digits."""
        dividends, known = [], self._sizes
        while found := [x for x in subexpressions(indices) if x.op in _DIVISIONS and not known.knows(x)]:
            dividend, divisors = found[0].args[0], list[Expr]()
            for divisor in sorted({x.args[1]: None for x in found if x.args[0] is dividend}, key=known.of):
                if not divisors or self._is_true(equal(divisor % divisors[-1], 0)):
                    divisors.append(divisor)
            least, greatest = self._bounds(dividend)
            first = ZERO if self._is_true((least >= 0) & (least < divisors[-1])) else least // divisors[-1]
            is_even = first is ZERO and self._is_true(equal((greatest + 1) % divisors[-1], 0))
            length = (greatest + 1) // divisors[-1] if is_even else greatest // divisors[-1] + 1 - first
            quotient = self._new(first, length)
            whole = quotient * divisors[-1]
            remainders = []
            for upper, lower in zip(divisors[::-1], [*divisors[-2::-1], ONE], strict=True):
                self._digits[dividend // upper] = quotient
                remainders.append((upper, whole))
                digit = self._new(ZERO, upper // lower)
                quotient, whole = quotient * (upper // lower) + digit, whole + digit * lower
            self._digits |= {dividend % divisor: whole - above for divisor, above in remainders}
            dividends.append((dividend, whole))
            indices = list(map(self._in_digits, indices))
        return indices, dividends

    def _is_true(self, condition: Expr) -> bool:
        """It is assumed only if so, since the other way is right either way."""
        return bool(self._sizes.of(condition)) and self._sizes.holds(condition)

    def _weights(self, x: Expr) -> tuple[dict[Expr, Expr], Expr]:
        """Of the variables in a sum; and its rest."""
        zeros = {var: ZERO for var in self._ranges if var in x.variables}
        rest = substitute(x, zeros)
        return {var: substitute(x, zeros | {var: ONE}) - rest for var in zeros}, rest

    def _bounds(self, x: Expr) -> tuple[Expr, Expr]:
        weights, least = self._weights(x)
        greatest = least
        for var, weight in weights.items():
            start, length = self._ranges[var]
            low, high = start * weight, start * weight + (length - 1) * weight
            low, high = (low, high) if self._sizes.holds(weight >= 0) else (high, low)
            least, greatest = least + low, greatest + high
        return least, greatest

    def _solve(self, x: Expr, target: Expr) -> None:
        """For as many of the unknowns in `x` as have one solution. Those in `target` stay free."""
        known, ranges = self._sizes, self._ranges
        weights = {
            var: weight for var, weight in self._weights(x)[0].items() if var in self._unknown.keys() - self._needed
        }
        weights = {var: weight for var, weight in weights.items() if not known.holds(equal(weight, 0))}
        signs = {var: 1 if known.holds(weight > 0) else -1 for var, weight in weights.items()}
        steps = {var: weight * signs[var] for var, weight in weights.items()}
        digits = self._nested(steps)
        origins = {var: ranges[var].start + (ranges[var].length - 1) * (signs[var] < 0) for var in digits}
        rest = target - substitute(x, origins)
        self._needed |= rest.variables
        least, greatest = self._bounds(rest)
        self._require(rest >= 0, least >= 0)
        for var in reversed(digits):
            step, length = steps[var], ranges[var].length
            self._require(rest < step * length, greatest < step * length)
            self._solved[var] = origins[var] + signs[var] * (rest // step)
            del self._unknown[var]
            rest, greatest = rest % step, step - 1
        self._require(equal(rest, 0), equal(greatest, 0) if digits else equal(greatest, 0) & equal(least, 0))

    def _nested(self, steps: Mapping[Expr, Expr]) -> list[Expr]:
        """The longest unknowns that are digits of one number, least significant first."""
        known, chosen = self._sizes, list[Expr]()
        for var in sorted(steps, key=lambda var: -known.of(self._ranges[var].length)):
            trial = sorted([*chosen, var], key=lambda x: (known.of(steps[x]), known.of(self._ranges[x].length)))
            spans = [steps[x] * (self._ranges[x].length - 1) for x in trial]
            if all(self._is_true(sum(spans[:i], ZERO) < steps[x]) for i, x in enumerate(trial)):
                chosen = trial
        return chosen

    def _require(self, test: Expr, is_certain: Expr) -> None:
        if test is not TRUE and not self._is_true(is_certain):
            self._tests.append(test)
