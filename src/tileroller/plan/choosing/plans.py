"""From a schedule that has a tile to a whole plan: what is given is checked, and the rest is chosen."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from math import prod

from tileroller.errors import Unfit
from tileroller.expr import Expr, subexpressions
from tileroller.expr.functions import spelled_out
from tileroller.numerics.types import f32
from tileroller.plan.choosing.chains import chain_plan
from tileroller.plan.choosing.operands import (
    can_stream,
    families,
    scales_of_sums,
    sides,
    skips_turns,
    takes_one_tile_at_a_time,
)
from tileroller.plan.choosing.paths import fetched_loads, has_pieces, with_paths
from tileroller.plan.choosing.rows import fold_occupancy, fold_waves
from tileroller.plan.nest import Fold, Shifted, is_depth
from tileroller.plan.plan import ENOUGH_STAGES, FETCH_AND_STORE_BUFFERS, LEAST_SHARE, MOST_STAGES, Plan, cluster_shape
from tileroller.plan.problem import VECTOR_BYTES, Problem
from tileroller.program.stages import HEIGHT_STEP, TALLEST_TILE
from tileroller.schedule import Schedule
from tileroller.targets import Capability, MatrixInstruction, Target

_ELEMENTWISE_SHARE = 256  # elements in a lane
_MOST_EPILOGUE_STEPS = 2**16  # in a lane. They are unrolled, so this bounds the time that it takes to compile
_MOST_DIRECT_STAGES = 4
_SPARE_REGISTERS = 24  # beside the accumulators
_WAVE_GRIDS = ((2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1), (4, 2), (2, 4), (3, 1), (1, 3))
_WARPGROUP_GRIDS = ((2, 1), (1, 1), (3, 1), (1, 2), (4, 1), (2, 2), (1, 3))


def make_plan(problem: Problem, target: Target, schedule: Schedule) -> Plan:
    tile, has_product = schedule.tile or (), bool(problem.nest.products)
    if len(tile) != 2 + has_product:
        raise Unfit(f"tile {tile} should be {'(M, N, K)' if has_product else '(M, N), as the kernel has no product'}")
    arrange = chain_plan if problem.nest.inner_products else _product_plan if has_product else _elementwise_plan
    plan = arrange(problem, target, schedule, tile)
    stream_k = schedule.stream_k or "none"
    fixed_grid = bool(schedule.workgroups) or stream_k != "none"
    if fixed_grid and schedule.persistent is False:
        raise Unfit("Stream-K, or a number of workgroups, needs a persistent grid; leave out persistent=False")
    if stream_k != "none" and not has_product:
        raise Unfit(f"stream_k={stream_k!r} needs a product, and the kernel has none")
    if schedule.scheduler and target.language == "ptx":
        raise Unfit(f"ptxas orders the instructions for {target}; leave scheduler out")
    if (schedule.xcc or 1) > 1 and target.chiplets == 1:
        raise Unfit(f"xcc={schedule.xcc} needs a GPU made of chiplets, and {target} is one piece")
    _check_sharing(plan, schedule)
    _check_columns(problem, plan, schedule)
    _check_length(problem, plan)
    is_persistent = plan.uses_engine if schedule.persistent is None else schedule.persistent
    is_split_freely = stream_k == "split" and not (schedule.workgroups or plan.uses_engine or plan.chain)
    return replace(
        plan,
        cluster_shape=cluster_shape(tile, schedule, has_groups=bool(problem.nest.groups)),
        grouped_axis=schedule.tile_order[0] if schedule.tile_order else "m" if has_product and not plan.chain else None,
        chiplets=schedule.xcc or (target.chiplets if has_product else 1),
        persistent=is_persistent or fixed_grid or bool(problem.nest.groups),
        has_groups=bool(problem.nest.groups),
        fixed_grid=fixed_grid,
        least_turns=-(-LEAST_SHARE // tile[2]) if is_split_freely else 0,
        stream_k=stream_k,
        scheduler=schedule.scheduler or "priority",
        is_batch_invariant=bool(schedule.batch_invariant),
    )


def _check_sharing(plan: Plan, schedule: Schedule) -> None:
    """Both clusters and ping-pong share out the copy engine's work."""
    cluster = schedule.cluster_size
    if cluster > 1 and not plan.target.has(Capability.CLUSTERS):
        raise Unfit(f"{plan.target} has no clusters; leave cluster out")
    for name in ["cluster"] * (cluster > 1) + ["ping_pong"] * bool(schedule.ping_pong):
        if not plan.uses_engine:
            raise Unfit(f"{name} needs a product whose operands are loaded by 'tma', or by 'direct' beside it")
    if schedule.ping_pong and schedule.stream_k not in (None, "none"):
        raise Unfit("ping_pong and Stream-K do not go together; leave one out")
    if (schedule.workgroups or cluster) % cluster:
        raise Unfit(f"workgroups={schedule.workgroups} is no multiple of cluster={schedule.cluster}")
    if schedule.ping_pong and (schedule.persistent is False or plan.waves_along("k") > 1):
        raise Unfit("ping_pong needs a persistent grid, and waves that do not share out K")


