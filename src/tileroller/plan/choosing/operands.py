"""Which instructions can multiply a problem's operands, and what that makes of each of them."""

from dataclasses import dataclass
from functools import lru_cache

from tileroller.errors import Unfit
from tileroller.numerics.mx import BLOCK
from tileroller.numerics.types import DType, working_type
from tileroller.plan.masks import common_guards
from tileroller.plan.nest import Fold, Load, Nest, Operand, Product, Shifted, is_depth, nodes_of, tile_axis
from tileroller.plan.plan import Plan
from tileroller.plan.problem import Problem
from tileroller.targets import MatrixInstruction, Target

_LONG_BLOCK = 64


@dataclass(frozen=True)
class Side:
    """An operand, and the axis of the result that it runs along."""

    product: Product
    operand: Operand
    is_reduced: bool  # along the depth, as well as multiplied

    @property
    def axis(self) -> str:
        """Of the tile."""
        return tile_axis(self.operand.axis)

    @property
    def is_as_stored(self) -> bool:
        return self.operand.is_as_stored

    @property
    def staged(self) -> Load:
        """What goes into LDS, if that gets a copy."""
        return self.operand.load

    @property
    def is_on_chip(self) -> bool:
        """It comes of an earlier product."""
        return isinstance(self.operand.value.value, Shifted)

    @property
    def can_be_computed_late(self) -> bool:
        """From one matrix that the copy engine fetches, and from rows and columns that the lanes load themselves."""
        if self.is_on_chip:
            return self.dtype.bits == 16
        loads = [node for node in nodes_of([self.operand.value], into=Load) if isinstance(node, Load)]
        matrices = [load for load in loads if {self.operand.axis, self.operand.depth} <= load.axes]
        is_plain = all(load.is_regular and not load.access.indexing for load in loads)
        is_plain = is_plain and not any(isinstance(node, Shifted) for node in nodes_of([self.operand.value], into=Load))
        return is_plain and len(matrices) == 1 and matrices[0].dtype.bits == 16 == self.dtype.bits

    @property
    def has_scale(self) -> bool:
        """One that the multiply gets."""
        return self.is_as_stored and self.operand.scale is not None

    @property
    def scale_block(self) -> int:
        """0 if one scale is for all."""
        access = self.operand.coding[0].access
        return access.block(self.operand.depth) if access.axes else 0

    def suits_scales_of(self, instruction: MatrixInstruction, *, is_right: bool) -> bool:
        """Whether that can apply this operand's scales itself."""
        scale, *zeros = self.operand.coding
        has_blocks = self.scale_block in (0, BLOCK, instruction.scale_block)
        return scale.dtype is instruction.scale_types[is_right] and has_blocks and not zeros

    @property
    def can_scale_sums(self) -> bool:
        """Whether its blocks are long enough for their scales to wait until each has been summed."""
        (scale, *zeros), depth = self.operand.coding, self.operand.depth
        return self.dtype.is_float and not zeros and scale.access.block(depth) % _LONG_BLOCK == 0

    @property
    def dtype(self) -> DType:
        """That the multiply gets."""
        if self.operand.value.op != "scaled":
            return self.operand.value.dtype
        return self.operand.load.dtype if self.is_as_stored else self.product.common

    def wanted(self, plan: Plan) -> DType:
        return plan.matrix.inputs[self.axis == plan.axes["col"]]

    def is_decoded_late(self, plan: Plan) -> bool:
        return plan.matrix.decodes_late and self.axis == plan.axes["row"]

    def is_copied(self, plan: Plan) -> bool:
        """Whether LDS gets the very bits that are in memory."""
        if self.is_decoded_late(plan):
            return self.is_as_stored or self.can_be_computed_late
        return self.is_as_stored and self.dtype is self.wanted(plan) and not self.is_reduced

    def bits_in_lds(self, plan: Plan) -> int:
        if self.is_decoded_late(plan):
            return 0 if self.is_on_chip else self.dtype.bits
        return self.wanted(plan).bits


def sides(problem: Problem) -> list[Side]:
    nest, reduced = problem.nest, {fold.axis for fold in problem.nest.all(Fold)}
    found = {x: Side(p, x, x is p.a and p.depth in reduced) for p in nest.all(Product) for x in (p.a, p.b)}
    return list(found.values())


def scales_of_sums(problem: Problem, plan: Plan) -> list[Side]:
    """The operands whose codes are multiplied as they are, by an instruction that knows nothing of their scales."""
    own = (side for side in sides(problem) if side.has_scale and side.dtype is side.wanted(plan))
    return [] if plan.matrix.scaled_name else list(own)


def exchanges_results(nest: Nest) -> bool:
    """Whether lanes need what others have made of a product."""
    return bool(nest.folds_of_results or nest.all(Shifted) or any(map(nest.repacks, nest.outputs)))


