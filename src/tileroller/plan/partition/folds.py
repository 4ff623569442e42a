"""What a launch must know about a reduction before it gives it an axis."""

from functools import lru_cache

from tileroller.expr import TRUE, Expr
from tileroller.plan.nest import placeholder
from tileroller.plan.partition.chains import inner_products
from tileroller.program.program import sources, stages_in
from tileroller.program.rewrites import find_repair
from tileroller.program.sizes import Sizes
from tileroller.program.stages import DEPTH, Contract, Memory, Position, Reduce, position, reads


def streamed_terms(fold: Reduce) -> tuple[Expr, ...]:
    """What a single pass over its terms computes."""
    if repair := find_repair(fold.combine, fold.element):
        return repair.term(placeholder("pivot", repair.centre.dtype)), repair.pivot_term
    return (fold.element,)


@lru_cache(maxsize=256)
def phase(stage: Reduce | Contract) -> int:
    """How many loops must end, one after another, before its own can start."""
    formulas = streamed_terms(stage) if isinstance(stage, Reduce) else stage.formulas
    needed: list[Reduce | Contract] = [*stages_in(formulas, Reduce)]
    needed += stages_in(formulas, Contract) if isinstance(stage, Contract) else []
    return max((phase(other) + 1 for other in needed), default=0)


def waits_for_its_like(fold: Reduce) -> bool:
    """Whether it needs a second pass over one axis."""
    return any(isinstance(x, Reduce) and x.length is fold.length for x in sources(streamed_terms(fold)))


def is_strided(fold: Reduce, sizes: Sizes) -> bool:
    """Whether neighbours in memory belong to different results."""
    loads = [x for x in reads([fold.element]) if isinstance(x.value, Memory) and DEPTH in x.variables]

    def is_contiguous(load: Expr) -> bool:
        pairs = zip(load.args[1:], load.value.strides, strict=True)
        return any(DEPTH in x.variables and abs(sizes.of(stride)) <= load.dtype.bits for x, stride in pairs)

    return bool(loads) and not is_contiguous(max(loads, key=lambda load: len(load.variables)))


def matrices_reduced(fold: Reduce) -> list[Expr]:
    """The reads of products that it takes a whole matrix of for each term, as `(a @ b).max(0)` does."""

    def moves_both(product: Expr) -> bool:
        indices = {position(d): x for d, x in enumerate(product.args[1:], 1 - len(product.args))}
        a, b = (
            {var for place in x.variables & indices.keys() for var in indices[place].variables}
            for x in product.value.formulas
        )
        return DEPTH in a & b and all(any(isinstance(var.value, Position) for var in own) for own in (a - b, b - a))

    products = (x for x in reads([fold.element]) if isinstance(x.value, Contract))
    plain = (x for x in products if not inner_products(x.value.formulas))
    return list(filter(moves_both, plain)) if fold.guard is TRUE else []
