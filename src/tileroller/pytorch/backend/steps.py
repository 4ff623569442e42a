"""A compiled graph: kernels and PyTorch's operators in order. A value is dropped after the last step that reads it."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from tileroller.api.kernel import Kernel
from tileroller.errors import EmulatorError, Error, GraphError, Overlap
from tileroller.pytorch.backend.kernel_calls import QuantizedArgument
from tileroller.pytorch.backend.nodes import value
from tileroller.pytorch.backend.refusals import Refusals
from tileroller.pytorch.backend.regions import Region
from tileroller.pytorch.backend.sizes import Size, Symbolic, Symbols, SymbolSource, evaluated
from tileroller.pytorch.backend.translation import Translation


class Values(dict[Node, Any]):
    """Of one call of a graph."""

    shared: Container[int] = ()  # storages that PyTorch has donated, though something else has them too

    def storage_to_take(self, node: Node | None) -> torch.UntypedStorage | None:
        storage = None if node is None else self[node].untyped_storage()
        return None if storage is None or storage._cdata in self.shared else storage


class GraphStep(Protocol):
    @property
    def reads(self) -> Sequence[Node]: ...

    @property
    def writes(self) -> Sequence[Node]: ...

    def run(self, values: Values, symbols: Mapping[str, int]) -> None: ...


class OperatorStep:
    """A view, arithmetic on sizes, or an operator that is left to PyTorch."""

    def __init__(self, node: Node) -> None:
        self.reads, self.writes, self._node = node.all_input_nodes, (node,), node
        # What PyTorch has computed may have other strides than it was traced with.
        is_reshape = node.target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
        self._function = torch.reshape if is_reshape else node.target

    def run(self, values: Values, symbols: Mapping[str, int]) -> None:
        node, find = self._node, values.__getitem__
        values[node] = self._function(*map_arg(node.args, find), **(node.kwargs and map_arg(node.kwargs, find)))


class SizeStep:
    """It needs no tensor, which may never be stored."""

    reads = ()

    def __init__(self, node: Node, size: Size) -> None:
        self.writes, self._size = (node,), size

    def run(self, values: Values, symbols: Mapping[str, int]) -> None:
        values[self.writes[0]] = evaluated(self._size, symbols)


class RegionInPytorch:
    """What a kernel computes, operator by operator."""

    def __init__(self, region: Region, symbols: Symbols) -> None:
        given = dict.fromkeys(x for node in region.body for x in node.all_input_nodes)
        sizes = (SizeStep(x, size) for x in given if (size := symbols.find(value(x))) is not None)
        self._steps: list[GraphStep] = [*sizes, *map(OperatorStep, region.body)]
        self._results = region.results

    def run(self, values: Values, symbols: Mapping[str, int]) -> None:
        """`values` has the memory for its results."""
        own = Values(values)
        for step in self._steps:
            step.run(own, symbols)
        for node in self._results:
            values[node].copy_(own[node])


class KernelStep:
    """Its results have the strides that PyTorch traced. `destinations` has the inputs that some are written into."""

    def __init__(
        self,
        translation: Translation,
        kernel: Kernel,
        refusals: Refusals,
        destinations: Mapping[Node, Node],
        symbols: Symbols,
        target: str | None,
    ) -> None:
        self._refusals, self._in_pytorch = refusals, RegionInPytorch(translation.region, symbols)
        self.writes, self._arguments = translation.region.results, tuple(translation.parameters)
        self._parameters, self._device = translation.formula.parameters, value(self.writes[0]).device
        self._place = self._device.type
        self.donors: dict[Node, Node] = {}  # for some results, an input whose memory is free to take
        self._kernel = kernel if target is None else partial(kernel, target=target)
        self._results = [destinations.get(node) or _Allocation.like(value(node), symbols) for node in self.writes]
        self._shapes = [
            (number, symbols.all_of(value(like).shape))
            for number, (node, like) in enumerate(translation.stored_like.items())
            if like is not node
        ]
        parts = (x.parts if isinstance(x, QuantizedArgument) else [x] for x in (*self._arguments, *self._results))
        self.reads = [x for each in parts for x in each if isinstance(x, torch.fx.Node)]

    def run(self, values: Values, symbols: Mapping[str, int]) -> None:
        results = self._with_results(values, symbols)
        if self._place == "meta":
            return
        while not self._refusals.include(symbols):
            try:  # asking first would trace the kernel at each new size
                self._launch(results, values, symbols)
                return
            except (EmulatorError, GraphError):  # it ran and stopped, as at an index outside its axis
                raise
            except Error as error:
                if not (isinstance(error, Overlap) and self.donors):
                    self._refusals.add(symbols, error)
                    break
                self.donors.popitem()  # it reads one of them elsewhere than it writes
                results = self._with_results(values, symbols)
        self._in_pytorch.run(values, symbols)

    def _with_results(self, values: Values, symbols: Mapping[str, int]) -> list[torch.Tensor]:
        for node, x in zip(self.writes, self._results, strict=True):
            free = values.storage_to_take(self.donors.get(node))
            values[node] = x.tensor(symbols, free) if isinstance(x, _Allocation) else values[x]
        return [values[node] for node in self.writes]

    def _launch(self, results: list[torch.Tensor], values: Values, symbols: Mapping[str, int]) -> None:
        for number, shape in self._shapes:
            results[number] = results[number].view([evaluated(size, symbols) for size in shape])
        arguments = []
        for x, parameter in zip(self._arguments, self._parameters, strict=True):
            if isinstance(x, Symbolic):
                arguments.append(torch.empty((symbols[x.name], 0), dtype=torch.uint8, device=self._device))
            elif isinstance(x, QuantizedArgument):
                arguments.append(x.assembled([values[part] for part in x.parts]))
            elif parameter.dtype is not None:
                arguments.append(values[x].item())
            else:
                arguments.append(_aligned(values[x]) if self._place == "cpu" else values[x])
        self._kernel(*arguments, out=results)


def _aligned(x: torch.Tensor) -> torch.Tensor:
    """A weight that is mapped from a file may start at any byte."""
    return x.clone() if isinstance(x, torch.Tensor) and x.data_ptr() % x.element_size() else x


@dataclass(frozen=True)
class _Allocation:
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    dtype: torch.dtype
    device: torch.device
    is_fixed: bool

    @staticmethod
    def like(seen: torch.Tensor, symbols: Symbols) -> "_Allocation":
        shape, strides = symbols.all_of(seen.shape), symbols.all_of(seen.stride())
        return _Allocation(shape, strides, seen.dtype, seen.device, all(type(x) is int for x in (*shape, *strides)))

    def tensor(self, symbols: Mapping[str, int], free: torch.UntypedStorage | None) -> torch.Tensor:
        layout: Any = self.shape, self.strides
        if not self.is_fixed:
            layout = [[evaluated(size, symbols) for size in sizes] for sizes in layout]
        if free is not None and free.nbytes() == _span(*layout) * self.dtype.itemsize:
            return torch.empty(0, dtype=self.dtype, device=self.device).set_(free, 0, *layout)
        return torch.empty_strided(*layout, dtype=self.dtype, device=self.device)


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _shared(storages: Sequence[torch.UntypedStorage]) -> set[int]:
    """Each has a tensor of ours. Memory that PyTorch does not own cannot be resized."""
    tensor = torch.empty(0)
    own = tensor.untyped_storage()
    alone = torch._C._storage_Use_Count(own._cdata)
    return {x._cdata for x in storages if torch._C._storage_Use_Count(x._cdata) > alone or not x.resizable()}


class CompiledGraph:
    def __init__(
        self,
        graph: Graph,
        constants: Mapping[Node, Any],
        sources: Mapping[str, SymbolSource],
        steps: Sequence[GraphStep],
        donated: Sequence[Node],
    ) -> None:
        self._boxed_call = True  # AOTAutograd then passes a list, which we empty so that saved values can be freed
        self._inputs = [node for node in graph.nodes if node.op == "placeholder"]
        self._output, self._constants, self._sources = graph.output_node(), constants, sources
        self._donated = donated
        last_use = {node: step for step in steps for node in (*step.reads, *step.writes)}
        returned = set(self._output.all_input_nodes)
        self._steps = [
            (step, [x for x in {*step.reads, *step.writes} if last_use[x] is step and x not in returned])
            for step in steps
        ]

    def __call__(self, inputs: list[Any]) -> Any:
        symbols = {name: source.read(inputs) for name, source in self._sources.items()}
        values = Values(zip(self._inputs, inputs, strict=True))
        values.update(self._constants)
        inputs.clear()
        if self._donated:
            # Once the given tensors are let go of, whoever still has one shows as a user of its storage.
            values.update({node: values[node].detach() for node in self._donated})
            values.shared = _shared([values[node].untyped_storage() for node in self._donated])
        with torch.no_grad():
            for step, dead in self._steps:
                step.run(values, symbols)
                for node in dead:
                    del values[node]
        return list(map_arg(self._output.args[0], values.__getitem__))
