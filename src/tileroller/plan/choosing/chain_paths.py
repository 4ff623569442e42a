"""How the operands of a chain reach LDS. Those along m are held for a tile, and the others are streamed past them."""

from dataclasses import replace
from itertools import product

from tileroller.errors import Unfit
from tileroller.expr import TRUE, ZERO, Expr, substitute, variable
from tileroller.numerics.types import bf16, f16, f32
from tileroller.plan.choosing.paths import MOST_DIMENSIONS, no_engine, tensor_obstacle
from tileroller.plan.masks import parts_of, restated
from tileroller.plan.nest import Load, Operand, along, axes_of, is_batch, nodes_of
from tileroller.plan.plan import Plan
from tileroller.plan.problem import LARGE_SIZE, SMALL, VECTOR_BYTES, Problem
from tileroller.program.program import label

_BOX_ROWS = (64, 32, 16, 8)  # a swizzle repeats after 8


def streamed_path(problem: Problem, plan: Plan, given: str | None) -> str:
    operands = _streamed(problem)
    obstacles = {
        "tma": next(filter(None, (_engine_obstacle(problem, plan, *each) for each in operands)), None),
        "direct": next(filter(None, (_direct_obstacle(problem, plan, *each) for each in operands)), None),
        "tdm": "it does not serve a product of a product",
    }
    if given and (obstacle := obstacles.get(given)):
        raise Unfit(f"this load cannot be {given!r}: {obstacle}; use 'registers'")
    worthwhile = ["tma", *["direct"] * (plan.target.direct_bytes == VECTOR_BYTES)]
    return given or next((path for path in worthwhile if not obstacles[path]), "registers")


def held_path(problem: Problem, plan: Plan, streamed: str, given: str | None) -> str:
    obstacles = (_engine_obstacle(problem, plan, x.a, "m") for x in problem.nest.inner_products)
    obstacle = next(filter(None, obstacles), None if streamed == "tma" else "the other operands take another path")
    if given not in (None, "registers") and (obstacle or given != "tma"):
        raise Unfit(f"this load cannot be {given!r}: {obstacle or 'it happens once for a tile'}; use 'registers'")
    return given or ("registers" if obstacle else "tma")


def box_rows(problem: Problem, plan: Plan) -> int | None:
    lengths = [_evenly_spaced(problem, x.load, axis, plan.extent(axis)) for x, axis in _streamed(problem)]
    return min(lengths) if min(lengths) < plan.extent("k") else None


def shared_tensors(problem: Problem, plan: Plan) -> tuple[str, ...]:
    """Of which an outer product's tile is the very one that an inner product has had copied."""
    nest, found = problem.nest, []
    operands = [x for x, _ in _streamed(problem)]
    for outer, inner in product({x.b: None for x in nest.products}, {x.b: None for x in nest.inner_products}):
        own, other = outer.load, inner.load
        axes = tuple("n" if axis == inner.depth else axis for axis in other.access.axes)
        is_alike = own.guard is other.guard is TRUE and own.access == replace(other.access, axes=axes)
        is_whole = problem.size("n").hi <= plan.extent("n") == plan.extent(inner.depth)
        is_only = len({x for x in operands if x.load.access.tensor == own.access.tensor}) == 2
        if is_alike and is_whole and is_only and problem.contiguous_axis(own.access) == "n":
            found.append(own.access.tensor)
    return tuple(found)


def staged_tables(problem: Problem) -> list[Load]:
    """Of floats, since the producer might need integers itself."""

    def can_be_copied(load: Load) -> bool:
        axes = [axis for axis in load.axes if not is_batch(axis)]
        is_table = len(axes) == 1 and axes[0] in problem.nest.chain_axes and load.dtype in (f32, f16, bf16)
        is_even = load.is_regular and not load.access.indexing and ZERO not in problem.strides(load.access).values()
        return is_table and is_even and not tensor_obstacle(problem, load.access, axes)

    loads = problem.nest.all(Load)
    others = {load.access.tensor for load in loads if not can_be_copied(load)}
    return [load for load in loads if load.access.tensor not in others]


def _streamed(problem: Problem) -> list[tuple[Operand, str]]:
    """Each with the axis of its loop."""
    return [(x.b, x.b.axis) for x in problem.nest.inner_products] + [(x.b, x.depth) for x in problem.nest.products]


def _change_obstacle(problem: Problem, plan: Plan, operand: Operand) -> str | None:
    load = operand.value.value
    if not isinstance(load, Load) or not {operand.axis, operand.depth} <= load.axes:
        return "an operand is computed"
    name, contiguous = label(load.access.tensor), problem.contiguous_axis(load.access)
    if load.dtype is not problem.nest.chain_type or load.access.indexing:
        return f"{name} must be converted on the way"
    if contiguous not in (operand.axis, operand.depth):
        return f"{name} has no contiguous rows or columns"
    if contiguous == operand.axis and not plan.reads_transposed(load.dtype.bits):
        return f"{name} must be transposed on the way"
    return None


