"""The layouts that `distribute` chooses from."""

from collections.abc import Mapping
from dataclasses import replace
from math import gcd, prod

from tileroller.errors import Unfit
from tileroller.graph.coordinates import Kind
from tileroller.graph.layout import Digit, Layout
from tileroller.numerics.mx import BLOCK
from tileroller.numerics.types import DType
from tileroller.plan.plan import Plan

VECTOR_BITS = 128
_CHUNKS_AT_A_TIME = 8


def blocked(extents: Mapping[str, int], runs: Mapping[str, int], least: Mapping[str, int], threads: int) -> Layout:
    """For memory access. Threads take runs of elements, side by side along the last axis first.

    The runs shrink towards `least` until all threads have work, the first axis's first. Any threads still left
    over form a digit with no axis.
    """
    (slow, height), (fast, width) = extents.items()
    run = {axis: gcd(runs.get(axis, 1), extent) for axis, extent in extents.items()}
    for axis in (slow, fast):
        if run[axis] < least.get(axis, 1):
            raise Unfit(f"packed or block-scaled elements need tiles that are a multiple of {least[axis]} along {axis}")
        while run[axis] > least.get(axis, 1) and height * width < threads * run[slow] * run[fast]:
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


def in_whole_chunks(layout: Layout) -> Layout:
    """For a `blocked` one whose lanes transpose, in less than a vector each.

    LDS serves eight chunks at a time, and only those can be swizzled. So after eight lanes, the next fill the same.
    """
    idle, down, across = layout.threads
    if across.size <= _CHUNKS_AT_A_TIME or across.size % _CHUNKS_AT_A_TIME:
        return layout
    further = Digit(across.axis, across.size // _CHUNKS_AT_A_TIME, across.stride * _CHUNKS_AT_A_TIME)
    return replace(layout, threads=(idle, further, down, replace(across, size=_CHUNKS_AT_A_TIME)))


def over_waves(plan: Plan, layout: Layout, axes: tuple[str, ...] = ("m", "n")) -> Layout:
    """One wave's layout, repeated for the others side by side."""
    every = (next((axis for axis in axes if axis not in "mn"), "k"), "m", "n")
    waves = [
        Digit(a if a in axes else None, plan.waves_along(a), plan.extent(a) // plan.waves_along(a))
        for a in every
        if plan.waves_along(a) > 1
    ]
    return Layout((*waves, *layout.threads), layout.registers)


def result_layout(plan: Plan, widest: DType | None) -> Layout:
    """A wave's share is a grid of instructions. Its blocks are those, or slices of them where they are wide."""
    fragment = plan.matrix.result.renamed(plan.axes)
    first, *others = fragment.registers
    axis = plan.axes["col"]
    extent = plan.block_extent(axis, widest) if widest else plan.instruction_extent(axis)
    registers = [first, *others]
    if extent < plan.instruction_extent(axis):
        inside = extent // first.stride
        registers = [Digit(axis, first.size // inside, extent, Kind.BLOCK), replace(first, size=inside), *others]
    return over_waves(plan, Layout(fragment.threads, (_repeats(plan, "m"), _repeats(plan, "n"), *registers)))


def operand_layout(plan: Plan, role: str, depth: str) -> Layout:
    """For "lhs", "rhs" or their scales. Its first register digit counts the LDS reads along K."""
    instruction, is_rhs = plan.matrix, role.startswith("rhs")
    fragments = (
        instruction.scales if instruction.scales and role.endswith("scale") else (instruction.lhs, instruction.rhs)
    )
    fragment, side, step = fragments[is_rhs], plan.axes["col" if is_rhs else "row"], plan.instruction_extent(depth)
    steps = plan.extent(depth) // plan.waves_along(depth) // step
    if fragment is None:
        whole = (Digit(side, plan.instruction_extent(side)), Digit(depth, step))
        fragment = Layout((Digit(None, instruction.lanes),), whole)
    else:
        fragment = fragment.renamed(plan.axes | {"k": depth})

    # A sum may be taken in any order, so k is dealt out to suit the loads: `together` steps share a read.
    together, read_stride, step_stride, unit, spread = 1, step, step, step, 1
    is_dealt_out = plan.target.reads_fragments(instruction.inputs[0].bits)
    if plan.chain and instruction.reads_lds:
        together, read_stride = steps, steps * step
    elif plan.chain and instruction.takes_own_results:
        fragment, together = _in_order_of_results(plan, fragment, depth)
        read_stride, step_stride = together * step, step // fragment.threads[0].size
    elif instruction.decodes_late:  # one half is decoded while the other is multiplied
        together = steps // 2 if steps * step % (2 * BLOCK) == 0 else steps
        read_stride = together * step
    elif plan.has_scales and instruction.scales and instruction.scales[0].per_thread == BLOCK:
        # A lane's blocks are neighbours, so that its scales are a vector.
        read_stride, unit, spread = BLOCK, BLOCK, steps
    elif not (instruction.reads_lds or instruction.is_outer_product or instruction.scaled_name or is_dealt_out):
        unit = step_stride = prod(digit.size for digit in fragment.registers if digit.axis == depth)
        together = spread = gcd(max(VECTOR_BITS // (unit * instruction.inputs[0].bits), 1), steps)
        read_stride = together * step

    def spaced(digits: tuple[Digit, ...]) -> tuple[Digit, ...]:
        return tuple(
            replace(d, stride=d.stride * spread) if d.axis == depth and d.stride >= unit else d for d in digits
        )

    registers = (
        Digit(depth, steps // together, read_stride, Kind.STEP, f"{depth} read"),
        _repeats(plan, side),
        Digit(depth, together, step_stride, Kind.STEP, f"{depth} step"),
        *spaced(fragment.registers),
    )
    return over_waves(plan, Layout(spaced(fragment.threads), registers), (side, depth))


def _in_order_of_results(plan: Plan, fragment: Layout, depth: str) -> tuple[Layout, int]:
    """Each lane takes the very places along k that it has of an inner product. Also says how many steps share a run."""
    assert plan.chain is not None
    groups = next(digit for digit in plan.chain.instruction.result.threads if digit.axis == "row")
    run, taken = groups.stride, fragment.per_thread
    threads = (replace(groups, axis=depth), *(digit for digit in fragment.threads if digit.axis != depth))
    registers = Digit(depth, max(taken // run, 1), run * groups.size), Digit(depth, min(taken, run))
    return Layout(threads, registers), max(run // taken, 1)


def as_inner(layout: Layout, column: str) -> Layout:
    """A layout for `Plan.of_inner_product`, along the chain's own axes."""

    def renamed(digits: tuple[Digit, ...]) -> tuple[Digit, ...]:
        return tuple(replace(d, axis=column, name=d.name and f"{column} block") if d.axis == "n" else d for d in digits)

    return Layout(renamed(layout.threads), renamed(layout.registers))


def _repeats(plan: Plan, axis: str) -> Digit:
    step = plan.instruction_extent(axis)
    return Digit(axis, plan.extent(axis) // plan.waves_along(axis) // step, step, Kind.BLOCK, f"{axis} block")
