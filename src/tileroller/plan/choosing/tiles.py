"""Tiles for kernels whose lanes do their own loading, best first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from tileroller.numerics.mx import BLOCK
from tileroller.plan.choosing.candidates import Array
from tileroller.plan.choosing.menu import Menu
from tileroller.plan.choosing.operands import can_stream, families, takes_one_tile_at_a_time
from tileroller.plan.plan import LEAST_SHARE, PANEL_BYTES, SEARCHES_IN_A_TILE, fan_in
from tileroller.plan.problem import VECTOR_BYTES, Problem
from tileroller.schedule import Schedule
from tileroller.targets import MatrixInstruction, Target

_SIDES, _ODD_SIDES = (256, 128, 64, 32, 16), (224, 192, 160, 96)
_LEAST_SIDE = 64  # below which too few waves have work
_MOST_WAVES, _SUMS_IN_A_LANE = 8, 128
_ODD_LOSS = 1.04  # such rows are fetched in shorter runs
_TALL_TILE, _MANY_ROWS, _FEW_LOADS = (8, 256), 8192, 8  # where a lane waits for an index, and then has little to do
_WORTH_SPLITTING = 1024  # a K
# Rough times, in that of one multiply-add. No timings of an AMD GPU stand behind them.
_EDGE_COST = 96  # loading an element
_MERGE_COST, _MERGE_LATENCY = 1600, 4e6  # a level of Stream-K's tree: for each element, and once


def product_schedules(
    problem: Problem, target: Target, given: Schedule, m: int, n: int, k: int, batch: int
) -> list[Schedule]:
    loads = [operand.load for operand in problem.nest.operands if operand.loads]
    instruction = families(problem, target, given.accumulation)[0][0][0]
    bits = max(8 if dtype.bits == 6 else dtype.bits for dtype in instruction.inputs)
    # Narrow loads take a register for each element, and wide operands take many anyway.
    is_light = bits < 32 and all(problem.vector_bytes(load.access, load.guard) == VECTOR_BYTES for load in loads)
    is_scaled = any(operand.value.op == "scaled" for operand in problem.nest.operands)
    least_depth = BLOCK if is_scaled or any(load.dtype.bits < 8 for load in loads) else 1
    depth = max(8 * PANEL_BYTES // bits // (2 - is_light), instruction.shape[2] * (2 if bits == 64 else 1), least_depth)
    depths = dict.fromkeys((depth, depth // 2, min(max(instruction.shape[2], least_depth, 4), depth // 2)))

    are_copied = all(operand.is_as_stored for operand in problem.nest.operands) and not is_scaled
    sides = (*_SIDES, *_ODD_SIDES * are_copied) if is_light else _SIDES[1:]
    faces = _faces(problem, target, given, instruction, sides)
    may_stream = can_stream(problem) and not (given.stream_k or given.ping_pong or given.persistent is False)
    options = list(product(faces, (False, True) if may_stream and k >= _WORTH_SPLITTING else (False,)))
    rows, columns, is_split = np.array([(*face, is_split) for face, is_split in options]).T[:, :, None]
    is_odd = np.isin(rows, _ODD_SIDES) | np.isin(columns, _ODD_SIDES)
    fan_ins = np.vectorize(fan_in)(rows * columns // (4 * instruction.lanes))

    def cost(ms: Array) -> Array:
        in_a_row = 1 if takes_one_tile_at_a_time(problem.nest) else np.ceil(n / columns)
        tiles = batch * np.ceil(ms / rows) * np.ceil(n / columns)
        rounds = np.ceil(tiles / in_a_row / target.compute_units) * in_a_row
        pieces = np.where(is_split, np.clip(target.compute_units // tiles, 1, max(k // LEAST_SHARE, 1)), 1)
        loop = rounds * k / pieces * (rows * columns + _EDGE_COST * (rows + columns))
        levels = np.maximum(np.ceil(np.log2(pieces) / np.log2(fan_ins)), 1)
        merges = is_split * levels * (_MERGE_LATENCY + _MERGE_COST * rows * columns)
        is_small = (rows < np.minimum(ms, _LEAST_SIDE)) | (columns < min(n, _LEAST_SIDE))
        return np.asarray((loop + merges) * np.where(is_small, 8, np.where(is_odd, _ODD_LOSS, 1)))

    menu = Menu(lambda numbers, ms: cost(ms)[numbers], len(options))
    ranked = [options[number] for number in menu.ranking(m)]
    schedules = []
    for each, (face, is_streamed) in product(depths, ranked):
        own = each
        if is_light and instruction.repeats_operands and prod(face) > _LEAST_SIDE**2:  # they crowd the registers
            own = max(min(each, depth // 2), least_depth)
        elif is_light and target.reads_fragments(bits) and 3 * sum(face) * PANEL_BYTES > target.lds_bytes:
            own = max(min(each, depth // 2), least_depth)  # short turns in four stages beat long ones in two
        elif is_light and target.direct_bytes == VECTOR_BYTES and min(face) < _LEAST_SIDE and sum(face) < 128:
            own = 2 * each  # so that each lane has a vector of the thin operand
        schedules.append(replace(given, tile=(*face, own), stream_k="split" if is_streamed else given.stream_k))
    return schedules


def _faces(
    problem: Problem, target: Target, given: Schedule, instruction: MatrixInstruction, sides: Sequence[int]
) -> list[tuple[int, int]]:
    """The rows and columns of tiles whose sums leave registers for the rest."""
    least = given.instruction or (max(instruction.shape[:2]) if given.waves and not instruction.reads_lds else 1,) * 2
    unit = [count * extent for count, extent in zip((given.waves or (1, 1))[:2], least, strict=False)]
    heights, widths = (sorted({-(-side // step) * step for side in sides}) for step in unit)
    least_width = max(problem.least_columns, problem.nest.block)
    faces = list(product(heights, sorted({max(width, least_width) for width in widths})))
    faces = [face for face in faces if set(face).isdisjoint(_ODD_SIDES) or not set(face).isdisjoint(_SIDES[:2])]
    faces.sort(key=lambda face: face[0] in _ODD_SIDES)
    most = _MOST_WAVES * target.wave_size * _SUMS_IN_A_LANE
    most //= 2 if instruction.repeats_operands and not instruction.is_outer_product else 1
    return [face for face in faces if prod(face) <= most] or faces


def elementwise_tiles(problem: Problem, sizes: Mapping[str, int], given: Schedule) -> list[tuple[int, ...]]:
    """A vector for each lane keeps the most loads in flight. A transpose needs whole cache lines both ways."""
    matrices = [access for access in problem.nest.accesses if {"m", "n"} <= problem.strides(access).keys()]
    contiguous = {problem.contiguous_axis(access) for access in matrices}
    inner, outer = "mn" if contiguous == {"m"} or sizes["n"] == 1 else "nm"
    narrowest = min((access.dtype.bits for access in matrices), default=32)
    transposes, is_packed = contiguous >= {"m", "n"}, narrowest < 8 or problem.nest.block > 1
    plain = SEARCHES_IN_A_TILE if problem.nest.searches else 2048 if narrowest == 8 else 1024
    loads = problem.nest.loads
    waits_for_indices = len(loads) <= _FEW_LOADS and any(x.steps > 1 for x in loads) and inner == "n" and not transposes
    is_large = waits_for_indices and not is_packed and sizes["n"] >= _TALL_TILE[1] and sizes["m"] >= _MANY_ROWS
    tiles: list[tuple[int, ...]] = [_TALL_TILE] if is_large and not given.waves else []
    for area in (8192, 4096, 1024) if transposes else (4096, 1024) if is_packed else (plain,):
        length = 64 if transposes else min(1 << (max(sizes[inner], 32) - 1).bit_length(), area)
        extents = {inner: length, outer: area // length}
        extents["n"] = max(extents["n"], problem.nest.block)
        waves = dict(zip("mn", given.waves or (1, 1), strict=False))
        tiles.append(tuple(-(-extents[axis] // waves[axis]) * waves[axis] for axis in "mn"))
    return tiles
