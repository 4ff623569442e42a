"""The values that the tuner gives a launch. What an array gets depends on how the launch uses it.

operands of products   1 or 2, with a sign, times a power of two. Sums are then exact, and a missing term shows
terms of reductions    eighths, never 0. Large ones are rare, so a maximum shows whether all were seen
indices                inside their axes, and different as far as possible
parts of a Quantized   an order is a permutation, scales are positive, and no code equals its zero
lengths                integers that positions are compared with: rising, from a quarter of the axis to all of it
tables of groups       uneven groups that take all rows
"""

from collections.abc import Iterable, Sequence
from math import log2, prod

import numpy as np

from tileroller.expr import Expr, subexpressions
from tileroller.expr.algebra import READ
from tileroller.numerics.types import DType, e8m0
from tileroller.program.program import Store, stages_in, stages_of
from tileroller.program.sizes import Sizes
from tileroller.program.stages import DEPTH, HEIGHT_STEP, Computed, Contract, Memory, Reduce, position, reads
from tileroller.program.tables import Table
from tileroller.program.tensor import Strided

_LONG_SUM = 2**14  # from here on terms are all of one size, so that a sum in 14 bits stays exact
_DECAY = 0.75  # of the share of terms, from one size to the next
_QUANTILES = 2**15
_ZEROS = np.array([-4, -3, 0], np.int8)  # with these, positive codes give positive values


