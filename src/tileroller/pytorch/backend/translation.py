"""From a region of the graph to its formula, and to what a call must pass for each parameter."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import torch
from torch.fx import Node

from tileroller.numerics.types import DType, as_dtype
from tileroller.program.tensor import Tensor
from tileroller.pytorch.backend.formulas import Earlier, Number, RegionFormula, RegionParameter, RuleCall
from tileroller.pytorch.backend.kernel_calls import QuantizedArgument, shown_name
from tileroller.pytorch.backend.nodes import SYMBOLIC, hint, is_item, tensors_of, value
from tileroller.pytorch.backend.placement import StoragePlan
from tileroller.pytorch.backend.regions import Region
from tileroller.pytorch.backend.rules import OpKind
from tileroller.pytorch.backend.sizes import Size, Symbolic, Symbols, symbols_in
from tileroller.pytorch.backend.support import BoundRule, is_number

# A symbol is passed as the length of an empty array, since the sizes of a kernel come only from its arrays.
Argument: TypeAlias = Node | QuantizedArgument | Symbolic
_HEAVY = OpKind.PRODUCT, OpKind.REDUCTION, OpKind.UPDATE


class Translation:
    def __init__(self, region: Region, placement: StoragePlan, lowerings: Mapping[Node, BoundRule], symbols: Symbols):
        self.region, self._symbols, self._device = region, symbols, value(region.results[0]).device
        self._places = {node: number for number, node in enumerate(region.body)}
        self.parameters: dict[Argument, RegionParameter] = {}
        self._used: list[Size] = []
        for node in region.body:
            self._find_parameters((lowerings[node].args, tuple(lowerings[node].kwargs.values())))
            self._used += symbols.all_of(tensors_of(node)[0].shape)
        self._add_missing_symbols()
        self._places = {x: number for number, x in enumerate((*self.parameters, *region.body))}
        operations = (
            self._operation(node, lowerings[node], node in placement.mutation.in_place) for node in region.body
        )
        self.stored_like = {x: _stored_like(x, region.results, placement) for x in region.results}
        results = tuple(
            (Earlier(self._places[x]), symbols.all_of(value(like).shape)) for x, like in self.stored_like.items()
        )
        self.formula = RegionFormula(tuple(self.parameters.values()), tuple(operations), results)
        heavy = [x for x in region.body if placement.kinds[x] in _HEAVY and not is_item(x)]
        self.operators = tuple(map(shown_name, heavy or region.results))

    def _find_parameters(self, x: Any) -> None:
        if isinstance(x, tuple | list):
            for each in x:
                self._find_parameters(each)
        elif isinstance(x, QuantizedArgument):
            example = x.assembled([stand_in(value(part)) for part in x.parts])
            is_fixed = all(isinstance(size, int) for size in value(x.parts[0]).shape)
            self.parameters[x] = RegionParameter(example.shape if is_fixed else None)
        elif (size := self._size(x)) is not None:
            self._used.append(size)
        elif isinstance(x, torch.fx.Node) and x not in self._places:
            seen = value(x)
            if not isinstance(seen, torch.Tensor):
                self.parameters[x] = RegionParameter(None)
            elif is_number(seen, self._device):
                self.parameters[x] = RegionParameter(None, as_dtype(seen.dtype))
            else:
                self.parameters[x] = RegionParameter(self._symbols.all_of(seen.shape))

    def _size(self, x: Any) -> Size | None:
        return self._symbols.find(value(x)) if isinstance(x, torch.fx.Node) else None

    def _add_missing_symbols(self) -> None:
        given = [size for parameter in self.parameters.values() for size in parameter.shape or ()]
        for symbol in map(Symbolic, symbols_in([*given, *self._used])):
            if symbol not in given:
                self.parameters[symbol] = RegionParameter((symbol, 0))

    def _operation(self, node: Node, lowering: BoundRule, is_in_place: bool) -> RuleCall:
        result = tensors_of(node)[0]
        return RuleCall(
            lowering.rule.lower,
            self._argument(lowering.args),
            tuple((name, self._argument(x)) for name, x in lowering.kwargs.items()),
            self._symbols.all_of(result.shape),
            as_dtype(result.dtype),
            _operand_dtype(node),
            is_stored=node in self.region.results,
            is_in_place=is_in_place,
        )

    def _argument(self, x: Any) -> Any:
        if isinstance(x, tuple | list):
            return tuple(map(self._argument, x))
        if (size := self._size(x)) is not None:
            return size
        if isinstance(x, torch.fx.Node | QuantizedArgument):
            return Earlier(self._places[x])
        return Number(repr(x), x) if isinstance(x, float | bool) else x


def _stored_like(node: Node, results: Sequence[Node], placement: StoragePlan) -> Node:
    """Results share a launch only if they have axes in common, and a product's rows may be the others' batch too."""
    own = value(node)
    if own.ndim != 2 or not _is_row_major(own) or node in placement.mutation.destinations:
        return node
    alike = (x for x in results if value(x).ndim > 2 and _is_row_major(value(x)))
    return next((x for x in alike if _rows_of(value(x)) == _rows_of(own)), node)


def _rows_of(tensor: torch.Tensor) -> str:
    return str((tensor.numel(), tensor.shape[-1]))


def _is_row_major(tensor: torch.Tensor) -> bool:
    sizes = [*map(hint, tensor.shape)]
    return all(size == 1 or hint(tensor.stride(d)) == prod(sizes[d + 1 :]) for d, size in enumerate(sizes))


def stand_in(seen: Any) -> Any:
    """For what AOTAutograd saw."""
    if isinstance(seen, torch.Tensor):
        return Tensor([*map(hint, seen.shape)], seen.dtype, [*map(hint, seen.stride())])
    return {torch.SymFloat: 1.0, torch.SymBool: True}.get(type(seen), 1) if isinstance(seen, SYMBOLIC) else seen


def _operand_dtype(node: Node) -> DType:
    """The result's, except in a comparison."""
    result = tensors_of(node)[0]
    if result.dtype != torch.bool or torch.Tag.pointwise not in getattr(node.target, "tags", ()):
        return as_dtype(result.dtype)
    seen = [value(x) if isinstance(x, torch.fx.Node) else x for x in node.args[:2]]
    examples = [
        torch.empty([1] * min(x.ndim, 1), dtype=x.dtype, device="meta") if isinstance(x, torch.Tensor) else stand_in(x)
        for x in seen
    ]
    return as_dtype(torch.result_type(examples[0], examples[-1]))