def takes_one_tile_at_a_time(nest: Nest) -> bool:
    """Whether its products are in no other loop, and their columns are shared out among workgroups."""
    return not (nest.owns_rows or nest.folds_of_tiles) and all(product.b.axis == "n" for product in nest.products)


def skips_turns(nest: Nest) -> bool:
    """Whether a mask gives each tile of a plain product a number of turns of its own."""
    return not nest.inner_products and any(common_guards(nest, product.depth) for product in nest.products)


def can_stream(problem: Problem) -> bool:
    """Stream-K shares out one loop, and only one of the waves that have had a part in a sum goes on with it."""
    nest = problem.nest
    is_reduced = nest.folds_of_results or any(is_depth(fold.axis) for fold in nest.all(Fold))
    is_reduced = is_reduced and not nest.inner_products  # a chain says how its folds merge
    is_alone = takes_one_tile_at_a_time(nest) and not (is_reduced or any(map(nest.repacks, nest.outputs)))
    is_uneven = nest.groups or skips_turns(nest)
    return len({product.depth for product in nest.products}) == 1 and is_alone and not is_uneven


@lru_cache(maxsize=64)
def families(problem: Problem, target: Target, accumulation: str | None) -> list[tuple[list[MatrixInstruction], bool]]:
    """Instructions that differ only in shape, and whether their rows run along n; best first."""
    common, everything = problem.nest.products[0].common, sides(problem)
    opt_in = None if accumulation in ("f32", "fast") else accumulation
    instructions = [i for i in target.instructions if i.opt_in == opt_in]
    if not opt_in and not any(i.inputs == (common, common) for i in instructions):
        common = working_type(common)
    types = {axis: {side.dtype for side in everything if side.axis == axis} for axis in "mn"}
    scaled = [side for side in everything if side.has_scale]
    # Lanes cannot transpose packed elements on their way to LDS: a vector's worth each way fills all their registers.
    packed = (side for side in everything if side.is_as_stored and side.dtype.bits < 8)
    across = {side.dtype.bits for side in packed if problem.contiguous_axis(side.staged.access) == side.operand.axis}
    # Where a lane holds runs of an instruction's rows, those had better be what is contiguous in the result.
    rows_along_n = problem.contiguous_axis(problem.nest.outputs[0].access) == "n"
    # The lanes of one wave hold a whole row of a wide instruction's result, but not a whole column.
    may_swap = not exchanges_results(problem.nest)
    folds_blocks = any(fold.block for fold in problem.nest.folds_of_results)  # which waves cannot share

    def as_they_are(i: MatrixInstruction, rows: str, columns: str) -> bool:
        fit = types[rows] == {i.inputs[0]} and types[columns] == {i.inputs[1]}
        can_scale = all(
            side.suits_scales_of(i, is_right=side.axis == columns) if i.scaled_name else side.can_scale_sums
            for side in scaled
        )
        is_needed = not i.needs_scales or any(side.scale_block == i.scale_block for side in scaled)
        probe = Plan(target, i.shape, (1, 1), i)
        return fit and not i.decodes_late and can_scale and is_needed and all(map(probe.reads_transposed, across))

    def decoding_late(i: MatrixInstruction, rows: str, columns: str) -> bool:
        is_narrow = all(dtype.bits <= 8 for dtype in types[rows])
        return i.decodes_late and i.inputs[0] is common and is_narrow and types[columns] == {common}

    def computing_late(i: MatrixInstruction, rows: str, columns: str) -> bool:
        own, others = ([side for side in everything if side.axis == axis] for axis in (rows, columns))
        is_needed = any(side.is_reduced or not side.is_as_stored for side in own)
        is_possible = all(side.can_be_computed_late for side in own) and all(
            x.is_as_stored and not x.is_reduced for x in others
        )
        return i.decodes_late and types[rows] == types[columns] == {i.inputs[0]} and is_needed and is_possible

    def widened(i: MatrixInstruction, rows: str, columns: str) -> bool:
        return (
            i.inputs == (common, common)
            and not (i.decodes_late or i.needs_scales)
            and not as_they_are(i, rows, columns)
        )

    def can_take(i: MatrixInstruction, *, swapped: bool) -> bool:
        if i.run_axis == "row":
            return swapped == rows_along_n
        return may_swap or not swapped or (i.decodes_late and not folds_blocks)

    at_hand = {common, *types["m"], *types["n"]}
    instructions = [i for i in instructions if i.inputs[0] in at_hand]  # a quick first cut, as there are hundreds
    found = []
    for suits in (computing_late, as_they_are, decoding_late, widened):
        for swapped in (False, True):
            family = [i for i in instructions if suits(i, *("nm" if swapped else "mn"))]
            if family and can_take(family[0], swapped=swapped):
                found.append((family, swapped))
    if not found:
        a, b = (f"{'scaled ' * side.has_scale}{side.dtype}" for side in everything[:2])
        raise Unfit(f"{target} has no {opt_in} accumulation for {a} by {b}; leave accumulation out")
    return found
