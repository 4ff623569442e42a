"""Tracing `@` and `einsum`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product as product_of
from operator import mul
from string import ascii_letters

from tileroller.expr import Expr, apply, convert, select, subexpressions
from tileroller.expr.algebra import READ
from tileroller.numerics.types import DType, bf16, boolean, f16, f32, i4, i8, i32, wider, working_type
from tileroller.program.sizes import count
from tileroller.program.stages import DEPTH, Contract, Map, Reduce, Shape, at, positions, unflattened
from tileroller.tracing.decoding import in_stored_order, without_scales_of_rows
from tileroller.tracing.promotion import Strength, in_type
from tileroller.tracing.recording import refuse, sizes
from tileroller.tracing.value import Value, broadcast, broadcast_index, computed, named, result_type

Labelled = tuple[Value, Sequence[str]]  # an array, and a letter for each of its dimensions


def product(a: Value, b: Value) -> Value:
    """With NumPy's rules for vectors and batches."""
    if not a.ndim or not b.ndim or not sizes().unify(a.sizes[-1], b.sizes[-min(b.ndim, 2)]):
        shapes = f"{a.example_shape} and {b.example_shape}"
        refuse(f"cannot multiply shapes {shapes}: the first's columns must match the second's rows")
    batch, rows, columns = broadcast(a.sizes[:-2], b.sizes[:-2]), a.sizes[-2:-1], b.sizes[1:][-1:]
    own = positions(shape := batch + rows + columns)
    depth = a.sizes[-1]
    left = _indices(a, (*own[: len(batch) + len(rows)], DEPTH), (*batch, *rows, depth))
    right = _indices(b, (*own[: len(batch)], DEPTH, *own[len(batch) + len(rows) :]), (*batch, depth, *columns))
    return _contracted(shape, depth, (a, left), (b, right))


def _indices(value: Value, places: Sequence[Expr], shape: Sequence[Expr]) -> list[Expr]:
    """For `places` in a `shape` that it broadcasts to."""
    return [broadcast_index(places[d], value.sizes[d], shape[d]) for d in range(-value.ndim, 0)]


def _may_overflow_f16(x: Expr) -> bool:
    """A narrow scale uses all its range, whatever the size of the values."""
    return (
        x.op == "scaled"
        and x.args[1].dtype.bits == 8
        and x.args[0].dtype.largest * x.args[1].dtype.largest > f16.largest
    )


def _contracted(shape: Shape, length: Expr, *sides: tuple[Value, Sequence[Expr]]) -> Value:
    (a, left), (b, right) = sides
    dtype = common = _common_type(a.dtype, b.dtype)
    if dtype is i8 and (a.is_quantized or b.is_quantized):
        dtype = common = bf16
    if dtype is f16 and any(map(_may_overflow_f16, subexpressions([a.element, b.element]))):
        common = bf16
    # Past the end of the sum a code is 0, so one operand at least must then be 0 too.
    has_two_zeros = all(any(len(x.args) == 3 and x.op == "scaled" for x in subexpressions([y.element])) for y in (a, b))
    a = computed(a.sizes, common, a.element) if has_two_zeros else a
    sums = []
    for first, second in product_of(_operands(a, common), _operands(b, common)):
        operands = _in_stored_order(
            [at(first, left), at(second, right)], length, [(first, a, left), (second, b, right)]
        )
        (x, own), (y, other) = map(without_scales_of_rows, operands)
        x, y = (convert(z, common) if z.op == "mul" else z for z in (x, y))  # an outer scale that varies along the sum
        total = named(Contract(shape, x, y, length, i8 if x.dtype is y.dtype is i8 else common))
        sums.append(reduce(mul, own + other, convert(total, f32) if own + other and total.dtype is i32 else total))
    return computed(shape, i32 if dtype is i8 else dtype, sum(sums[1:], sums[0]))


def _in_stored_order(
    operands: list[Expr], length: Expr, sources: Sequence[tuple[Expr, Value, Sequence[Expr]]]
) -> list[Expr]:
    """A sum may be taken in any order, so the other operand is reordered in place of a quantized one."""
    for number in (1, 0):
        if found := in_stored_order(operands[number], length):
            (stored, depth), (element, value, indices) = found, sources[1 - number]
            other = at(operands[1 - number], (), depth)
            along = [d for d, x in enumerate(indices, -len(indices)) if DEPTH in x.variables]
            is_shared = all(var is DEPTH or sizes().knows(var) for var in depth.variables)
            if is_shared and element.op == READ and len(along) == 1 and indices[along[0]] is DEPTH:
                places = list(positions(value.sizes))  # as a stage of its own, it can be gathered once for all tiles
                places[along[0]] = at(depth, (), places[along[0]])
                other = at(named(Map(value.sizes, at(element, places))), indices)
            return [other, stored] if number else [stored, other]
    return operands


def _can_multiply(a: DType, b: DType) -> bool:
    return all(t.is_float or t.bits <= 8 for t in (a, b)) and (a.is_float or b.is_float or {a, b} <= {i4, i8})