class Inputs:
    def __init__(self, stores: Sequence[Store], sizes: Sizes) -> None:
        formulas = [x for store in stores for x in store.update.formulas]
        stages = stages_of(formulas)
        loads = reads(everything := [*formulas, *(x for stage in stages for x in stage.formulas)])
        self.names = list(dict.fromkeys(x.value.name for x in loads if isinstance(x.value, Memory)))
        self._terms = {memory.name for stage in stages for memory in _entering(stage.formulas)}
        self._operands: dict[str, Table] = {}
        for product in stages_in(formulas, Contract):
            for operand in product.formulas:
                for memory in _entering([operand]):
                    values = _operand_values(memory.dtype, operand, sizes.of(product.length))
                    self._operands.setdefault(memory.name, values)
        self.index_limits: dict[str, int] = {}  # the shortest axis that each array of indices leads into
        accesses = [(x.args[1:], x.value.shape) for x in loads] + [(s.update.indices, s.memory.shape) for s in stores]
        for indices, shape in accesses:
            for index, size in zip(indices, shape, strict=True):
                for memory in (memory for memory in _entering([index]) if memory.dtype.is_integer):
                    limit = self.index_limits.get(memory.name, int(memory.dtype.largest))
                    self.index_limits[memory.name] = min(limit, sizes.of(size))
        self._length_limits = _length_limits(stages, sizes) | _required_limits(everything, sizes)
        self._group_rows = {
            groups[0].name: sizes.of(store.update.shape[groups[1]])
            for store in stores
            if (groups := store.update.groups)
        }

    def shrink_indices(self) -> bool:
        """For a function that computes with them. False once they are all 0."""
        if both := self._length_limits.keys() & self.index_limits.keys():  # these are first taken for indices
            self._length_limits = {name: x for name, x in self._length_limits.items() if name not in both}
            return True
        has_room = any(limit > 1 for limit in self.index_limits.values())
        self.index_limits = {name: limit // 2 for name, limit in self.index_limits.items()}
        return has_room

    def values(self, name: str, tensor: Strided, random: np.random.Generator, *, has_signs: bool) -> Table:
        if name.endswith(".order"):
            return random.permuted(np.broadcast_to(np.arange(tensor.shape[-1], dtype=np.int32), tensor.shape), axis=-1)
        if name in self._group_rows:
            return _group_table(self._group_rows[name], tensor.shape, random)
        if name.endswith(".zeros"):
            return np.asarray(random.choice(_ZEROS, tensor.shape))
        if name in self._length_limits:
            limit = min(self._length_limits[name], int(tensor.dtype.largest))
            lengths = np.sort(random.integers(limit // 4, limit + 1, prod(tensor.shape)))
            return lengths.reshape(tensor.shape).astype(tensor.dtype.numpy)
        if name in self.index_limits:
            limit, count = max(self.index_limits[name], 1), prod(tensor.shape)
            places = random.choice(max(limit, count), count, replace=False) % limit
            return places.reshape(tensor.shape).astype(tensor.dtype.numpy)
        if name in self._operands:
            table = self._operands[name]
        elif name in self._terms and prod(tensor.shape) > 1 and tensor.dtype is not e8m0 and tensor.dtype.kind != "b":
            table = _term_values(tensor.dtype)
        else:
            table = _other_values(tensor)
        if not has_signs or name.endswith((".scales", ".outer_scale")):
            table = table[table.astype(np.float32) > 0]
        return np.asarray(table[random.integers(len(table), size=tensor.shape, dtype=np.uint16)])


def _group_table(rows: int, shape: tuple[int, ...], random: np.random.Generator) -> Table:
    """As `RowGroup` has it. The largest of many groups has about three times the mean."""
    heights, boundaries = shape
    shares = random.lognormal(0, 0.5, boundaries - 1)
    lengths = np.append(0, random.multinomial(rows, shares / shares.sum()))
    return np.cumsum(-(-lengths // np.maximum(HEIGHT_STEP * np.arange(heights), 1)[:, None]), 1, np.int32)


def _length_limits(stages: Iterable[Computed], sizes: Sizes) -> dict[str, int]:
    """For each array of integers that are bounds on the positions along an axis, the longest such axis."""
    limits: dict[str, int] = {}
    for stage in stages:
        extents = {position(d): size for d, size in enumerate(stage.shape, -len(stage.shape))}
        extents |= {DEPTH: stage.length} if isinstance(stage, Reduce | Contract) else {}
        for test in (
            x for x in subexpressions(stage.formulas) if x.op in ("lt", "le") and not x.args[0].dtype.is_float
        ):
            loads = [x for x in reads([test]) if isinstance(x.value, Memory) and x.dtype.is_integer]
            for place in (test.variables & extents.keys()).difference(*(x.variables for x in loads)):
                for name in (x.value.name for x in loads):
                    limits[name] = max(limits.get(name, 0), sizes.of(extents[place]))
    return limits


def _required_limits(formulas: Iterable[Expr], sizes: Sizes) -> dict[str, int]:
    """For each array of integers that would stop the kernel by passing a size."""
    checks = (x.args[1] for x in subexpressions(formulas) if x.op == "asserted")
    tests = (x for x in subexpressions(checks) if x.op == "le" and x.args[0].dtype.is_integer)
    return {
        x.value.name: sizes.of(test.args[1])
        for test in tests
        for x in reads(test.args[:1])
        if isinstance(x.value, Memory)
        and test.args[1].variables
        and sizes.knows(test.args[1])
        and not reads(test.args[1:])
    }


def _entering(formulas: Iterable[Expr]) -> list[Memory]:
    """Those whose values are computed with, and not only used to find others."""
    pending, seen, found = list(formulas), set[Expr](), dict[Memory, None]()
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            if x.op != READ:
                pending += x.args
            elif isinstance(x.value, Computed):
                pending += x.value.formulas
            else:
                found[x.value] = None
    return list(found)


def _operand_values(dtype: DType, operand: Expr, depth: int) -> Table:
    """So small that a sum is about 1, where the types allow it: larger ones would saturate many functions."""
    sizes, exponent = np.array([1.0] if depth > _LONG_SUM else [1.0, 2.0]), -round(log2(max(depth, 1)) / 4 + 0.7)
    if dtype is e8m0:
        return np.asarray(np.ldexp(sizes, exponent - 1), dtype.numpy)
    nodes = subexpressions([operand])
    types = {dtype, *(x.dtype for x in nodes if x.op == "convert" and x.dtype.is_float)}
    has_scale = any(x.op == "scaled" and x.args[0].dtype is dtype for x in nodes)
    exponent = max(0 if has_scale else exponent, *(t.least_exponent if t.is_float else 0 for t in types))
    return np.ldexp(sizes if dtype.kind in ("u", "b") else [*sizes, *-sizes], exponent).astype(dtype.numpy)


def _term_values(dtype: DType) -> Table:
    steps = 1 + np.floor(np.log(np.arange(1, _QUANTILES + 1) / _QUANTILES) / np.log(_DECAY))
    sizes = np.minimum(np.ldexp(steps, max(-3, dtype.least_exponent) if dtype.is_float else 0), dtype.largest)
    return (sizes if dtype.kind == "u" else np.concatenate([sizes, -sizes])).astype(dtype.numpy)


def _other_values(tensor: Strided) -> Table:
    """A single float may be a scale or a probability."""
    dtype = tensor.dtype
    if dtype is e8m0:
        return np.array([0.5, 1, 2]).astype(dtype.numpy)
    if prod(tensor.shape) == 1:
        return np.array([0.5 if dtype.is_float else 1]).astype(dtype.numpy)
    return (np.linspace(-2, 2, 200) if dtype.is_float else np.arange(4)).astype(dtype.numpy)
