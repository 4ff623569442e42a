"""Plans for a chain of products. A tile is (rows, columns, places along the loop), and each wave has whole rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import gcd, prod

from tileroller.errors import Unfit
from tileroller.numerics.types import working_type
from tileroller.plan.choosing.chain_paths import box_rows, held_path, shared_tensors, staged_tables, streamed_path
from tileroller.plan.choosing.paths import store_path
from tileroller.plan.masks import masks_of, restated, terms_along
from tileroller.plan.nest import Load, Operand, axes_of, nodes_of
from tileroller.plan.plan import PANEL_BYTES, STORE_BUFFERS, Chain, Plan
from tileroller.plan.problem import FEW_ROWS, VECTOR_BYTES, Problem
from tileroller.schedule import Schedule
from tileroller.targets import Capability, MatrixInstruction, Target

_WIDEST = 256
_LANE_ROOM = {1: 216, 2: 208, 3: 128, 4: 88}  # for sums and operands, by the number of warpgroups
_WAVE_ROOM = 176  # where each wave also fetches its operands
_UTMOST_ROOM, _MOST_HELD = 200, 96  # where few smaller tiles are left; and for what is held for a tile
_PLAIN_ROOM = 136  # without a matrix unit, operands take more
_FOR_GATHERED_ROWS = 56  # ptxas keeps their addresses from one tile to the next
_FOR_REPEATS = 24  # where two lanes hold each element of an operand
_SAVED_BY_DIRECT_LOADS = 16  # addresses in LDS
_BARRIER_BYTES = 1024
_MOST_STAGES = 4
_WORTH_SPLITTING = 512  # places along the loop


def chain_schedules(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> Iterator[Schedule]:
    """Best first: the largest tiles that the rows fill."""
    nest, rows, instructions = problem.nest, max(sizes["m"], 1), _instructions(problem, target)
    reads_lds, length = instructions[0].reads_lds, max(sizes[x.depth] for x in nest.products)
    matrices = prod(sizes[axis] for axis in nest.axes[:-2])
    if reads_lds:
        # A third warpgroup hides the others' arithmetic where the products are too short to.
        fills_three = sizes["n"] <= 80 and -(-rows // 192) * 192 <= 1.15 * (-(-rows // 128) * 128)
        # With one round of tiles that differ in length, the longest decides.
        units = target.compute_units // (1 if _is_uneven(problem) else 2)
        counts = [x for x in (3, 2) if rows > 64 and matrices * -(-rows // (64 * x)) > units and (x < 3 or fills_three)]
        heights = [(64 * waves, waves) for waves in (*counts, 1)]
    else:
        own = [x.shape[x.run_axis == "row"] for x in instructions]
        size, least = max(own) if rows > 64 else 0, min(own)
        heights = [(4 * size, 4)] * (size > least) + [(waves * least, waves) for waves in (4, 2, 1)]
    step = 8 if reads_lds else max(x.shape[1] for x in instructions)
    limits = (_WIDEST, 128, 64, 32) if instructions[0].is_outer_product else (_WIDEST, 128, 64)
    widths = dict.fromkeys(int(_even_share(max(sizes["n"], 1), most, step)) for most in limits)
    depths = (128, 96, 64, 48, 32, 16) if reads_lds else (32, 16) if instructions[0].is_outer_product else (64, 32, 16)
    shapes = [*_large_shapes(problem, sizes, target, instructions), *product(heights, depths)]
    for width, ((height, waves), depth) in product(widths, shapes):
        tiles = matrices * -(-rows // height)
        leaves_idle = rows <= 64 or 2 * tiles <= target.compute_units
        may_split = not (given.stream_k or given.ping_pong or given.persistent is False) and len(nest.chain_axes) == 1
        schedule = replace(given, tile=(height, width, depth), waves=given.waves or (waves, 1))
        if may_split and leaves_idle and length >= _WORTH_SPLITTING and not instructions[0].is_outer_product:
            yield replace(schedule, stream_k="split")
        yield schedule


def _large_shapes(
    problem: Problem, sizes: Mapping[str, int], target: Target, instructions: list[MatrixInstruction]
) -> list[tuple[tuple[int, int], int]]:
    """Where waves fetch for themselves, eight share that work, and long turns share what is done once for a row."""
    nest, size = problem.nest, max(x.shape[1] for x in instructions)
    is_long = min(sizes[x.depth] for x in nest.products) >= _WORTH_SPLITTING
    matrices = prod(sizes[axis] for axis in nest.axes[:-2])
    if target.reads_fragments(instructions[0].inputs[0].bits) and not instructions[0].reads_lds:
        fills_chip = matrices * (sizes["m"] // 128) >= 2 * target.compute_units
        return [((128, 4), 64)] * (fills_chip and not instructions[0].is_outer_product)  # each read serves two blocks
    if not (target.has(Capability.UNIFIED_REGISTERS) and is_long and sizes["m"] > 64):
        return []
    tiles = matrices * (sizes["m"] // (8 * size))
    fills_eight = tiles >= target.compute_units and -sizes["m"] % (8 * size) <= 0.06 * sizes["m"]
    return [((8 * size, 8), 128), ((8 * size, 8), 64)] * fills_eight + [((4 * size, 4), 128)]


def _even_share(size: int, most: int, step: int) -> int:
    step = step if size <= step else max(step, 16)
    return -(-size // (-(-size // most) * step)) * step


def _instructions(problem: Problem, target: Target) -> list[MatrixInstruction]:
    """The deepest of each size."""
    dtype = problem.nest.chain_type
    dtype = dtype if any(x.inputs == (dtype, dtype) for x in target.instructions) else working_type(dtype)
    found: dict[object, MatrixInstruction] = {}
    for x in target.instructions:
        if x.inputs == (dtype, dtype) and not x.opt_in:
            found.setdefault((x.shape[:2], x.decodes_late), x)
    return list(found.values())


def chain_plan(problem: Problem, target: Target, schedule: Schedule, tile: tuple[int, ...]) -> Plan:
    given = schedule.given()
    for name in ("scales", "tile_order", "cluster", "accumulation"):
        if given.get(name, 1) not in (1, (1, 1), "f32"):
            raise Unfit(f"{name}={given[name]!r} is not for a product of a product; leave it out")
    plan = _arranged(problem, target, schedule, tile)
    streamed = streamed_path(problem, plan, schedule.load_b)
    plan = replace(plan, loads=(held_path(problem, plan, streamed, schedule.load_a), streamed))
    plan = _with_overlap(problem, plan)
    has_few_rows = problem.size("m").hi <= FEW_ROWS  # which are not worth a trip through LDS
    plan = replace(plan, store=store_path(problem, plan, schedule.store or ("registers" if has_few_rows else None)))
    if (threads := (plan.wave_count + plan.uses_engine) * plan.lanes) > target.max_threads:
        raise Unfit(f"waves {plan.waves} need {threads} threads, and {target} allows {target.max_threads}")
    _check_registers(problem, plan)
    assert plan.chain is not None
    can_take_turns = plan.uses_engine and plan.wave_count > 1
    if schedule.ping_pong and not can_take_turns:
        raise Unfit(f"the waves of tile {tile} cannot take turns with this product; leave ping_pong out")
    takes_turns = can_take_turns and schedule.stream_k in (None, "none") and schedule.persistent is not False
    takes_turns &= plan.chain.overlaps or len(problem.nest.products) == 1  # several outer products lose by it
    chain = replace(
        plan.chain,
        box_rows=box_rows(problem, plan) if plan.uses_engine else None,
        takes_turns=takes_turns if schedule.ping_pong is None else schedule.ping_pong,
        is_uneven=_is_uneven(problem),
    )
    return _with_stages(problem, replace(plan, chain=chain), schedule.stages)


def _with_overlap(problem: Problem, plan: Plan) -> Plan:
    """With several inner products there are no registers for it. But their waves keep the matrix unit busy in turn."""
    assert plan.chain is not None
    if not plan.uses_engine or _most_in_a_loop(problem) == 1:
        return plan
    tables = () if box_rows(problem, plan) else tuple(x.access.tensor for x in staged_tables(problem))
    return replace(plan, chain=replace(plan.chain, overlaps=False, shared=shared_tensors(problem, plan), tables=tables))


def _most_in_a_loop(problem: Problem) -> int:
    nest = problem.nest
    return max(sum(x.b.axis == axis for x in nest.inner_products) for axis in nest.chain_axes)


def _arranged(problem: Problem, target: Target, schedule: Schedule, tile: tuple[int, ...]) -> Plan:
    rows, columns, length = tile
    options = _instructions(problem, target)
    reads_lds, swapped = options[0].reads_lds, options[0].run_axis == "row"
    in_a_wave, most = (16, 8) if swapped and options[0].repeats_operands else (32, 4)
    waves = schedule.waves or (max(rows // 64, 1) if reads_lds else gcd(max(rows // in_a_wave, 1), most), 1)
    if prod(waves[1:]) > 1:
        raise Unfit(f"waves {waves} would share rows of a product of a product; use ({waves[0]}, 1)")
    if reads_lds:
        by_width = {(x.shape[1], x.decodes_late): x for x in options}
        pairs = [(by_width.get((columns, True)), by_width.get((length, False)))]
    else:
        pairs = [(x, x) for x in sorted(options, key=lambda x: -x.shape[1])]
    for outer, inner in pairs:
        if outer and inner:
            step = max(inner.shape[2], 8 * VECTOR_BYTES // inner.inputs[0].bits)
            step *= 8 if inner.is_outer_product else 1  # so that the lanes can share out a row as they fetch it
            depths = {x.depth: -(-int(problem.size(x.depth)) // step) * step for x in problem.nest.inner_products}
            is_too_deep = 4 * length * max(depths.values()) * inner.inputs[0].itemsize > target.lds_bytes
            chain = Chain(inner, tuple(depths.items()), stages_inner=not (inner.is_outer_product and is_too_deep))
            plan = Plan(target, tile, waves[:2], outer, swapped, chain=chain)
            shape = tuple(map(plan.instruction_extent, "mnk"))
            units = shape[0] * waves[0], shape[1], max(shape[2], inner.shape[not swapped])
            is_wanted = schedule.instruction in (None, shape)
            if is_wanted and not any(extent % unit for extent, unit in zip(tile, units, strict=True)):
                return plan
    wanted = f"instruction {schedule.instruction}" if schedule.instruction else "instruction"
    raise Unfit(f"{target} has no {wanted} that divides tile {tile} on waves {waves}, for a product of a product")


def _check_registers(problem: Problem, plan: Plan) -> None:
    nest, threads = problem.nest, plan.wave_count * plan.lanes
    rows, columns, length = plan.tile
    assert plan.chain is not None
    tables = [x for x in nest.all(Load) if "m" in x.axes and not x.axes.isdisjoint(nest.chain_axes)]
    tables = [x for x in tables if not x.access.indices and problem.vector_bytes(x.access) > x.dtype.itemsize]
    bits = (
        32 * _most_in_a_loop(problem)
        + plan.matrix.inputs[0].bits * plan.chain.overlaps
        + sum(max(x.dtype.bits, 16) for x in tables)
    )
    needed = rows * (len(nest.products) * columns + length * bits // 32) // threads
    room = _LANE_ROOM.get(plan.wave_count, 0) if plan.matrix.reads_lds else _WAVE_ROOM
    if plan.loads[1] == "registers":
        fetched = _streamed_bytes(problem, plan) // 4 // threads // len(nest.chain_axes)
        padded = columns if plan.matrix.reads_lds else 1 << (columns - 1).bit_length()  # as lanes share out a row
        needed += fetched * padded // columns
    needed += _held_registers(problem, plan)
    if plan.uses_engine and plan.wave_count > 1 and any(_is_gathered(x.a) for x in nest.inner_products):
        needed += _FOR_GATHERED_ROWS
    if plan.loads[1] == "direct" and plan.target.has(Capability.UNIFIED_REGISTERS):
        room += _SAVED_BY_DIRECT_LOADS
    if plan.matrix.reads_lds:
        room = room if columns > 64 or not plan.chain.overlaps else needed
    elif length <= 64 and plan.wave_count <= 4 and (length <= 16 or columns <= 64):
        room = _UTMOST_ROOM
    if plan.matrix.is_outer_product:
        room = _PLAIN_ROOM
    elif plan.matrix.repeats_operands:
        room -= _FOR_REPEATS
    if needed > room:
        raise Unfit(
            f"tile {plan.tile} on waves {plan.waves} needs {needed} registers in each lane for its products, and there "
            f"is room for {room}; use a smaller tile"
        )


def _is_gathered(operand: Operand) -> bool:
    return any("m" in axes_of(*x.access.formulas) and nodes_of(x.access.formulas) for x in operand.loads)


def _held_registers(problem: Problem, plan: Plan) -> int:
    """In each lane, of the operands that are held for a tile. With none, those are in LDS."""
    count = _held_bytes(problem, plan) // 4 // (plan.wave_count * plan.lanes) // len(problem.nest.chain_axes)
    count *= 2 if plan.matrix.repeats_operands else 1
    are_too_many = count > _MOST_HELD and not plan.target.has(Capability.ACCUMULATOR_FILE)  # or a smaller MFMA helps
    return 0 if plan.matrix.reads_lds or plan.matrix.is_outer_product or are_too_many else max(count, 1)


def _held_bytes(problem: Problem, plan: Plan) -> int:
    depths = (operand.depth for operand in {x.a for x in problem.nest.inner_products})
    return plan.extent("m") * sum(map(plan.extent, depths)) * plan.matrix.inputs[0].itemsize


def _streamed_bytes(problem: Problem, plan: Plan) -> int:
    """In one stage."""
    nest = problem.nest
    inner = sum(plan.extent(operand.depth) for operand in {x.b for x in nest.inner_products})
    inner *= bool(plan.chain and plan.chain.stages_inner)
    outer = len({x.b for x in nest.products}) - len(plan.chain.shared if plan.chain else ())
    tables = staged_tables(problem) if plan.chain and plan.chain.tables else ()
    lines = sum(-(-plan.extent("k") * x.dtype.itemsize // PANEL_BYTES) for x in tables)
    return plan.extent("k") * (inner + outer * plan.extent("n")) * plan.matrix.inputs[0].itemsize + lines * PANEL_BYTES


def _with_stages(problem: Problem, plan: Plan, given: int | None) -> Plan:
    assert plan.chain is not None
    room, held, streamed = plan.target.lds_bytes, _held_bytes(problem, plan), _streamed_bytes(problem, plan)
    room -= _BARRIER_BYTES * plan.uses_engine
    if plan.store != "registers":
        results = [x for x in problem.nest.outputs if "n" in x.access.all_axes]
        room -= STORE_BUFFERS * plan.extent("m") * min(128, 4 * plan.extent("n")) * len(results)
    if plan.matrix.repeats_operands:  # the terms change lanes
        row = plan.extent("k") * plan.matrix.inputs[0].itemsize + VECTOR_BYTES
        room -= len(problem.nest.products) * plan.extent("m") * row
    least = given or (1 if plan.loads[1] == "registers" else 2)
    if least < 2 and plan.loads[1] != "registers":
        raise Unfit(f"loads by {plan.loads[1]!r} need two stages of LDS for a product of a product")
    options = [0] if _held_registers(problem, plan) else [2] * (plan.loads[0] == "tma") + [1]
    held_stages = next((count for count in options if count * held + least * streamed <= room), None)
    if held_stages is None:
        needed = plan.target.lds_bytes - room + options[-1] * held + least * streamed
        raise Unfit(f"tile {plan.tile} needs {needed} bytes of LDS, and {plan.target} has {plan.target.lds_bytes}")
    # One warpgroup is bound by memory, which serves a shorter queue better.
    most = _MOST_STAGES if plan.uses_engine and plan.wave_count > 1 else 2
    stages = given or min((room - held_stages * held) // streamed, most)
    return replace(plan, stages=stages, chain=replace(plan.chain, held_stages=held_stages))


def _is_uneven(problem: Problem) -> bool:
    masks = ((x, axis) for axis in problem.nest.chain_axes for x in masks_of(terms_along(problem.nest, axis)))
    return any("m" in axes_of(x) and restated(x, problem, axis) for x, axis in masks)
