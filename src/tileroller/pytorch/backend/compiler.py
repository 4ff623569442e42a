"""From an ATen graph to the steps that compute it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch

from tileroller.api.kernel import CompiledKernel, Kernel
from tileroller.errors import Error
from tileroller.program.tensor import Tensor
from tileroller.pytorch.backend.formulas import Formula, Refused
from tileroller.pytorch.backend.kernel_calls import InlinedKernel, QuantizedArgument, is_kernel_call, kernel_name
from tileroller.pytorch.backend.nodes import Node, is_item, name_of, tensors_of, value
from tileroller.pytorch.backend.ordering import ordered
from tileroller.pytorch.backend.placement import Placement
from tileroller.pytorch.backend.progress import with_progress
from tileroller.pytorch.backend.regions import find_regions
from tileroller.pytorch.backend.report import GraphReport, KernelUse, LeftOut
from tileroller.pytorch.backend.rules import Kind
from tileroller.pytorch.backend.sizes import Symbolic, Symbols
from tileroller.pytorch.backend.steps import CompiledGraph, KernelStep, OperatorStep, SizeStep, Step
from tileroller.pytorch.backend.support import Support
from tileroller.pytorch.backend.tidying import tidied
from tileroller.pytorch.backend.translation import Translation, stand_in
from tileroller.runtime.pytorch import TorchGpu

_kernels: WeakValueDictionary[Formula, Kernel] = WeakValueDictionary()


class Options(NamedTuple):
    target: str | None
    report: Callable[[GraphReport], object] | None


def compile_aten_graph(module: Any, example_inputs: Sequence[Any], *, name: str, options: Options) -> CompiledGraph:
    compiler = _Compiler(tidied(module), options.target)
    while not compiler.generate_kernels(f"compiling the {name} graph"):
        pass
    if options.report:
        options.report(compiler.report(name))
    constants = {node: attrgetter(node.target)(module) for node in compiler.graph.find_nodes(op="get_attr")}
    return CompiledGraph(compiler.graph, constants, compiler.symbols.sources, compiler.steps())


class _Compiler:
    def __init__(self, graph: Any, target: str | None) -> None:
        self.graph, self.symbols = graph, Symbols(graph.find_nodes(op="placeholder"))
        device = _device(graph)
        self._named_target, self._target = target, target or _default_target(graph, device)
        self._support = Support(graph, self.symbols, device, self._target)
        self._isolated: set[Node] = set()
        self._kernels: dict[Formula, tuple[Kernel, CompiledKernel]] = {}

    def generate_kernels(self, description: str) -> bool:
        """False if one was refused. The next attempt goes round it."""
        lowerings = self._support.lowerings
        self._was_isolated = frozenset(self._isolated)
        self._placement = Placement(self.graph, lowerings, self._isolated)
        regions = find_regions(self._placement, self._isolated)
        self._translations = [Translation(region, self._placement, lowerings, self.symbols) for region in regions]
        alike: dict[Formula, list[Translation]] = {}
        for translation in self._translations:
            if translation.formula not in self._kernels:
                alike.setdefault(translation.formula, []).append(translation)
        for formula in with_progress(list(alike), description):
            try:
                self._kernels[formula] = self._generated(alike[formula][0])
            except Error as error:
                for translation in alike[formula]:
                    self._go_round(translation.region.body, error)
        return all(formula in self._kernels for formula in alike)

    def _generated(self, translation: Translation) -> tuple[Kernel, CompiledKernel]:
        formula, destinations = translation.formula, self._placement.mutation.destinations
        inlined = tuple(x.lower.kernel for x in formula.operations if isinstance(x.lower, InlinedKernel))
        if (kernel := _kernels.get(formula)) is None:
            function = partial(Formula.trace, formula, inlined)
            function.__name__ = "_".join(x.rpartition(".")[2] for x in self._operators(translation)[:4])  # type: ignore
            kernel = _kernels[formula] = Kernel(function)
        examples = {x: self._example(x, is_number=p.dtype is not None) for x, p in translation.parameters.items()}
        out = [examples.get(destinations.get(x)) or stand_in(value(x)) for x in translation.region.results]
        return kernel, kernel.compile(*examples.values(), out=out, target=self._target)

    def _example(self, argument: Any, *, is_number: bool) -> Any:
        if isinstance(argument, Symbolic):
            return Tensor((self.symbols.example[argument.name], 0), torch.uint8)
        if isinstance(argument, QuantizedArgument):
            return argument.assembled([stand_in(value(part)) for part in argument.parts])
        if is_number:
            return 1.0 if value(argument).is_floating_point() else 1
        return stand_in(value(argument))

    def _go_round(self, body: Sequence[Node], error: Error) -> None:
        """Each operator gets a kernel of its own; then even masks are stored; and what still fails goes to PyTorch."""
        reason, placement = str(error).partition("\n")[0], self._placement
        work = [node for node in body if placement.kinds.get(node) is not Kind.VIEW and not is_item(node)]
        heavy = [node for node in work if node not in placement.positional]
        if isinstance(error, Refused):
            self._support.refuse(body[error.number], reason)
        elif left := next((nodes for nodes in (heavy, work) if not self._was_isolated.issuperset(nodes)), None):
            self._isolated.update(left)
        else:
            self._support.refuse(work[-1], reason)

    def steps(self) -> list[Step]:
        placement, destinations = self._placement, self._placement.mutation.destinations
        steps: list[Step] = [
            KernelStep(x, self._kernels[x.formula][0], destinations, self.symbols, self._named_target)
            for x in self._translations
        ]
        on_demand: list[Step] = []
        for node in (node for node in placement.nodes if node.op == "call_function"):
            if (size := self.symbols.find(value(node))) is not None:
                on_demand.append(SizeStep(node, size))
            elif placement.kinds.get(node) is Kind.VIEW or node in placement.mutation.needless:
                on_demand.append(OperatorStep(node))
            elif node not in placement.kinds:
                steps.append(OperatorStep(node))
        return ordered([*steps, *on_demand], set(on_demand), list(self.graph.nodes))

    def report(self, name: str) -> GraphReport:
        calls, examples = Counter(x.formula for x in self._translations), {x.formula: x for x in self._translations}
        kernels = (KernelUse(self._operators(examples[x]), calls[x], self._kernels[x][1]) for x in calls)
        reasons = {node: reason for node, reason in self._support.reasons.items() if _does_work(node)}
        in_pytorch = _counted((node, reason) for node, reason in reasons.items() if not is_kernel_call(node))
        not_inlined = _counted((node, reason) for node, reason in reasons.items() if is_kernel_call(node))
        return GraphReport(name, tuple(kernels), in_pytorch, not_inlined)

    def _operators(self, translation: Translation) -> tuple[str, ...]:
        body = [node for node in translation.region.body if not is_item(node)]
        heavy = [node for node in body if self._placement.kinds[node] in (Kind.PRODUCT, Kind.REDUCTION, Kind.UPDATE)]
        return tuple(map(_name, heavy or translation.region.results))


def _name(node: Node) -> str:
    return kernel_name(node) if is_kernel_call(node) else name_of(node)


def _counted(reasons: Iterable[tuple[Node, str]]) -> tuple[LeftOut, ...]:
    counts = Counter((_name(node), reason) for node, reason in reasons)
    return tuple(LeftOut(name, calls, reason) for (name, reason), calls in counts.items())


def _does_work(node: Node) -> bool:
    """Views and checks of types launch nothing."""
    return not getattr(node.target, "is_view", False) and name_of(node) != "aten._assert_tensor_metadata"


def _tensors(graph: Any) -> Iterator[Any]:
    return (x for node in graph.nodes for x in tensors_of(node))


def _device(graph: Any) -> Any:
    return next((x.device for x in _tensors(graph) if x.device.type != "cpu"), torch.device("cpu"))


def _default_target(graph: Any, device: Any) -> str | None:
    """None for a GPU model's bookkeeping on the CPU, which a graph break may leave in a graph of its own."""
    if device.type == "cuda":
        return TorchGpu(device.index, torch.version.hip is not None).default_target.name
    if device.type != "cpu" or any(x.ndim and x.is_floating_point() for x in _tensors(graph)):
        raise Error(
            f"the tensors are on {device}; move them to a GPU, or name a target to emulate, as in "
            'options={"target": "gfx942"}'
        )
    return None
