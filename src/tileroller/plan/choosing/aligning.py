"""Copying operands that the copy engine cannot take into scratch memory, in a layout that it can.

The copy is a kernel like any other. It shares its launch-time values with the kernel that it serves.
"""

from collections.abc import Mapping
from dataclasses import replace

from tileroller.expr import ZERO, Expr, Stage, assume, ceil_div, const, variable
from tileroller.plan.choosing.operands import Side, sides
from tileroller.plan.choosing.paths import tensor_obstacle
from tileroller.plan.nest import Access, Load, Nest, Output, is_batch
from tileroller.plan.plan import PANEL_BYTES
from tileroller.plan.problem import VECTOR_BYTES, Placement, Problem
from tileroller.program.sizes import LIMIT

_TRANSPOSABLE_BITS = 16  # other operands must run along k
_THIN = 192  # rows, up to which the engine loses more on short runs than a copy does by transposing


def aligned(problem: Problem, sizes: Mapping[str, int], widest: int) -> tuple[Problem, tuple[Problem, ...]]:
    """The problem that is left, and the copies that come before it. Operands have at most `widest` bits."""
    placements, copies = dict(problem.placements), {}
    for side in sides(problem):
        if not side.is_as_stored:
            continue
        access = side.operand.load.access
        loads = [load for load in problem.nest.all(Load) if load.access.tensor == access.tensor]
        is_open = access.tensor not in copies and 8 <= access.dtype.bits <= widest and all(x.is_regular for x in loads)
        if is_open and (inner := _wanted_inner_axis(problem, side, sizes)):
            placements[access.tensor] = _padded(problem, access, inner)
            copies[access.tensor] = _copy(problem, access, inner, placements[access.tensor])
    return replace(problem, placements=tuple(placements.items())), tuple(copies.values())


def _wanted_inner_axis(problem: Problem, side: Side, sizes: Mapping[str, int]) -> str | None:
    """None if the operand is fine as it is, or if a copy would not help."""
    access, axes = side.operand.load.access, (side.operand.axis, side.product.depth)
    if access.indexing or set(axes) - set(access.axes):
        return None
    inner = problem.contiguous_axis(access)
    can_transpose = access.dtype.bits == _TRANSPOSABLE_BITS and not (inner == "m" and problem.nest.groups)
    if inner == side.product.depth or (inner == side.operand.axis and can_transpose):
        if not tensor_obstacle(problem, access, axes):
            return None
        if inner == side.operand.axis and (problem.nest.inner_products or sizes[inner] > _THIN):
            return inner
    return side.product.depth


def _padded(problem: Problem, access: Access, inner: str) -> Placement:
    """Each row starts on a cache line. A batch axis that is broadcast stays so."""
    bits, moving = access.dtype.bits, problem.strides(access)
    outer = [axis for axis in access.axes if axis and axis != inner and (axis in moving or not is_batch(axis))]
    strides: dict[str | None, Expr] = {inner: const(bits)}
    size = ceil_div(problem.size(inner) * (bits // 8), PANEL_BYTES) * PANEL_BYTES
    for axis in reversed(outer):
        strides[axis] = 8 * size
        size = assume(size // PANEL_BYTES * problem.size(axis), 0, LIMIT // PANEL_BYTES) * PANEL_BYTES
    address = variable(f"{access.tensor}.aligned", stage=Stage.LAUNCH, hi=2**57, multiple=VECTOR_BYTES)
    return Placement(address, tuple(strides.get(axis, ZERO) for axis in access.axes), scratch_bytes=size)


def _copy(problem: Problem, access: Access, inner: str, padded: Placement) -> Problem:
    moving = [axis for axis, stride in zip(access.axes, padded.strides, strict=True) if axis and stride is not ZERO]
    *batch, outer = sorted((axis for axis in moving if axis != inner), key=lambda axis: not is_batch(axis))
    names: dict[str | None, str] = {**{axis: axis for axis in batch}, outer: "m", inner: "n"}
    source = Load(Access(access.tensor, access.dtype, tuple(map(names.get, access.axes))))
    result = replace(source.access, tensor=padded.address.value)
    nest = Nest("align", tuple(names.values()), (Output(result, source.element),))
    written = replace(padded, scratch_bytes=None, has_room=True)
    sizes = tuple((name, problem.size(str(axis))) for axis, name in names.items())
    return Problem(nest, sizes, ((access.tensor, problem.placement(access)), (result.tensor, written)))