def _common_type(a: DType, b: DType) -> DType:
    """One that holds both exactly, and that every GPU multiplies."""
    if not _can_multiply(a, b):
        refuse(f"cannot multiply {a} by {b}; give floats, or i8 on both sides")
    return i8 if a is b is i8 else wider(a, b) if max(a.bits, b.bits) > 8 else bf16


def _operands(value: Value, common: DType) -> list[Expr]:
    """Rounded to its own type. E8M0 scales need the range of bf16, and an f16 needs two of those to keep its bits."""
    if value.is_quantized and value.element.op in ("scaled", "mul"):
        return [value.element]
    rounded = in_type(value.element, value.dtype, value.dtype)
    operand = rounded if rounded.op == READ else named(Map(value.sizes, rounded))
    if operand.dtype is not f16 or common is not bf16:
        return [operand]
    whole = convert(operand, f32)
    high = convert(whole, bf16)
    return [high, convert(select(apply("abs", whole) <= f16.largest, whole - convert(high, f32), 0), bf16)]


def einsum(subscripts: object, values: Sequence[Value]) -> Value:
    """From left to right, two arrays at a time."""
    labels, wanted = _parse(subscripts, values)
    lengths: dict[str, Expr] = {}
    for value, own in zip(values, labels, strict=True):
        for letter, size in zip(own, value.sizes, strict=True):
            known = lengths.get(letter, size)
            if not (sizes().unify(known, size) or 1 in (sizes().of(known), sizes().of(size))):
                refuse(f"{letter} in {subscripts!r} stands for both {sizes().of(known)} and {sizes().of(size)}")
            (lengths[letter],) = broadcast((known,), (size,))
    first, *others = zip(values, labels, strict=True)
    result: Labelled = first if others else (_summed([first], wanted, lengths), wanted)
    for number, other in enumerate(others, 2):
        needed = {*wanted, *(letter for own in labels[number:] for letter in own)}
        kept = [x for x in dict.fromkeys([*result[1], *other[1]]) if x in needed] if labels[number:] else wanted
        result = _summed([result, other], kept, lengths), kept
    return result[0]


def _parse(subscripts: object, values: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """Dimensions that an ellipsis stands for get numbers, from the right."""
    text, word = str(subscripts).replace(" ", ""), r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    inputs, arrow, output = text.partition("->")
    if not isinstance(subscripts, str) or not re.fullmatch(f"{word}(,{word})*(->{word})?", text):
        refuse(f"the subscripts are {subscripts!r:.60}; give letters, as in 'mk,kn->mn'")
    if len(terms := inputs.split(",")) != len(values):
        refuse(f"{subscripts!r} is for {len(terms)} arrays, and {len(values)} are given")

    def spelled(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *map(str, range(-hidden * bool(dots), 0)), *after]

    labels = [spelled(term, value.ndim - len(term) + 3) for term, value in zip(terms, values, strict=True)]
    for own, value in zip(labels, values, strict=True):
        if len(own) != value.ndim:
            refuse(f"{subscripts!r} has {len(own)} subscripts for {value!r}")
    counts = Counter(letter for own in labels for letter in own)
    hidden = sum(letter not in ascii_letters for letter in counts)
    single = "".join(sorted(letter for letter, times in counts.items() if times == 1 and letter in ascii_letters))
    wanted = spelled(output if arrow else f"...{single}", hidden)
    if len(set(wanted)) < len(wanted) or set(wanted) - set(counts) or (hidden and "-1" not in wanted):
        refuse(f"the result of {subscripts!r} must have any ..., and letters of the operands, each once")
    return labels, wanted


def _summed(operands: Sequence[Labelled], kept: Sequence[str], lengths: Mapping[str, Expr]) -> Value:
    """The last operand gives the order of the terms: it is usually the weight, and in that order contiguous."""
    shape, values = tuple(lengths[letter] for letter in kept), [value for value, _ in operands]
    summed = [x for x in dict.fromkeys(x for _, own in reversed(operands) for x in own) if x not in kept]
    places = dict(zip(kept, positions(shape), strict=True))
    places |= zip(summed, unflattened(DEPTH, [lengths[letter] for letter in summed]), strict=True)
    sides = [(value, _indices(value, [places[x] for x in own], [lengths[x] for x in own])) for value, own in operands]
    length = count(lengths[letter] for letter in summed)
    if summed and len(operands) == 2 and _can_multiply(*(value.dtype for value in values)):
        first, second = (set(own) & set(kept) for _, own in operands)
        if first != second:  # or else it has neither rows nor columns
            return _contracted(shape, length, *sides)
    dtype = result_type(values, Strength.ARRAY)
    wide = i32 if dtype is boolean else working_type(dtype)
    element = reduce(mul, (at(in_type(value.element, value.default_type, wide), own) for value, own in sides))
    if summed:
        element, dtype = named(Reduce(shape, element, "add", length)), wide if dtype.is_integer else dtype
    return computed(shape, dtype, convert(element, boolean) if dtype is boolean else element)
