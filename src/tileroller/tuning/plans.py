"""From a schedule that has a tile to a whole plan: what is given is checked, and the rest is chosen."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from tileroller.command.problem import Problem
from tileroller.errors import Unfit
from tileroller.passes.plan import Plan
from tileroller.passes.stage_stores import SLOTS
from tileroller.schedule import Schedule
from tileroller.targets import Capability, MatrixInstruction, Target
from tileroller.tuning.engine import load_obstacle, store_obstacle

_ELEMENTWISE_SHARE = 256  # elements in a lane
_SPARE_REGISTERS = 24  # beside the accumulators
_WAVE_GRIDS = ((2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1), (4, 2), (2, 4), (3, 1), (1, 3))
_WARPGROUP_GRIDS = ((2, 1), (1, 1), (3, 1), (1, 2), (4, 1), (2, 2), (1, 3))


def make_plan(problem: Problem, target: Target, schedule: Schedule) -> Plan:
    tile, has_product = schedule.tile or (), bool(problem.command.products)
    if len(tile) != 2 + has_product:
        raise Unfit(f"tile {tile} should be {'(M, N, K)' if has_product else '(M, N), as the kernel has no product'}")
    plan = _product_plan(problem, target, schedule, tile) if has_product else _elementwise_plan(target, schedule, tile)
    stream_k = schedule.stream_k or "none"
    fixed_grid = bool(schedule.workgroups) or stream_k != "none"
    if fixed_grid and schedule.persistent is False:
        raise Unfit("Stream-K, or a number of workgroups, needs a persistent grid; leave out persistent=False")
    if stream_k != "none" and not has_product:
        raise Unfit(f"stream_k={stream_k!r} needs a product, and the kernel has none")
    if (schedule.xcc or 1) > 1 and target.chiplets == 1:
        raise Unfit(f"xcc={schedule.xcc} needs a GPU made of chiplets, and {target} is one piece")
    return replace(
        plan,
        grouped_axis=schedule.tile_order[0] if schedule.tile_order else "m" if has_product else None,
        chiplets=schedule.xcc or (target.chiplets if has_product else 1),
        persistent=fixed_grid or (plan.load == "tma" if schedule.persistent is None else schedule.persistent),
        fixed_grid=fixed_grid,
        stream_k=stream_k,
    )


def _elementwise_plan(target: Target, schedule: Schedule, tile: tuple[int, ...]) -> Plan:
    given = schedule.given()
    for name in ("instruction", "stages", "load_a", "load_b", *["store"] * (schedule.store == "tma")):
        if name in given:
            raise Unfit(f"{name}={given[name]!r} needs a product, and the kernel has none")
    waves = schedule.waves or next(w for w in _WAVE_GRIDS[1:] if not (tile[0] % w[0] or tile[1] % w[1]))
    plan = Plan(target, tile, waves)
    _check_waves(plan, 0)
    if prod(tile) > _ELEMENTWISE_SHARE * plan.wave_count * _lanes_at_work(plan):
        raise Unfit(
            f"tile {tile} gives a lane more than {_ELEMENTWISE_SHARE} elements; use a smaller tile or more waves"
        )
    return plan


def _lanes_at_work(plan: Plan) -> int:
    share = prod(plan.tile) // plan.wave_count
    return min(share & -share, plan.lanes)


def _product_plan(problem: Problem, target: Target, schedule: Schedule, tile: tuple[int, ...]) -> Plan:
    faults = []
    for plan in _arrangements(problem, target, schedule, tile):
        try:
            plan = _with_paths(problem, plan, schedule)
            _check_waves(plan, plan.load == "tma")
            _check_instruction(problem, plan)
        except Unfit as fault:
            faults.append(fault)
        else:
            return replace(plan, stages=schedule.stages or _default_stages(problem, plan))
    raise faults[0]


def _arrangements(problem: Problem, target: Target, schedule: Schedule, tile: tuple[int, ...]) -> Iterator[Plan]:
    """The ways to cover a tile with waves and instructions, best first."""
    dtype = problem.command.products[0].a.value.dtype
    offered = [instruction for instruction in target.instructions if instruction.input is dtype]
    # A lane holds runs of a square instruction's rows, so those had better be what is contiguous in the result.
    rows_along_n = problem.contiguous_axis(problem.command.outputs[0].access) == "n"
    swaps = (rows_along_n,) if offered[0].shape[0] == offered[0].shape[1] else (False, True)
    found = False
    for swapped in swaps:
        grids = [w[:: -1 if swapped else 1] for w in _WARPGROUP_GRIDS] if offered[0].reads_lds else _WAVE_GRIDS
        for waves in [schedule.waves] if schedule.waves else grids:
            plans = [Plan(target, tile, (waves[0], waves[1]), instruction, swapped) for instruction in offered]
            plans = [plan for plan in plans if schedule.instruction in (None, instruction_shape(plan))]
            found |= bool(plans)
            yield from ([plan for plan in plans if _divides(plan)] or plans[-1:])[:1]
    if not found:
        raise Unfit(f"{target} has no instruction {schedule.instruction} for {dtype}; it has {_shapes(offered)}")


def instruction_shape(plan: Plan) -> tuple[int, int, int]:
    return plan.instruction_extent("m"), plan.instruction_extent("n"), plan.instruction_extent("k")


def _shapes(instructions: list[MatrixInstruction]) -> str:
    shapes = [str(instruction.shape) for instruction in instructions]
    return ", ".join(shapes if len(shapes) < 6 else [*shapes[:2], "...", shapes[-1]])


def _steps(plan: Plan) -> tuple[int, int, int]:
    m, n, k = instruction_shape(plan)
    return m * plan.waves[0], n * plan.waves[1], max(k, 4)


def _divides(plan: Plan) -> bool:
    return not any(extent % step for extent, step in zip(plan.tile, _steps(plan), strict=True))


def _check_waves(plan: Plan, extra_waves: int) -> None:
    if plan.instruction is None and (plan.tile[0] % plan.waves[0] or plan.tile[1] % plan.waves[1]):
        raise Unfit(f"tile {plan.tile} is no multiple of waves {plan.waves}")
    if (threads := (plan.wave_count + extra_waves) * plan.lanes) > plan.target.max_threads:
        raise Unfit(f"waves {plan.waves} need {threads} threads, and {plan.target} allows {plan.target.max_threads}")


def _check_instruction(problem: Problem, plan: Plan) -> None:
    if not _divides(plan):
        raise Unfit(
            f"tile {plan.tile} must be a multiple of {_steps(plan)}, "
            f"for waves {plan.waves} of instruction {instruction_shape(plan)}"
        )
    target, threads = plan.target, plan.wave_count * plan.lanes
    words = len(problem.command.products) * plan.matrix.accumulator.bits // 32
    needed = words * plan.extent("m") * plan.extent("n") // threads
    available = min(min(target.unit_registers // threads, target.lane_registers) - _SPARE_REGISTERS, 256)
    if needed > available:
        raise Unfit(
            f"tile {plan.tile} on waves {plan.waves} needs {needed} accumulator registers in each lane, and there is "
            f"room for {available}; use a smaller tile or more waves"
        )
    if _stage_bytes(problem, plan) > target.lds_bytes:
        raise Unfit(
            f"tile {plan.tile} needs {_stage_bytes(problem, plan)} bytes of LDS, and {target} has {target.lds_bytes}"
        )


def _with_paths(problem: Problem, plan: Plan, schedule: Schedule) -> Plan:
    if schedule.load_a and schedule.load_b and schedule.load_a != schedule.load_b:
        raise Unfit(f"load_a={schedule.load_a!r} and load_b={schedule.load_b!r} differ; both operands take one path")
    load = _path("load", schedule.load_a or schedule.load_b, load_obstacle(problem, plan.target, plan.matrix))
    return replace(
        plan, load=load, store=_path("store", schedule.store, store_obstacle(problem, plan.target, plan.matrix))
    )


def _path(what: str, given: str | None, obstacle: str | None) -> str:
    if given == "tma" and obstacle:
        raise Unfit(f"TMA cannot do this {what}: {obstacle}; use 'registers'")
    return given or ("registers" if obstacle else "tma")


def _stage_bytes(problem: Problem, plan: Plan) -> int:
    products = problem.command.products
    rows = len({(p.a, p.depth) for p in products}) * plan.extent("m") + len(
        {(p.b, p.depth) for p in products}
    ) * plan.extent("n")
    return rows * plan.extent("k") * plan.matrix.input.bits // 8


def _default_stages(problem: Problem, plan: Plan) -> int:
    room = plan.target.lds_bytes
    if plan.target.has(Capability.TENSOR_COPY):
        room -= 1024  # for barriers
    if plan.store == "tma":
        types = [output.access.dtype for output in problem.command.outputs]
        block = prod(plan.block_extent(axis, max(types, key=lambda dtype: dtype.bits)) for axis in "mn")
        room -= SLOTS * plan.wave_count * block * sum(dtype.bits for dtype in types) // 8
    return max(min(room // _stage_bytes(problem, plan), 8 if plan.load == "tma" else 2), 1)
