"""Choosing what a schedule leaves out."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from tileroller.command.problem import VECTOR_BYTES, Problem
from tileroller.errors import Unfit
from tileroller.passes.plan import PANEL_BYTES, Plan
from tileroller.schedule import Schedule
from tileroller.targets import Capability, Target
from tileroller.tuning.aligning import aligned
from tileroller.tuning.operands import families
from tileroller.tuning.plans import instruction_shape, make_plan

_SIDES = (256, 128, 64, 32, 16)
_GROUP_ROWS = 2048
_EDGE_COST = 96  # loading one more row or column of a tile takes as long as computing this many elements


@dataclass(frozen=True)
class Choice:
    problem: Problem  # that is left after the copies
    plan: Plan
    schedule: Schedule  # the same, as a user would write it
    copies: tuple["Choice", ...] = ()


def choices(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> Iterator[Choice]:
    """Those that agree with `given`, best first. Code generation may yet find that one does not fit."""
    if target.has(Capability.TENSOR_COPY) and "registers" not in (given.load_a, given.load_b):
        rest, copies = aligned(problem)
        with suppress(Unfit):
            for choice in _choices(rest, sizes, target, given) if copies else ():
                if choice.plan.uses_engine:
                    yield replace(choice, copies=tuple(_copying(copy, sizes, target) for copy in copies))
    yield from _choices(problem, sizes, target, given)


def _copying(copy: Problem, sizes: Mapping[str, int], target: Target) -> Choice:
    return next(_choices(copy, {axis: sizes[size.value] for axis, size in copy.sizes}, target, Schedule()))


def _choices(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> Iterator[Choice]:
    faults = []
    tiles = [given] if given.tile else list(_skinny(problem, sizes, target, given))
    tiles += [] if given.tile else [replace(given, tile=tile) for tile in _tiles(problem, sizes, target, given)]
    for schedule in tiles:
        try:
            plan = make_plan(problem, target, schedule)
        except Unfit as fault:
            faults.append(fault)
        else:
            yield Choice(problem, plan, _as_schedule(plan, given))
    if len(faults) == len(tiles):
        raise faults[0]


def _as_schedule(plan: Plan, given: Schedule) -> Schedule:
    order = (plan.grouped_axis, max(_GROUP_ROWS // plan.extent(plan.grouped_axis), 1)) if plan.grouped_axis else None
    schedule = replace(given, tile=plan.tile, waves=plan.waves, persistent=plan.persistent)
    schedule = replace(
        schedule, tile_order=given.tile_order or order, xcc=plan.chiplets if plan.target.chiplets > 1 else given.xcc
    )
    if plan.instruction is None:
        return schedule
    paths = {
        "load_a": plan.loads[0],
        "load_b": plan.loads[1],
        "scales": plan.scales or given.scales,
        "store": plan.store,
    }
    return replace(schedule, instruction=instruction_shape(plan), stages=plan.stages, **paths)  # type: ignore[arg-type]


def _skinny(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> Iterator[Schedule]:
    if problem.command.products:
        family, swapped = next(families(problem, target))
        if family[0].decodes_late:
            tokens = min(1 << (max(sizes["m" if swapped else "n"], 8) - 1).bit_length(), 256)
            rows, depth, waves = (64, 512, (1, 1, 4)) if tokens <= 32 else (128, 64 if tokens == 256 else 128, None)
            yield replace(
                given, tile=(tokens, rows, depth) if swapped else (rows, tokens, depth), waves=given.waves or waves
            )


def _tiles(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> list[tuple[int, ...]]:
    if not problem.command.products:
        return _elementwise_tiles(problem, sizes, given)
    operands = [operand.load.access for operand in problem.command.operands]
    element = max(max(dtype.bits for dtype in next(families(problem, target))[0][0].inputs) / 8, 0.5)
    element = 1 if element == 0.75 else element
    is_aligned = all(problem.vector_bytes(access) == VECTOR_BYTES for access in operands)
    depth = int(PANEL_BYTES // element) // (1 if is_aligned and element < 4 else 2)
    depth = max(depth, next(families(problem, target))[0][0].shape[2])
    batch = prod(sizes[axis] for axis in problem.command.axes[:-2])

    def cost(tile: tuple[int, ...]) -> tuple[bool, int]:
        m, n = tile[:2]
        rounds = -(-batch * -(-sizes["m"] // m) * -(-sizes["n"] // n) // target.compute_units)
        too_small = any(side < min(64, sizes[axis]) for axis, side in zip("mn", tile, strict=False))
        return too_small, max(rounds, 1) * (m * n + _EDGE_COST * (m + n))

    # Narrow loads take a register for each element, and plain arithmetic needs its operands in registers too.
    largest = 256 if is_aligned and element < 4 else 128
    unit = [a * b for a, b in zip(given.waves or (1, 1), given.instruction or (1, 1), strict=False)]
    sides = ({-(-side // step) * step for side in _SIDES if side <= largest} for step in unit)
    tiles = [(m, n, d) for m, n in product(*map(sorted, sides)) for d in (depth, depth // 2)]
    return sorted(tiles, key=lambda tile: (tile[2] < depth, cost(tile)))


def _elementwise_tiles(problem: Problem, sizes: Mapping[str, int], given: Schedule) -> list[tuple[int, ...]]:
    matrices = [access for access in problem.command.accesses if {"m", "n"} <= problem.strides(access).keys()]
    contiguous = {problem.contiguous_axis(access) for access in matrices}
    inner, outer = "mn" if contiguous == {"m"} or sizes["n"] == 1 else "nm"
    tiles = []
    for area in (4096, 2048, 1024):
        length = 64 if contiguous >= {"m", "n"} else min(1 << (max(sizes[inner], 32) - 1).bit_length(), area)
        extents = {inner: length, outer: area // length}
        tiles.append(
            tuple(-(-extents[axis] // waves) * waves for axis, waves in zip("mn", given.waves or (1, 1), strict=True))
        )
    return tiles
