"""What a forward pass stores for its backward pass.

Element-wise values are computed again, since that costs less than loading them. So is a product that is larger than its
operands and not deep, such as attention's scores, or that is marked as transient. All other sums are stored, and so are
what cannot be repeated.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tileroller.expr import Expr, convert, rewrite, subexpressions
from tileroller.expr.algebra import READ
from tileroller.numerics.types import DType, bf16
from tileroller.program.program import sources, sources_of, stages_of, through_maps, transient_products
from tileroller.program.sizes import Sizes, count
from tileroller.program.stages import Computed, Contract, Map, Memory, Reduce, RowGroup, read, used_shape

_DEEPEST_REPEATED = 640  # storing an element and loading it takes as long as a product so deep


class Kept(NamedTuple):
    stage: Computed
    dtype: DType


def is_wide(stage: Computed, sizes: Sizes) -> bool:
    """Whether it is a product that is better computed again."""
    if not isinstance(stage, Contract):
        return False
    operands = (count(used_shape(stage.shape, x)) * stage.length for x in stage.formulas)
    return sizes.holds(stage.length <= _DEEPEST_REPEATED) and all(
        sizes.holds(x <= count(stage.shape)) for x in operands
    )


def comes_of_a_wide_product(formulas: Iterable[Expr], sizes: Sizes) -> bool:
    return any(is_wide(stage, sizes) for stage in through_maps(sources(formulas)))


def to_keep(
    gradients: Sequence[Expr], forward: Sequence[Computed], pivots: Collection[Computed], sizes: Sizes
) -> list[Kept]:
    """Of the `forward` stages, in their order."""
    known = set(forward) - transient_products(forward)
    tables = {stage.table for stage in forward if isinstance(stage, RowGroup)}

    def is_stored(stage: Computed) -> bool:
        if stage not in known or stage in tables or isinstance(stage, RowGroup) or is_wide(stage, sizes):
            return False
        if not isinstance(stage, Map) or stage in pivots:
            return True
        return any(x.op == "draw" or isinstance(x.value, RowGroup) for x in subexpressions(stage.formulas))

    seen, stored, pending = set[Computed](), set[Computed](), sources(gradients)
    while pending:
        if (stage := pending.pop()) not in seen:
            seen.add(stage)
            if is_stored(stage):
                stored.add(stage)
            else:
                pending += sources_of(stage)
    # A reduction has seen all the bits of its terms, and they must agree with it.
    reduced = through_maps(x for stage in forward if isinstance(stage, Reduce) for x in sources_of(stage))
    return [Kept(x, bf16 if _is_of_bf16(x) and x not in reduced else x.dtype) for x in forward if x in stored]


def _is_of_bf16(stage: Computed) -> bool:
    """Which has the range of f32, and the precision that the user has asked for."""
    products = [x for x in through_maps([stage]) if isinstance(x, Contract)]
    return stage.dtype.is_float and stage.dtype.bits > 16 and bool(products) and all(x.common is bf16 for x in products)


def replaced(formulas: Sequence[Expr], stored: Mapping[Computed, Memory]) -> list[Expr]:
    """Reading memory in place of some stages."""
    new: dict[Computed, Memory | Computed] = dict(stored)
    done: dict[Expr, Expr] = {}

    def rule(x: Expr) -> Expr:
        is_changed = x.op == READ and isinstance(x.value, Computed)
        return convert(read(new[x.value], x.args[1:], x.args[0]), x.dtype) if is_changed else x

    def changed(x: Expr) -> Expr:
        return rewrite(x, rule, done)

    for stage in stages_of(formulas, lambda stage: [] if stage in stored else sources_of(stage)):
        if stage not in stored:
            new[stage] = stage.with_formulas(*map(changed, stage.formulas))
    return list(map(changed, formulas))
