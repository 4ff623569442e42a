"""The ways into and out of LDS. Each `obstacle` function says what rules one out, if anything."""

from collections.abc import Sequence
from dataclasses import replace

from tileroller.errors import Unfit
from tileroller.expr import TRUE, ZERO
from tileroller.plan.choosing.operands import Side, sides, takes_one_tile_at_a_time
from tileroller.plan.nest import Access, Fold, Load, Output, Shifted, nodes_of, tile_axis
from tileroller.plan.plan import Plan
from tileroller.plan.problem import LARGE_SIZE, VECTOR_BYTES, Problem
from tileroller.program.program import label
from tileroller.schedule import Schedule
from tileroller.targets import Capability

MOST_DIMENSIONS = 5


def with_paths(problem: Problem, plan: Plan, schedule: Schedule, *, has_two_stages: bool) -> Plan:
    given, operands = (schedule.load_a, schedule.load_b), sides(problem)
    obstacle = engine_obstacle(problem, plan)
    engine = "tdm" if plan.target.has(Capability.QUEUED_TENSOR_COPY) or "tdm" in given else "tma"
    if engine == "tdm":
        obstacles = (_queued_obstacle(problem, plan, side) for side in operands)
        obstacle = next(filter(None, obstacles), None if has_two_stages else "it needs two stages of LDS")
    by_producer = [_producer_path(problem, axis) for axis in "mn"] if engine == "tma" else [engine] * 2
    wishes = [path for path in given if path in ("tma", "tdm") or (path == "direct" and plan.can_have_producer_lanes)]
    if wishes:
        if "registers" in given or (engine == "tdm" and set(given) - {wishes[0], None}):
            raise Unfit(f"load_a={given[0]!r} and load_b={given[1]!r} differ; with a copy engine both take one path")
        loads = [wish or path for wish, path in zip(given, by_producer, strict=True)]
        if "tma" in loads and engine == "tdm":
            obstacle = f"{plan.target} has 'tdm'"
        for side in (side for side in operands if not side.is_on_chip):
            if not obstacle and loads[side.axis == "n"] == "direct":
                obstacle = _lanes_obstacle(problem, plan, side)
            elif not obstacle and not side.staged.is_regular:
                obstacle = _uneven(side.staged.access)
        _path("load", wishes[0], wishes[0], obstacle)
    elif given == (None, None) and not obstacle:
        loads = by_producer
    else:
        loads = []
        for axis, wish in zip("mn", given, strict=True):
            obstacles = (_direct_obstacle(problem, plan, side) for side in operands if side.axis == axis)
            obstacle = next(filter(None, obstacles), None if has_two_stages else "it needs two stages of LDS")
            is_worthwhile = plan.target.direct_bytes == VECTOR_BYTES
            loads.append(_path("load", "direct", wish or (None if is_worthwhile else "registers"), obstacle))
    if plan.matrix.decodes_late and loads[plan.swapped] != "tma":
        raise Unfit("an operand that is decoded on its way out of LDS needs TMA")
    store = store_path(problem, plan, schedule.store)
    return replace(plan, loads=(loads[0], loads[1]), store=store, scales=_scales(plan, operands, schedule.scales))


def _path(what: str, fast: str, given: str | None, obstacle: str | None) -> str:
    if given == fast and obstacle:
        raise Unfit(f"this {what} cannot be {fast!r}: {obstacle}; use 'registers'")
    return given or ("registers" if obstacle else fast)


def store_path(problem: Problem, plan: Plan, given: str | None) -> str:
    if not given:
        obstacles = {"tma": _store_obstacle(problem, plan), "lds": _staging_obstacle(problem, plan)}
        return next((path for path, obstacle in obstacles.items() if not obstacle), "registers")
    if given == "tma":
        return _path("store", given, given, _store_obstacle(problem, plan))
    return _path("store", "lds", given, _staging_obstacle(problem, plan))


def _scales(plan: Plan, operands: Sequence[Side], given: str | None) -> str | None:
    scales = [side.operand.scale.access for side in operands if side.operand.scale]
    are_used = any(side.has_scale and side.is_copied(plan) for side in operands)
    if given and not scales:
        raise Unfit(f"scales={given!r} needs a block-scaled operand")
    if given == "lds" and not (are_used and plan.matrix.scaled_name):
        raise Unfit("scales go through LDS only for an instruction that takes them; use scales='registers'")
    are_shuffled = all(len(parts) > 1 for access in scales for parts in access.indexing[-1:])
    return given or ("registers" if are_shuffled or not plan.matrix.scaled_name else "lds") if are_used else None


