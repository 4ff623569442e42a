"""Tiles and waves for kernels that reduce along rows, and have no product."""

from collections.abc import Mapping
from math import gcd, prod

from tileroller.plan.nest import Fold, Load, RunningSum, is_batch
from tileroller.plan.plan import SEARCHES_IN_A_TILE, Plan
from tileroller.plan.problem import VECTOR_BYTES, Problem
from tileroller.targets import Target

_IN_A_LANE = 32  # elements: enough loads in flight to hide a barrier, in few enough registers for many waves
_FEWEST_WAVES, _MOST_WAVES = 4, 16
_LONGEST_TURN, _LONGEST_TURN_OF_A_WAVE = 8192, 1024
_WIDEST_IF_STRIDED = 64
_MANY_PAIRED, _TILE_OF_PAIRS = 1024, (16, 256)


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def is_strided(problem: Problem) -> bool:
    """Whether neighbours in memory are in different rows."""
    matrices = (
        load for load in problem.nest.all(Load) if "m" in load.axes and len(load.axes - {*problem.nest.axes[:-1]})
    )
    return next(filter(None, (problem.contiguous_axis(load.access) for load in matrices)), None) == "m"


def _pairs_vectors(problem: Problem) -> bool:
    """All rows load the same along the reduced axis, so a tile should have many of them."""
    nest = problem.nest
    tiled = [axis for x in nest.accesses if "m" in x.all_axes for axis in x.all_axes - {"m"} if not is_batch(axis)]
    return not (tiled or nest.resident or nest.all(RunningSum))


def fold_tiles(problem: Problem, sizes: Mapping[str, int], target: Target) -> list[tuple[int, ...]]:
    """Best first."""
    nest, lanes = problem.nest, target.wave_size
    looped = {"n", *(fold.axis for fold in nest.all(Fold))} - {*nest.resident}
    longest = _power_of_two(max((sizes[axis] for axis in looped), default=1))
    if nest.searches and not (nest.resident or nest.all(RunningSum)):
        columns = min(max(longest, 8), SEARCHES_IN_A_TILE // _FEWEST_WAVES)
        rows = SEARCHES_IN_A_TILE // columns
    elif _pairs_vectors(problem) and min(sizes["m"], longest) >= _MANY_PAIRED:
        rows, columns = _TILE_OF_PAIRS
    elif is_strided(problem):
        rows = min(_power_of_two(sizes["m"]), _WIDEST_IF_STRIDED)
        turn = 2 * _FEWEST_WAVES * lanes * _IN_A_LANE // rows // (8 if nest.all(RunningSum) else 1)
        columns = problem.least_columns if nest.resident else min(max(longest, 8), turn)
        rows = min(rows, _MOST_WAVES * lanes * _IN_A_LANE // columns)
    else:
        # With long turns few rows are under way at once, and so more of each is still in the cache for the second pass.
        is_aligned = all(problem.vector_bytes(x.access, x.guard) == VECTOR_BYTES for x in nest.loads if "n" in x.axes)
        turn = _LONGEST_TURN
        while nest.loops_along_n and is_aligned and turn < 4 * _LONGEST_TURN and 4 * turn <= sizes["n"]:
            turn *= 2
        turn = _LONGEST_TURN_OF_A_WAVE if nest.all(RunningSum) else turn
        columns = max(problem.least_columns, min(longest, turn if not nest.resident else 1024), 8)
        rows = max(
            _FEWEST_WAVES * lanes * (_IN_A_LANE if columns >= 1024 else _IN_A_LANE // 2) // _power_of_two(columns), 1
        )
        rows = min(rows, max(_power_of_two(sizes["m"]), _FEWEST_WAVES))
    height, width = problem.least_run("m"), problem.least_run("n")
    columns = _power_of_two(columns) if nest.all(RunningSum) else columns
    tiles = [(max(rows >> fewer, height), max(columns, width)) for fewer in (0, 1, 2, 3)]
    narrower = (max(columns >> fewer, problem.least_columns, width, 8) for fewer in (1, 2, 3, 5, 7))
    return [*tiles, *((tiles[-1][0], each) for each in narrower)]


def fold_waves(problem: Problem, target: Target, tile: tuple[int, ...]) -> tuple[int, int]:
    """A row stays in one wave if it can, or else its neighbours in memory do."""
    wanted = _power_of_two(-(-prod(tile) // (target.wave_size * _IN_A_LANE)))
    wanted = min(max(wanted, _FEWEST_WAVES), _MOST_WAVES)
    runs = problem.least_run("m"), max(problem.least_run("n"), 8)
    rows, columns = (extent // gcd(extent, run) for extent, run in zip(tile, runs, strict=True))
    if problem.nest.all(RunningSum):
        return gcd(rows, wanted), 1
    if is_strided(problem):
        return gcd(rows, wanted // gcd(columns, wanted)), gcd(columns, wanted)
    return gcd(rows, wanted), gcd(columns, wanted // gcd(rows, wanted))


def fold_occupancy(problem: Problem, plan: Plan) -> int:
    """A workgroup loads nothing while it reduces, so another should be there to. Left alone, ptxas takes its room."""
    nest, threads = problem.nest, plan.wave_count * plan.lanes
    matrices = [load for load in nest.all(Load) if "m" in load.axes and load.axes - {*nest.axes[:-1]}]
    is_light = len(matrices) <= 2 and len(nest.all(Fold)) <= 3 and all(x.dtype.bits <= 32 for x in nest.values)
    if not is_light or not nest.resident or prod(plan.tile) > _IN_A_LANE * threads or is_strided(problem):
        return 1
    return {256: 3, 512: 2}.get(threads, 1)
