"""What a tuned schedule holds for, in words. They are stored in users' files, so they must not change."""

from collections.abc import Mapping
from typing import Any

from tileroller.autotune.spelling import spell
from tileroller.expr import Expr, Stage, subexpressions
from tileroller.numerics.types import index
from tileroller.plan.nest import ONE_ROW, Access, Fold, Nest, Node, Operand, RunningSum
from tileroller.plan.problem import Problem
from tileroller.schedule import Schedule
from tileroller.targets import Target

Key = dict[str, Any]  # JSON data

# Keys name these functions by the operations in their first formulas, whatever their formulas are now.
_SPELLINGS = {
    "exp": "exp2 mul",
    "log": "add eq fma lt mul rcp select shl shr sub",
    "square_root": "lt mul select sqrt",
    "tanh": "abs add and exp2 fma lt mul or rcp select",
    "sigmoid": "add exp2 mul rcp",
    "silu": "add exp2 mul rcp",
    "gelu": "abs exp2 fma max min neg",
    "gelu_by_tanh": "add exp2 fma mul rcp",
}


def key_of(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> Key:
    """It has the kinds of operation, and neither their number nor their constants, which a release may improve."""
    nest = problem.nest
    nodes = subexpressions(output.value for output in nest.outputs)
    nodes += subexpressions(x for fold in nest.all(Fold) if not fold.block for x in fold.terms)
    kinds = {x.op for x in nodes if x.args and x.dtype is not index and not _is_of_sizes(x)} - {"convert", "bitcast"}
    operations = {word for kind in kinds for word in _SPELLINGS.get(kind, kind).split()}
    key = {
        "target": target.processor,
        "function": nest.name,
        "sizes": spelled_sizes(sizes),
        "arrays": sorted({_array(problem, access) for access in nest.accesses}),
        "products": [f"{_operand(product.a)} @ {_operand(product.b)}" for product in nest.products],
        "operations": " ".join(sorted(operations)),
        "given": spell(given),
    }
    return key | ({"reductions": reductions} if (reductions := _reductions(nest)) else {})


def spelled_sizes(sizes: Mapping[str, int]) -> str:
    return " ".join([f"{axis}={size}" for axis, size in sizes.items() if not axis.startswith("$")])


def _is_of_sizes(x: Expr) -> bool:
    """Such arithmetic counts as the constant that it gives."""
    return x.stage <= Stage.LAUNCH and all(var.dtype is index for var in x.variables)


def _reductions(nest: Nest) -> list[str]:
    """Version 1 began with none but those of a quantizer's blocks, which its keys do not name."""
    folds = {(fold.combine.replace("add", "sum"), fold.axis) for fold in nest.all(Fold) if not fold.block}
    folds |= {("running sum", "n") for _ in nest.all(RunningSum)}
    return sorted(f"{kind} over {axis}{', resident' * (axis in nest.resident)}" for kind, axis in folds)


def _name(access: Access) -> str:
    return access.tensor.removeprefix("$").removesuffix(ONE_ROW)


def _operand(operand: Operand) -> str:
    name = " * ".join(_name(load.access) for load in operand.loads)
    return name if operand.is_as_stored or operand.value.op == "scaled" else f"{operand.value.dtype}({name})"


def _array(problem: Problem, access: Access) -> str:
    def extent(axis: str | None) -> str:
        if axis is None or axis not in problem.strides(access):
            return "1"
        return axis if access.block(axis) == 1 else f"{axis}/{access.block(axis)}"

    is_one_row = access.tensor.endswith(ONE_ROW)
    facts = [
        f"{_name(access)}: {access.dtype}[{', '.join(map(extent, access.axes[is_one_row:]))}]",
        f"contiguous along {problem.contiguous_axis(access) or 'no axis'}",
        f"aligned to {problem.placement(access).address.multiple}",
        *["shuffled"] * any(len(parts) > 1 for parts in access.indexing),
        *["gathered"] * any(isinstance(var.value, Node) for x in access.formulas for var in x.variables),
    ]
    return ", ".join(facts)