def _producer_path(problem: Problem, axis: str) -> str:
    loads = (
        load for side in sides(problem) if side.axis == axis for load in side.operand.loads[:1] if side.is_as_stored
    )
    return "tma" if all(load.is_regular for load in loads) else "direct"


def _uneven(access: Access) -> str:
    return f"the elements of {label(access.tensor)} are not evenly spaced"


def _change_obstacle(problem: Problem, plan: Plan, side: Side) -> str | None:
    if not side.operand.loads:
        return "an operand is computed"
    access = side.staged.access
    if not side.is_copied(plan) or (access.indexing and not side.is_decoded_late(plan)):
        return f"{label(access.tensor)} must be converted on the way"
    can_transpose = not side.is_decoded_late(plan) and plan.reads_transposed(access.dtype.bits)
    if problem.contiguous_axis(access) == side.operand.axis and not can_transpose:
        return f"{label(access.tensor)} must be transposed on the way"
    return None


def _copy_obstacle(problem: Problem, plan: Plan, side: Side) -> str | None:
    if obstacle := _change_obstacle(problem, plan, side):
        return obstacle
    if not side.staged.is_regular:
        return _uneven(side.staged.access)
    return tensor_obstacle(problem, side.staged.access, (side.operand.axis, side.product.depth))


def _lanes_obstacle(problem: Problem, plan: Plan, side: Side) -> str | None:
    """For those of the producer."""
    if obstacle := _change_obstacle(problem, plan, side):
        return obstacle
    load = side.staged
    is_vector = problem.vector_bytes(load.access, load.guard) == VECTOR_BYTES and not plan.uses_tf32
    if not is_vector or problem.contiguous_axis(load.access) not in (side.operand.axis, side.product.depth):
        return f"the rows of {label(load.access.tensor)} do not come apart into vectors of {VECTOR_BYTES} bytes"
    if not all(isinstance(node, Load) for node in nodes_of(load.formulas)):
        return f"the indices into {label(load.access.tensor)} come of a reduction"
    if plan.extent(side.axis) * plan.extent("k") * load.dtype.bits % (8 * VECTOR_BYTES * plan.lanes):
        return f"the tile of {label(load.access.tensor)} is no whole number of vectors for each lane"
    return None


def engine_obstacle(problem: Problem, plan: Plan) -> str | None:
    """To a wave that does nothing but fill LDS."""
    for side in sides(problem):
        if side.is_on_chip and side.is_decoded_late(plan):
            continue
        if plan.extent("k") * side.bits_in_lds(plan) % (8 * VECTOR_BYTES):
            return f"a tile's rows are no multiple of {VECTOR_BYTES} bytes"
        by_lanes = plan.can_have_producer_lanes and _producer_path(problem, side.axis) == "direct"
        if obstacle := no_engine(plan) or (_lanes_obstacle if by_lanes else _copy_obstacle)(problem, plan, side):
            return obstacle
    return None


def _queued_obstacle(problem: Problem, plan: Plan, side: Side) -> str | None:
    if not plan.target.has(Capability.QUEUED_TENSOR_COPY):
        return f"{plan.target} has no Tensor Data Mover"
    width = plan.extent("k") * side.bits_in_lds(plan) // 8
    if width.bit_count() > 1 or not VECTOR_BYTES <= width <= 1024 or plan.extent(side.axis) % (2 * plan.wave_count):
        return "a tile's rows must be 16 to 1024 bytes long, a power of two, and shared evenly among the waves"
    return "plain FMA takes the other layout" if plan.matrix.is_outer_product else _copy_obstacle(problem, plan, side)


def _direct_obstacle(problem: Problem, plan: Plan, side: Side) -> str | None:
    if not (size := plan.target.direct_bytes) or plan.matrix.reads_lds:
        return f"{plan.target} has no such loads"
    if plan.uses_tf32:
        return "tf32 operands pass through registers, so that every NaN stays one"
    if obstacle := _copy_obstacle(problem, plan, side):
        return obstacle
    access = side.operand.load.access
    if (
        problem.vector_bytes(access) < size
        or access.dtype.bits == 6
        or access.dtype.bits > 8 * size
        or plan.matrix.is_outer_product
    ):
        return f"the rows of {label(access.tensor)} do not come apart into vectors of {size} bytes"
    if any(
        s.hi * plan.extent(tile_axis(a)) > 2**33
        for a, s in problem.strides(access).items()
        if a in (side.operand.axis, side.product.depth)
    ):
        return f"a tile of {label(access.tensor)} may span more than 1 GiB"
    if plan.extent(side.axis) * plan.extent("k") * access.dtype.bits % (8 * size * plan.wave_count * plan.lanes):
        return f"the tile of {label(access.tensor)} is no whole number of vectors for each lane"
    return None


