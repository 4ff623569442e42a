"""What the copy engine can move. Each function gives the first obstacle, or None."""

from collections.abc import Sequence

from tileroller.command.command import Access
from tileroller.command.problem import LARGE_SIZE, VECTOR_BYTES, Problem
from tileroller.targets import Capability, MatrixInstruction, Target

_MAX_RANK = 5


def load_obstacle(problem: Problem, target: Target, instruction: MatrixInstruction) -> str | None:
    obstacles = [_engine_obstacle(target, instruction)]
    for product in problem.command.products:
        for operand, axis in ((product.a, "m"), (product.b, "n")):
            if operand.value is not operand.load.element:
                obstacles.append(f"{operand.load.access.tensor} must be converted on the way")
            obstacles.append(_tensor_obstacle(problem, operand.load.access, (axis, product.depth)))
    return next(filter(None, obstacles), None)


def store_obstacle(problem: Problem, target: Target, instruction: MatrixInstruction) -> str | None:
    obstacles = [_engine_obstacle(target, instruction)]
    for output in problem.command.outputs:
        obstacles.append(_tensor_obstacle(problem, output.access, ("m", "n")))
        if problem.vector_bytes(output.access) < VECTOR_BYTES:  # a store is clipped only to whole vectors
            obstacles.append(f"the rows of {output.access.tensor} are no multiple of {VECTOR_BYTES} bytes long")
    return next(filter(None, obstacles), None)


def _engine_obstacle(target: Target, instruction: MatrixInstruction) -> str | None:
    if not target.has(Capability.TENSOR_COPY):
        return f"{target} has no copy engine"
    return None if instruction.reads_lds else f"it does not serve products of {instruction.input}"


def _tensor_obstacle(problem: Problem, access: Access, axes: Sequence[str]) -> str | None:
    strides = problem.strides(access)
    if not set(axes) <= strides.keys() or problem.contiguous_axis(access) not in axes:
        return f"{access.tensor} has no contiguous rows or columns"
    if problem.placement(access).address.multiple % VECTOR_BYTES:
        return f"the address or a stride of {access.tensor} is no multiple of {VECTOR_BYTES} bytes"
    if any(stride.lo < 0 for stride in strides.values()):
        return f"{access.tensor} has a negative stride"
    if len(strides) > _MAX_RANK or any(problem.size(axis).hi > LARGE_SIZE for axis in strides):
        return f"{access.tensor} has more than {_MAX_RANK} dimensions, or one of more than 2^30 elements"
    return None
