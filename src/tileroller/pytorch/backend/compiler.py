"""From an ATen graph to the steps that compute it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node

from tileroller.api.kernel import CompiledKernel, Kernel
from tileroller.errors import Error
from tileroller.pytorch.backend.donation import donated_inputs, offer_memory
from tileroller.pytorch.backend.formulas import Inexpressible, RegionFormula
from tileroller.pytorch.backend.generation import ExampleCall, fill_cache
from tileroller.pytorch.backend.kernel_calls import is_kernel_call, shown_name
from tileroller.pytorch.backend.nodes import is_item, name_of, tensors_of, value
from tileroller.pytorch.backend.ordering import ordered
from tileroller.pytorch.backend.padding import pad_rows
from tileroller.pytorch.backend.placement import StoragePlan
from tileroller.pytorch.backend.progress import with_progress
from tileroller.pytorch.backend.refusals import Refusals, reason_of
from tileroller.pytorch.backend.regions import find_regions
from tileroller.pytorch.backend.report import GraphReport, KernelUse, LeftOut
from tileroller.pytorch.backend.rules import OpKind
from tileroller.pytorch.backend.sizes import Symbols
from tileroller.pytorch.backend.steps import CompiledGraph, GraphStep, KernelStep, OperatorStep, SizeStep
from tileroller.pytorch.backend.support import Support
from tileroller.pytorch.backend.tidying import tidied
from tileroller.pytorch.backend.translation import Translation
from tileroller.runtime.pytorch import TorchGpu


class BackendOptions(NamedTuple):
    target: str | None
    report: Callable[[GraphReport], object] | None


def compile_aten_graph(
    module: GraphModule, example_inputs: Sequence[object], *, name: str, options: BackendOptions
) -> CompiledGraph:
    compiler = _Compiler(tidied(module), name, options)
    while not compiler.generate_kernels():
        pass
    if options.report:
        options.report(compiler.report())
    constants = {node: attrgetter(node.target)(module) for node in compiler.graph.find_nodes(op="get_attr")}
    steps, donated = compiler.steps(), donated_inputs(compiler.graph) if name == "backward" else []
    taken = offer_memory(steps, compiler.placement, donated, compiler.graph.output_node())
    return CompiledGraph(compiler.graph, constants, compiler.symbols.sources, steps, taken)


class _Compiler:
    def __init__(self, graph: Graph, name: str, options: BackendOptions) -> None:
        self.graph, self.symbols = graph, Symbols(graph.find_nodes(op="placeholder"))
        device = _device(graph)
        self._name, self._options, self._target = name, options, options.target or _default_target(graph, device)
        self._support = Support(graph, self.symbols, device, self._target)
        self._isolated: set[Node] = set()  # of regions that were refused
        self._kernels: dict[RegionFormula, tuple[Kernel, CompiledKernel]] = {}

    def generate_kernels(self) -> bool:
        """False if one was refused. The next attempt goes round it."""
        lowerings = self._support.lowerings
        self._was_isolated = frozenset(self._isolated)
        self.placement = StoragePlan(self.graph, lowerings, self._isolated)
        pad_rows(self.placement)
        regions = find_regions(self.placement, self._isolated)
        self._translations = [Translation(region, self.placement, lowerings, self.symbols) for region in regions]
        alike: dict[RegionFormula, list[Translation]] = {}
        for translation in self._translations:
            if translation.formula not in self._kernels:
                alike.setdefault(translation.formula, []).append(translation)
        destinations = self.placement.mutation.destinations
        calls = {formula: ExampleCall(own[0], destinations, self.symbols) for formula, own in alike.items()}
        if self._target is None:
            return True
        description = f"compiling the {self._name} graph"
        fill_cache(list(calls.values()), self._target, description)
        for formula, call in with_progress(calls.items(), len(calls), description):
            try:
                self._kernels[formula] = call.kernel, call.compiled(self._target)
            except Error as error:
                for translation in alike[formula]:
                    self._go_round(translation.region.body, error)
        return all(formula in self._kernels for formula in alike)

    def _go_round(self, body: Sequence[Node], error: Error) -> None:
        """Each operator gets a kernel of its own; then even masks are stored; and what still fails goes to PyTorch."""
        reason, placement = reason_of(error), self.placement
        work = [node for node in body if placement.kinds.get(node) is not OpKind.VIEW and not is_item(node)]
        heavy = [node for node in work if node not in placement.positional]
        if isinstance(error, Inexpressible):
            self._support.refuse(body[error.number], reason)
        elif left := next((nodes for nodes in (heavy, work) if not self._was_isolated.issuperset(nodes)), None):
            self._isolated.update(left)
        else:
            self._support.refuse(work[-1], reason)

    def steps(self) -> list[GraphStep]:
        placement, destinations = self.placement, self.placement.mutation.destinations
        regions: dict[RegionFormula, list[Node]] = {}  # the operators of all that share a kernel
        for x in self._translations:
            regions.setdefault(x.formula, []).extend(x.region.body)
        refusals = {x: Refusals(partial(_report_refusal, self._name, self._options, regions[x])) for x in regions}
        target = self._options.target
        steps: list[GraphStep] = [
            KernelStep(x, self._kernels[x.formula][0], refusals[x.formula], destinations, self.symbols, target)
            for x in self._translations
        ]
        on_demand: list[GraphStep] = []
        for node in (node for node in placement.nodes if node.op == "call_function"):
            if (size := self.symbols.find(value(node))) is not None:
                on_demand.append(SizeStep(node, size))
            elif placement.kinds.get(node) is OpKind.VIEW or node in placement.mutation.needless:
                on_demand.append(OperatorStep(node))
            elif node not in placement.kinds:
                steps.append(OperatorStep(node))
        return ordered([*steps, *on_demand], set(on_demand), list(self.graph.nodes))

    def report(self) -> GraphReport:
        calls, examples = Counter(x.formula for x in self._translations), {x.formula: x for x in self._translations}
        kernels = (KernelUse(examples[x].operators, calls[x], self._kernels[x][1]) for x in calls)
        reasons = {node: reason for node, reason in self._support.reasons.items() if _does_work(node)}
        in_pytorch = _counted((node, reason) for node, reason in reasons.items() if not is_kernel_call(node))
        not_inlined = _counted((node, reason) for node, reason in reasons.items() if is_kernel_call(node))
        return GraphReport(self._name, tuple(kernels), in_pytorch, not_inlined)


def _report_refusal(name: str, options: BackendOptions, nodes: Sequence[Node], reason: str) -> None:
    if options.report:
        work = (node for node in nodes if _does_work(node) and not is_item(node))
        options.report(GraphReport(name, (), _counted((node, reason) for node in work), ()))


def _counted(reasons: Iterable[tuple[Node, str]]) -> tuple[LeftOut, ...]:
    counts = Counter((shown_name(node), reason) for node, reason in reasons)
    return tuple(LeftOut(name, calls, reason) for (name, reason), calls in counts.items())


def _does_work(node: Node) -> bool:
    """Views and checks of types launch nothing."""
    return not getattr(node.target, "is_view", False) and name_of(node) != "aten._assert_tensor_metadata"


def _tensors(graph: Graph) -> Iterator[torch.Tensor]:
    return (x for node in graph.nodes for x in tensors_of(node))


def _device(graph: Graph) -> torch.device:
    return next((x.device for x in _tensors(graph) if x.device.type != "cpu"), torch.device("cpu"))


def _default_target(graph: Graph, device: torch.device) -> str | None:
    """None for a GPU model's bookkeeping on the CPU, which a graph break may leave in a graph of its own."""
    if device.type == "cuda":
        return TorchGpu(device.index, torch.version.hip is not None).default_target.name
    if device.type != "cpu" or any(x.ndim and x.is_floating_point() for x in _tensors(graph)):
        raise Error(
            f"the tensors are on {device}; move them to a GPU, or name a target to emulate, as in "
            'options={"target": "gfx942"}'
        )
    return None
