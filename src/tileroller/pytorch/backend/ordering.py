"""The order of a graph's steps."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from torch.fx import Node

from tileroller.program.walking import postorder
from tileroller.pytorch.backend.nodes import is_random, mutates
from tileroller.pytorch.backend.steps import GraphStep


def ordered(
    steps: Sequence[GraphStep], on_demand: Collection[GraphStep], graph_nodes: Sequence[Node]
) -> list[GraphStep]:
    """As the graph has them, which keeps few values alive; but inputs are written after all else has read them.

    A step `on_demand` is left out unless another step or the graph's output reads it.
    """
    place = {node: number for number, node in enumerate(graph_nodes)}
    makers = {node: step for step in steps for node in step.writes}
    needs = {step: [makers[x] for x in step.reads if x in makers] for step in steps}
    draws = [makers[node] for node in graph_nodes if is_random(node) and node in makers]
    for earlier, later in pairwise(draws):
        needs[later].append(earlier)

    wanted = [step for step in steps if step not in on_demand]
    wanted.sort(key=lambda step: (any(map(mutates, step.writes)), place[step.writes[0]]))
    wanted += [makers[x] for x in graph_nodes[-1].all_input_nodes if x in makers]
    return postorder(wanted, needs.__getitem__)