def _check_length(problem: Problem, plan: Plan) -> None:
    elements = -(-plan.extent("m") * plan.extent("n") // (prod(plan.waves[:2]) * plan.lanes))
    if (steps := elements * _steps_in(tuple(problem.nest.values))) > _MOST_EPILOGUE_STEPS:
        raise Unfit(
            f"tile {plan.tile} gives a lane {steps} steps of arithmetic in a row, and the limit is "
            f"{_MOST_EPILOGUE_STEPS}; use a smaller tile or more waves"
        )


@lru_cache(maxsize=16)
def _steps_in(values: tuple[Expr, ...]) -> int:
    return sum(bool(x.args) for x in subexpressions(spelled_out(values)))


def _check_columns(problem: Problem, plan: Plan, schedule: Schedule) -> None:
    nest, columns = problem.nest, plan.extent("n")
    if columns < problem.least_columns:
        raise Unfit(f"tile {plan.tile} must hold whole rows, and so have {problem.least_columns} columns at least")
    if columns % nest.block:
        raise Unfit(f"the columns of tile {plan.tile} must be a multiple of {nest.block}, which are used together")
    is_streamed, is_shared = schedule.stream_k not in (None, "none"), schedule.ping_pong or schedule.cluster_size > 1
    if is_streamed and not nest.groups and len({x.depth for x in nest.products}) == 1 and not can_stream(problem):
        raise Unfit("Stream-K cannot share out a product with a reduction, mask or packed result; leave stream_k out")
    if nest.groups and (plan.extent("m") % HEIGHT_STEP or plan.extent("m") > TALLEST_TILE):
        raise Unfit(
            f"for groups, the rows of tile {plan.tile} must be a multiple of {HEIGHT_STEP} up to {TALLEST_TILE}"
        )
    if nest.groups and (schedule.persistent is False or is_streamed):
        raise Unfit("only the GPU knows how many tiles the groups have; leave out persistent=False and stream_k")
    if nest.groups and isinstance(schedule.cluster, tuple) and schedule.cluster[0] > 1:
        raise Unfit("neighbours along M may be in different groups; give a cluster of one workgroup along M")
    if is_shared and not takes_one_tile_at_a_time(nest):
        raise Unfit("each workgroup loops over rows or matrices of this product; leave cluster and ping_pong out")
    if schedule.ping_pong and skips_turns(nest):
        raise Unfit("a mask gives each tile another number of turns; leave ping_pong out")
    if schedule.batch_invariant and is_streamed:
        raise Unfit("Stream-K cuts sums where the number of rows says; leave out stream_k or batch_invariant")


def _elementwise_plan(problem: Problem, target: Target, schedule: Schedule, tile: tuple[int, ...]) -> Plan:
    given = schedule.given()
    for name in (
        "instruction",
        "stages",
        "load_a",
        "load_b",
        "scales",
        "accumulation",
        *["store"] * (schedule.store != "registers"),
    ):
        if name in given:
            raise Unfit(f"{name}={given[name]!r} needs a product, and the kernel has none")
    waves = schedule.waves or (fold_waves(problem, target, tile) if problem.nest.reduces_rows else None)
    waves = waves or next(w for w in _WAVE_GRIDS[tile[0] != tile[1] :] if not (tile[0] % w[0] or tile[1] % w[1]))
    if len(waves) > 2:
        raise Unfit(f"waves {waves} should be (M, N), as the kernel has no product")
    plan = Plan(target, tile, waves)
    _check_waves(plan, 0)
    if prod(tile) > _ELEMENTWISE_SHARE * plan.wave_count * _lanes_at_work(plan):
        raise Unfit(
            f"tile {tile} gives a lane more than {_ELEMENTWISE_SHARE} elements; use a smaller tile or more waves"
        )
    return replace(plan, occupancy=fold_occupancy(problem, plan)) if problem.nest.reduces_rows else plan


def _lanes_at_work(plan: Plan) -> int:
    share = prod(plan.tile) // plan.wave_count
    return min(share & -share, plan.lanes)


def _product_plan(problem: Problem, target: Target, schedule: Schedule, tile: tuple[int, ...]) -> Plan:
    faults = []
    for plan in _arrangements(problem, target, schedule, tile):
        try:
            if schedule.accumulation == "fast" and not plan.matrix.sums_narrowly:
                raise Unfit(f"{target} has no faster way to sum this product; leave accumulation out")
            if schedule.accumulation == "f32" and plan.matrix.accumulator is not f32:
                raise Unfit(f"this product is summed in {plan.matrix.accumulator}; leave accumulation out")
            promotes = plan.matrix.sums_narrowly and schedule.accumulation != "fast"
            plan = replace(plan, promotes=promotes, teams=2 if schedule.ping_pong else 1)
            plan = _with_scaled_sums(problem, plan, schedule)
            has_two_stages = (schedule.stages or _default_stages(problem, plan)) > 1
            plan = with_paths(problem, plan, schedule, has_two_stages=has_two_stages)
            _check_waves(plan, plan.uses_engine)
            _check_instruction(problem, plan)
        except Unfit as fault:
            faults.append(str(fault))
        else:
            return _with_fetches(problem, _with_stages(problem, plan, schedule.stages), schedule)
    raise Unfit(faults[0])


def _with_stages(problem: Problem, plan: Plan, given: int | None) -> Plan:
    """The result gives up its second buffer if that makes room for the stages that the loop needs."""
    stages, frugal = _default_stages(problem, plan), replace(plan, store_buffers=1)
    if (
        plan.store == "tma"
        and plan.uses_engine
        and stages < (wanted := given or ENOUGH_STAGES) <= _default_stages(problem, frugal)
    ):
        return replace(frugal, stages=wanted)
    return replace(plan, stages=given or stages)


def _with_fetches(problem: Problem, plan: Plan, schedule: Schedule) -> Plan:
    """For the epilogue, if that leaves the loop enough stages. With Stream-K nobody knows beforehand who finishes."""
    if plan.store != "tma" or not plan.uses_engine or schedule.stream_k not in (None, "none"):
        return plan
    fetched = tuple(load.access.tensor for load in fetched_loads(problem))
    for fetches, stores in FETCH_AND_STORE_BUFFERS if fetched else ():
        trial = replace(plan, fetched=fetched, fetch_buffers=fetches, store_buffers=stores)
        if (stages := _default_stages(problem, trial)) >= max(schedule.stages or min(plan.stages, ENOUGH_STAGES), 2):
            return replace(trial, stages=schedule.stages or stages)
    return plan


def _with_scaled_sums(problem: Problem, plan: Plan, schedule: Schedule) -> Plan:
    blocks = [side.operand.coding[0].access.block(side.operand.depth) for side in scales_of_sums(problem, plan)]
    if not blocks:
        return plan
    if schedule.accumulation not in (None, "f32") or plan.waves_along("k") > 1:
        raise Unfit("each block's sum is scaled in f32, by one wave; leave out accumulation, and waves along K")
    if any(block % plan.extent("k") for block in blocks):
        raise Unfit(f"the depth of tile {plan.tile} must divide the blocks of scales, which are {min(blocks)} long")
    return replace(plan, promotes=True, scales_sums=True)


def _arrangements(problem: Problem, target: Target, schedule: Schedule, tile: tuple[int, ...]) -> Iterator[Plan]:
    """The ways to cover a tile with waves and instructions, best first; and at last one that fails to, if any."""
    offered, misfits = families(problem, target, schedule.accumulation), []
    for family, swapped in offered:
        grids = [w[:: -1 if swapped else 1] for w in _WARPGROUP_GRIDS]
        grids = grids if family[0].reads_lds else _wave_grids(tile, family[0])
        for waves in [schedule.waves] if schedule.waves else [(1, 1)] * bool(schedule.ping_pong) + grids:
            plans = [Plan(target, tile, waves, instruction, swapped) for instruction in family]
            plans = [plan for plan in plans if schedule.instruction in (None, instruction_shape(plan))]
            misfits += plans[-1:]
            yield from islice(filter(_divides, plans), 2)
    if not misfits:
        types = " by ".join(str(side.dtype) for side in sides(problem)[:2])
        shapes = _shapes(offered[0][0])
        raise Unfit(f"{target} has no instruction {schedule.instruction} for {types}; it has {shapes}")
    yield misfits[0]


def _wave_grids(tile: tuple[int, ...], instruction: MatrixInstruction) -> list[tuple[int, ...]]:
    """Of those with as many waves, the one with the squarest shares reads least from LDS."""
    is_crowded = instruction.repeats_operands and not instruction.is_outer_product and tile[0] * tile[1] > 96 * 96
    counts = [8] * is_crowded + [prod(waves) for waves in _WAVE_GRIDS]
    return sorted(_WAVE_GRIDS, key=lambda waves: (counts.index(prod(waves)), tile[0] / waves[0] + tile[1] / waves[1]))


def instruction_shape(plan: Plan) -> tuple[int, int, int]:
    return plan.instruction_extent("m"), plan.instruction_extent("n"), plan.instruction_extent("k")


def _shapes(instructions: list[MatrixInstruction]) -> str:
    shapes = [str(instruction.shape) for instruction in instructions]
    return ", ".join(shapes if len(shapes) < 6 else [*shapes[:2], "...", shapes[-1]])


def _steps(plan: Plan) -> tuple[int, int, int]:
    m, n, k = instruction_shape(plan)
    return m * plan.waves[0], n * plan.waves[1], max(k * plan.waves_along("k"), 4)


def _divides(plan: Plan) -> bool:
    return not any(extent % step for extent, step in zip(plan.tile, _steps(plan), strict=True))


def _check_waves(plan: Plan, extra_waves: int) -> None:
    if plan.instruction is None and (plan.tile[0] % plan.waves[0] or plan.tile[1] % plan.waves[1]):
        raise Unfit(f"tile {plan.tile} is no multiple of waves {plan.waves}")
    if (threads := (plan.teams * plan.wave_count + extra_waves) * plan.lanes) > plan.target.max_threads:
        raise Unfit(f"waves {plan.waves} need {threads} threads, and {plan.target} allows {plan.target.max_threads}")


def _accumulator_words(problem: Problem, plan: Plan) -> int:
    tiles = len(problem.nest.products) + len(problem.nest.folds_of_tiles)
    return tiles * plan.matrix.accumulator.bits // 32 * plan.extent("m") * plan.extent("n")


def _check_instruction(problem: Problem, plan: Plan) -> None:
    if not _divides(plan):
        raise Unfit(
            f"tile {plan.tile} must be a multiple of {_steps(plan)}, "
            f"for waves {plan.waves} of instruction {instruction_shape(plan)}"
        )
    if any(fold.block and plan.extent("n") // plan.waves[1] % fold.block for fold in problem.nest.all(Fold)):
        raise Unfit(f"waves {plan.waves} of tile {plan.tile} would have to share a block; give each more columns")
    target, threads = plan.target, plan.wave_count * plan.lanes
    needed = _accumulator_words(problem, plan) * plan.waves_along("k") // threads
    needed += plan.matrix.result.per_thread * plan.promotes
    available = min(min(target.unit_registers // (plan.teams * threads), target.lane_registers) - _SPARE_REGISTERS, 256)
    if needed > available:
        raise Unfit(
            f"tile {plan.tile} on waves {plan.waves} needs {needed} accumulator registers in each lane, and there is "
            f"room for {available}; use a smaller tile or more waves"
        )
    if _stage_bytes(problem, plan) > target.lds_bytes:
        raise Unfit(
            f"tile {plan.tile} needs {_stage_bytes(problem, plan)} bytes of LDS, and {target} has {target.lds_bytes}"
        )


def _stage_bytes(problem: Problem, plan: Plan) -> int:
    """With room for scales, and for padding."""
    total = 0
    for side in sides(problem):
        bits = 8 if side.bits_in_lds(plan) == 6 and plan.target.fp6_padding else side.bits_in_lds(plan)
        scales = plan.extent("k") // plan.matrix.scale_block if side.has_scale and plan.matrix.scaled_name else 0
        padding = VECTOR_BYTES * plan.target.has(Capability.QUEUED_TENSOR_COPY)
        total += plan.extent(side.axis) * (plan.extent("k") * bits // 8 + scales + padding)
    return total


def _default_stages(problem: Problem, plan: Plan) -> int:
    room = plan.target.lds_bytes
    if plan.waves_along("k") > 1:
        room -= plan.waves_along("k") * _accumulator_words(problem, plan) * 4
    if plan.target.has(Capability.TENSOR_COPY):
        room -= 1024  # for barriers
    room -= _exchange_bytes(problem, plan)
    if plan.store != "registers":
        types = [output.access.dtype for output in problem.nest.outputs[: 1 if has_pieces(problem, plan) else None]]
        widest = max(types, key=lambda dtype: dtype.bits)
        buffer = prod(plan.block_extent(axis, widest) for axis in "mn") * plan.blocks_in_buffer(widest)
        bits = plan.store_buffers * sum(dtype.bits for dtype in types)
        bits += plan.fetch_buffers and plan.fetch_buffers * sum(load.dtype.bits for load in fetched_loads(problem))
        room -= plan.teams * plan.wave_count * buffer * bits // 8
    most, stage = MOST_STAGES if plan.uses_engine else 2, _stage_bytes(problem, plan)
    if not plan.uses_engine and "direct" in plan.loads:  # more, if they crowd out no second workgroup
        is_alone = 4 * _accumulator_words(problem, plan) > plan.target.unit_registers
        most = min(max(room // stage // (1 if is_alone else 2), 2), _MOST_DIRECT_STAGES)
    return max(min(room // stage, most), 1)


def _exchange_bytes(problem: Problem, plan: Plan) -> int:
    """At most, for what may have to change lanes through LDS."""
    nest, rows, columns = problem.nest, plan.extent("m"), plan.extent("n")
    is_renamed = plan.matrix.reads_lds and not plan.swapped and plan.waves_along("n") == 1
    moved = {x.value: x.dtype.itemsize for x in nest.all(Shifted) if not is_renamed or x.axis not in x.axes}
    sizes = [*moved.values(), *(1 for output in nest.outputs if nest.repacks(output))]
    # A row's results are in one hardware wave, and stay in their lanes, unless waves share it out.
    in_place = [
        x
        for x in nest.all(Fold)
        if is_renamed
        and plan.waves_along("k") == 1
        and (x in nest.folds_of_results or (is_depth(x.axis) and plan.matrix.decodes_late))
    ]
    folds = len(nest.all(Fold)) - len(in_place)
    return rows * sum(columns * size + VECTOR_BYTES for size in sizes) + rows * folds * 8 * (
        plan.hardware_waves // 4 + 1
    )