def has_pieces(problem: Problem, plan: Plan) -> bool:
    """Whether each block of a tile goes to just one of the results."""
    outputs, dtype = problem.nest.outputs, problem.nest.outputs[0].access.dtype
    length = plan.block_extent("n", dtype)
    return plan.waves_along("n") == 1 and all(
        x.is_piece and x.access.dtype is dtype and problem.is_alike_in_blocks(x.guard, "n", length) for x in outputs
    )


def _staged(problem: Problem) -> Sequence[Output]:
    """Beside a chain, the lanes store what has one element for each row themselves."""
    nest = problem.nest
    return [x for x in nest.outputs if "n" in x.access.all_axes or not nest.inner_products] or nest.outputs


def _staging_obstacle(problem: Problem, plan: Plan, *, by_engine: bool = False) -> str | None:
    if not plan.matrix.reads_lds:
        return f"the lanes of {plan.matrix.opcode} store their results themselves"
    for output in _staged(problem):
        access = output.access
        if (
            (output.guard is not TRUE and not (by_engine and has_pieces(problem, plan)))
            or access.indices
            or access.indexing
            or problem.nest.repacks(output)
        ):
            return _uneven(access)
        if not {"m", "n"} <= problem.strides(access).keys() or problem.contiguous_axis(access) not in ("m", "n"):
            return f"{label(access.tensor)} has no contiguous rows or columns"
        if plan.block_extent(plan.axes["col"], access.dtype) * access.dtype.bits < 8 * VECTOR_BYTES:
            return f"a block of {label(access.tensor)} is less than {VECTOR_BYTES} bytes wide"
    return "the waves share out K" if plan.waves_along("k") > 1 else None


def _store_obstacle(problem: Problem, plan: Plan) -> str | None:
    obstacles = [no_engine(plan), _staging_obstacle(problem, plan, by_engine=True)]
    for access in (output.access for output in _staged(problem)):
        obstacles.append(tensor_obstacle(problem, access, ("m", "n")))
        strides = problem.strides(access)
        if problem.nest.groups and (len(strides) + 2 > MOST_DIMENSIONS or strides.get("m", ZERO).hi >= 2**37):
            obstacles.append(f"the engine cannot stop at the end of a group in {label(access.tensor)}")
        if problem.vector_bytes(access) < VECTOR_BYTES:  # a store is clipped only to whole vectors
            obstacles.append(f"the rows of {label(access.tensor)} are no multiple of {VECTOR_BYTES} bytes long")
    return next(filter(None, obstacles), None)


def fetched_loads(problem: Problem) -> list[Load]:
    """Those of the epilogue that the engine can fetch ahead, if it takes each tile's results out too."""
    nest = problem.nest
    is_plain = not any(isinstance(node, Fold | Shifted) for node in nest.nodes) and takes_one_tile_at_a_time(nest)
    if nest.groups or nest.inner_products or not is_plain:
        return []
    matrices = [load for load in nest.loads if {"m", "n"} <= load.axes]
    unfit = {
        load.access.tensor
        for load in matrices
        if not load.is_regular
        or load.access.indexing
        or load.dtype.bits not in (16, 32)
        or tensor_obstacle(problem, load.access, ("m", "n"))
    }
    return [load for load in matrices if load.access.tensor not in unfit]


def no_engine(plan: Plan) -> str | None:
    if not plan.target.has(Capability.TENSOR_COPY):
        return f"{plan.target} has no copy engine"
    return None if plan.matrix.reads_lds else f"it does not serve products of {plan.matrix.inputs[0]}"


def tensor_obstacle(problem: Problem, access: Access, axes: Sequence[str]) -> str | None:
    strides = problem.strides(access)
    if not set(axes) <= strides.keys() or problem.contiguous_axis(access) not in axes:
        return f"{label(access.tensor)} has no contiguous rows or columns"
    if problem.nest.groups and problem.contiguous_axis(access) == "m":
        return f"a group may start at any element of {label(access.tensor)}"
    if problem.placement(access).address.multiple % VECTOR_BYTES:
        return f"the address or a stride of {label(access.tensor)} is no multiple of {VECTOR_BYTES} bytes"
    if any(stride.lo < 0 for stride in strides.values()):
        return f"{label(access.tensor)} has a negative stride"
    if len(strides) > MOST_DIMENSIONS or any(problem.size(axis).hi > LARGE_SIZE for axis in strides):
        return f"{label(access.tensor)} has more than {MOST_DIMENSIONS} dimensions, or one of more than 2^30 elements"
    return None
