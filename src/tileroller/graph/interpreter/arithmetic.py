"""The steps that compute.

Each covers all values of its unbound leaves at once, so the same code runs a whole tensor before tiling, and lanes and
registers after it.
"""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import GraphError
from tileroller.expr import TRUE, ZERO, Expr, apply, minimum
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Dimension, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.interpreter.state import Branch
from tileroller.graph.interpreter.steps import Placed, Step
from tileroller.graph.interpreter.sweeps import Bindings
from tileroller.graph.interpreter.synchronisation import enqueue
from tileroller.graph.interpreter.transfers import Agent, Load
from tileroller.program.stages import identity

_TF32_BITS = 0xFFFFE000
_COMBINES: dict[str, np.ufunc] = {"add": np.add, "max": np.maximum, "min": np.minimum, "fast_max": np.fmax}


def assign(placed: Placed, dest: Tag, value: Expr) -> Step:
    is_counter = isinstance(placed.graph.coordinates[dest], Dimension)
    sweep = placed.sweep([value] if is_counter else [value, placed.site.offset(dest)])

    def to_counter(branch: Branch, bound: Bindings) -> None:
        (branch.counters[dest],) = branch.scalar(sweep, bound)

    def to_tile(branch: Branch, bound: Bindings) -> None:
        values, offsets = branch.evaluate(sweep, bound)
        branch.registers.array(dest)[offsets] = values

    return to_counter if is_counter else to_tile


def draw(placed: Placed) -> Step:
    state = placed.graph.coordinates.value(placed.one("source"))
    advance, take = (
        assign(placed, placed.one("source"), apply("prng", state)),
        assign(placed, placed.one("dest"), state),
    )

    def step(branch: Branch, bound: Bindings) -> None:
        advance(branch, bound)
        take(branch, bound)

    return step


def check(placed: Placed, operation: ops.Assert) -> Step:
    sweep = placed.sweep([operation.condition])

    def step(branch: Branch, bound: Bindings) -> None:
        if not branch.evaluate(sweep, bound)[0].all():
            raise GraphError(f"assertion failed: {operation.message}")

    return step


def reduce(placed: Placed, operation: ops.Reduce) -> Step:
    c, source, dest = placed.graph.coordinates, placed.one("source"), placed.one("dest")
    sweep = placed.sweep([placed.site.offset(source), placed.site.offset(dest)])
    start = identity("max" if operation.combine == "fast_max" else operation.combine, c.value(dest).dtype).value
    combine = _COMBINES[operation.combine]

    def step(branch: Branch, bound: Bindings) -> None:
        terms, results = branch.evaluate(sweep, bound)
        terms, firsts = np.unique(terms, return_index=True)  # several lanes may hold one element
        values, whole = branch.registers.array(source)[terms], branch.registers.array(dest)
        totals = np.full(len(whole), start, np.float64 if values.dtype.kind == "f" else values.dtype)
        combine.at(totals, results[firsts], values)
        whole[:] = totals

    return step


def scan(placed: Placed) -> Step:
    source, dest = placed.one("source"), placed.one("dest")

    def step(branch: Branch, bound: Bindings) -> None:
        values = branch.registers.array(source).reshape(branch.registers.shape(source))
        sums = values.cumsum(-1, np.float64 if values.dtype.kind == "f" else values.dtype)
        branch.registers.array(dest)[:] = sums.ravel()

    return step


def rearrange(placed: Placed, operation: ops.Rearrange) -> Step:
    c, source, dest = placed.graph.coordinates, placed.one("source"), placed.one("dest")
    shape, offset = c.shape(source), ZERO
    agreed = (c.value(c.along(dest)[str(c.axis(tag))]) for tag in shape[: len(shape) - len(operation.indices)])
    for position, index in zip(shape, (*agreed, *operation.indices), strict=True):
        offset = offset * c.size(position) + minimum(index, c.size(position) - 1)
    sweep = placed.sweep([offset, placed.site.offset(dest)])

    def step(branch: Branch, bound: Bindings) -> None:
        taken, offsets = branch.evaluate(sweep, bound)
        branch.registers.array(dest)[offsets] = branch.registers.array(source)[taken]

    return step


