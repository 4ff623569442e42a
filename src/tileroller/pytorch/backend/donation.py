"""Which of a kernel's inputs nothing needs after it, so that a result may take their memory."""

from collections import Counter
from collections.abc import Iterator, Sequence

import torch
from torch._subclasses import FakeTensor
from torch.fx import Graph, Node

from tileroller.pytorch.backend.nodes import elements, value
from tileroller.pytorch.backend.placement import StoragePlan
from tileroller.pytorch.backend.steps import GraphStep, KernelStep


def donated_inputs(graph: Graph) -> list[Node]:
    """Of a backward graph: what the forward pass has saved for it alone. Each call checks that again."""
    context, inputs = torch._guards.TracingContext.try_get(), graph.find_nodes(op="placeholder")
    numbers = context and context.fw_metadata and context.fw_metadata.bw_donated_idxs
    return [inputs[number] for number in numbers or () if _is_plain(value(inputs[number]))]


def _is_plain(seen: object) -> bool:
    return isinstance(seen, FakeTensor) and seen.layout == torch.strided


def offer_memory(
    steps: Sequence[GraphStep], placement: StoragePlan, donated: Sequence[Node], output: Node
) -> list[Node]:
    """Returns those of the `donated` inputs that a step may take."""
    base, kernels = placement.base, [step for step in steps if isinstance(step, KernelStep)]
    owned = {*donated, *(node for step in kernels for node in step.writes)} - placement.mutation.destinations.keys()
    # What PyTorch makes of a value may be a view of it.
    leaving = (node for node in (*placement.nodes, output) if node not in placement.kinds)
    owned -= {base(x) for node in leaving for x in node.all_input_nodes}
    last_reader = {base(x): step for step in steps for x in step.reads}
    for step in kernels:
        readings = Counter(map(base, step.reads))
        dying = [x for x in step.reads if base(x) in owned and last_reader[base(x)] is step and readings[base(x)] == 1]
        results = [node for node in step.writes if node not in placement.mutation.destinations]
        step.donors = dict(_pairs(results, dying))
    taken = {base(donor) for step in kernels for donor in step.donors.values()}
    return [node for node in donated if node in taken]


def _pairs(results: Sequence[Node], dying: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    left = list(dying)
    for result in results:
        if donor := next((x for x in left if _is_like(x, result)), None):
            left.remove(donor)
            yield result, donor


def _is_like(a: Node, b: Node) -> bool:
    return bool(value(a).dtype == value(b).dtype and elements(a) == elements(b))