def _engine_obstacle(problem: Problem, plan: Plan, operand: Operand, axis: str) -> str | None:
    """Boxes have their rows along `axis`, unless the load is regular."""
    if obstacle := no_engine(plan) or _change_obstacle(problem, plan, operand):
        return obstacle
    load, access = operand.load, operand.load.access
    name, placement = label(access.tensor), problem.placement(access)
    strides = [*problem.strides(access).values(), *(placement.strides[d] for d, _ in access.indices)]
    sizes = [*map(problem.size, problem.strides(access)), *map(problem.classified, access.lengths)]
    if placement.address.multiple % VECTOR_BYTES or any(stride.lo < 0 for stride in strides):
        return f"the address or a stride of {name} is negative, or no multiple of {VECTOR_BYTES} bytes"
    if len(strides) > MOST_DIMENSIONS or any(size.hi > (SMALL if access.indices else LARGE_SIZE) for size in sizes):
        return f"{name} has more than {MOST_DIMENSIONS} dimensions, or one that is too long"
    uneven = f"the elements of {name} are not evenly spaced"
    if axes_of(*access.formulas) - {axis} - {*problem.nest.axes[:-2]} or any(x is ZERO for x in strides):
        return uneven
    if {operand.axis, operand.depth} - {axis} - problem.strides(access).keys():
        return uneven
    rows = _evenly_spaced(problem, load, axis, plan.extent(axis))
    if not rows or (axis == "m" and axis in axes_of(*access.formulas)):
        return uneven
    # The lanes clear what the engine should not have fetched, in the few turns that can be known to have any.
    tests = (x for x in parts_of(load.guard) if not _is_for_whole_boxes(problem, x, load, axis, rows))
    return uneven if any(axis == "m" or not restated(part, problem, axis) for part in tests) else None


def _is_for_whole_boxes(problem: Problem, condition: Expr, load: Load, axis: str, rows: int) -> bool:
    """Where it fails, an index can be moved outside the tensor."""
    is_own = all(is_batch(x) or x == axis for x in axes_of(condition))
    return bool(load.access.indices) and is_own and problem.is_alike_in_blocks(condition, axis, rows)


def _evenly_spaced(problem: Problem, load: Load, axis: str, extent: int) -> int:
    """The length of aligned runs along `axis`, in which just one index moves, and by one each time. Or else 0."""
    looked_up = [node for node in nodes_of(load.formulas) if isinstance(node, Load)]
    if len(looked_up) < len(nodes_of(load.formulas)) or any(
        x.axes - {axis, *problem.nest.axes[:-2]} for x in looked_up
    ):
        return 0
    own = [*load.access.formulas, *[along(axis)] * (axis in problem.strides(load.access))]
    others = [x for node in looked_up for x in (*node.formulas, *map(along, filter(None, node.access.axes)))]
    shorter = () if axis == problem.contiguous_axis(load.access) else (x for x in _BOX_ROWS if extent % x == 0)
    for length in (extent, *shorter):
        within = variable("element", hi=length - 1)
        place = {along(axis): length * variable("box", hi=LARGE_SIZE // length) + within}
        moved = [substitute(problem.classified(x), place) for x in own]
        steps = [x - substitute(x, {within: ZERO}) for x in moved if within in x.variables]
        if steps == [within] and not any(within in substitute(problem.classified(x), place).variables for x in others):
            return length
    return 0


def _direct_obstacle(problem: Problem, plan: Plan, operand: Operand, axis: str) -> str | None:
    if not (size := plan.target.direct_bytes) or plan.matrix.is_outer_product or plan.matrix.reads_lds:
        return f"{plan.target} has no such loads for this product"
    if obstacle := _change_obstacle(problem, plan, operand):
        return obstacle
    load, name = operand.load, label(operand.load.access.tensor)
    if axis in axes_of(*load.access.formulas) or not all(is_batch(x) or x == axis for x in axes_of(load.guard)):
        return f"the elements of {name} are not evenly spaced"
    if problem.vector_bytes(load.access, load.guard) < size or nodes_of([load.guard]):
        return f"the rows of {name} do not come apart into vectors of {size} bytes"
    if any(s.hi * plan.extent(a) > 2**33 for a, s in problem.strides(load.access).items() if not is_batch(a)):
        return f"a tile of {name} may span more than 1 GiB"
    if (
        plan.extent(operand.axis)
        * plan.extent(operand.depth)
        * load.dtype.bits
        % (8 * size * plan.wave_count * plan.lanes)
    ):
        return f"the tile of {name} is no whole number of vectors for each lane"
    return None
