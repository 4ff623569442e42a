"""The layouts that `distribute` chooses from."""

from collections.abc import Mapping
from dataclasses import replace
from math import gcd, prod

from tileroller.graph.coordinates import Kind
from tileroller.graph.layout import Digit, Layout
from tileroller.numerics.types import DType
from tileroller.passes.plan import Plan

VECTOR_BITS = 128


def blocked(extents: Mapping[str, int], runs: Mapping[str, int], threads: int) -> Layout:
    """For memory access. Threads take runs of elements, side by side along the last axis first.

    The runs shrink until all threads have work, the first axis's first. Any threads still left over form a digit
    with no axis.
    """
    (slow, height), (fast, width) = extents.items()
    run = {axis: gcd(runs.get(axis, 1), extent) for axis, extent in extents.items()}
    for axis in (slow, fast):
        while run[axis] > 1 and height * width < threads * run[slow] * run[fast]:
            run[axis] //= 2
    across = gcd(width // run[fast], threads)
    down = gcd(height // run[slow], threads // across)
    return Layout(
        (Digit(None, threads // (down * across)), Digit(slow, down, run[slow]), Digit(fast, across, run[fast])),
        (
            Digit(slow, height // (down * run[slow]), down * run[slow]),
            Digit(fast, width // (across * run[fast]), across * run[fast]),
            Digit(slow, run[slow]),
            Digit(fast, run[fast]),
        ),
    )


def over_waves(plan: Plan, layout: Layout, axes: tuple[str, ...] = ("m", "n")) -> Layout:
    """One wave's layout, repeated for the others side by side."""
    waves = [Digit(a if a in axes else None, plan.waves_along(a), plan.extent(a) // plan.waves_along(a)) for a in "mn"]
    return Layout((*waves, *layout.threads), layout.registers)


def result_layout(plan: Plan, widest: DType) -> Layout:
    """A wave's share is a grid of instructions. Its blocks are those, or slices of them where they are wide."""
    fragment = plan.matrix.result.renamed(plan.axes)
    first, *others = fragment.registers
    axis = plan.axes["col"]
    extent = plan.block_extent(axis, widest)
    registers = [first, *others]
    if extent < plan.instruction_extent(axis):
        inside = extent // first.stride
        registers = [Digit(axis, first.size // inside, extent, Kind.BLOCK), replace(first, size=inside), *others]
    return over_waves(plan, Layout(fragment.threads, (_repeats(plan, "m"), _repeats(plan, "n"), *registers)))


def operand_layout(plan: Plan, role: str, depth: str) -> Layout:
    """Its first register digit counts the LDS reads along K."""
    instruction = plan.matrix
    fragment, side = (instruction.lhs, plan.axes["row"]) if role == "lhs" else (instruction.rhs, plan.axes["col"])
    step, steps = plan.instruction_extent(depth), plan.extent(depth) // plan.instruction_extent(depth)
    if fragment is None:
        whole = (Digit(side, plan.instruction_extent(side)), Digit(depth, step))
        fragment, together = Layout((Digit(None, instruction.lanes),), whole), 1
    else:
        fragment = fragment.renamed(plan.axes | {"k": depth})
        short = max(VECTOR_BITS // (fragment.per_thread * instruction.input.bits), 1)
        together = 1 if instruction.is_outer_product else gcd(short, steps)

    # A sum may be taken in any order, so a lane reads 16 bytes of k at once and feeds several instructions.
    run = prod(digit.size for digit in fragment.registers if digit.axis == depth)
    threads = tuple(replace(d, stride=d.stride * together) if d.axis == depth else d for d in fragment.threads)
    registers = (
        Digit(depth, steps // together, step * together, Kind.STEP, f"{depth} read"),
        _repeats(plan, side),
        Digit(depth, together, run, Kind.STEP, f"{depth} step"),
        *fragment.registers,
    )
    return over_waves(plan, Layout(threads, registers), (side,))


def _repeats(plan: Plan, axis: str) -> Digit:
    step = plan.instruction_extent(axis)
    return Digit(axis, plan.extent(axis) // plan.waves_along(axis) // step, step, Kind.BLOCK, f"{axis} block")