class Product:
    """Of the parts of the operands that the bound leaves select, matched up by axis.

    It is summed in f64, and rounded to the type of `dest` once.
    """

    def __init__(self, placed: Placed, operation: ops.Multiply) -> None:
        c, indexer = placed.graph.coordinates, placed.site.indexer
        self._placed, self._operation = placed, operation
        self._tiles = lhs, rhs, dest = [placed.one(role) for role in ("lhs", "rhs", "dest")]
        self._scales = placed.all("lhs_scale"), placed.all("rhs_scale")
        agent = Agent.MATRIX_UNIT if operation.asynchronous else Agent.LANES
        self._loads = [
            Load(placed, view, placed.one(role), TRUE, agent)
            for role in ("lhs", "rhs")
            for view in placed.all(f"{role}_view")
        ]
        positions = {tile: {axis: indexer.index(tag) for axis, tag in c.along(tile).items()} for tile in self._tiles}
        self._positions = {
            tile: {axis: placed.sweep([x]) for axis, x in own.items()} for tile, own in positions.items()
        }
        leaves = referenced(*(x for own in positions.values() for x in own.values()))
        self._selectors = [leaf for leaf in leaves if leaf in placed.site.bound]

        in_lhs, in_rhs, in_dest = (c.along(tile) for tile in (lhs, rhs, dest))
        batch = [axis for axis in in_dest if axis in in_lhs and axis in in_rhs]
        rows, columns = (
            [axis for axis in in_dest if axis not in in_rhs],
            [axis for axis in in_dest if axis not in in_lhs],
        )
        depth = [axis for axis in in_lhs if axis not in in_dest]
        self._groups = (batch, rows, depth), (batch, depth, columns), (batch, rows, columns)

    def __call__(self, branch: Branch, bound: Bindings) -> None:
        reads = [access for load in self._loads for access in load(branch, bound)]
        if self._operation.asynchronous:
            enqueue(branch, "multiply", reads)
        tables, key = branch.cluster.tables, (self, *(bound[leaf] for leaf in self._selectors))
        if key not in tables:
            tables[key] = [self._matrices(*pair, branch, bound) for pair in zip(self._tiles, self._groups, strict=True)]
        *operands, part = tables[key]
        lhs, rhs = (self._operand(side, offsets, branch) for side, offsets in enumerate(operands))
        result, product = branch.registers.array(self._tiles[-1]), lhs @ rhs
        if result.dtype.kind == "i":  # so that the sum wraps
            product = product.astype(np.int64)
        result[part] = product + result[part] if self._operation.accumulates else product

    def _matrices(self, tile: Tag, groups: tuple[list[str], ...], branch: Branch, bound: Bindings) -> NDArray[np.int64]:
        """The offsets of the tile's selected elements, as a stack of matrices."""
        shape, positions = branch.registers.shape(tile), self._positions[tile]
        selected = {axis: np.unique(branch.evaluate(sweep, bound)[0]) for axis, sweep in positions.items()}
        offsets: NDArray[np.int64] = np.arange(prod(shape)).reshape(shape)[np.ix_(*selected.values())]
        offsets = offsets.transpose([list(selected).index(axis) for group in groups for axis in group])
        return offsets.reshape([prod(len(selected[axis]) for axis in group) for group in groups]).copy()

    def _operand(self, side: int, offsets: NDArray[np.int64], branch: Branch) -> NDArray[Any]:
        values = branch.registers.array(self._tiles[side])[offsets]
        if self._operation.instruction in self._placed.machine.tf32_instructions:
            values = (values.view(np.uint32) & _TF32_BITS).view(np.float32)  # even if that makes a NaN infinite
        values = values.astype(np.float64)
        coding = [self._coding(tile, self._tiles[side], offsets, branch) for tile in self._scales[side]]
        return (values - sum(coding[1:])) * coding[0] if coding else values

    @staticmethod
    def _coding(tile: Tag, operand: Tag, offsets: NDArray[np.int64], branch: Branch) -> NDArray[np.float64]:
        """Scales or zeros. They may have just one for all of the depth."""
        sharing = prod(branch.registers.shape(operand)) // prod(branch.registers.shape(tile))
        return np.asarray(branch.registers.array(tile)[offsets // sharing], np.float64)
