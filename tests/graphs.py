"""Lowering a kernel pass by pass, and running the graphs on NumPy arrays."""

from dataclasses import replace

import numpy as np

from tileroller.api.calls import keys_and_values
from tileroller.expr import evaluate
from tileroller.graph.coordinates import Tensor
from tileroller.graph.interpreter import Bytes, Interpreter
from tileroller.graph.verify import verify
from tileroller.passes.pipeline import lower
from tileroller.plan.choosing.defaults import choices
from tileroller.plan.problem import launch_values
from tileroller.runtime.emulated import bytes_of
from tileroller.runtime.interpreted import machine_of
from tileroller.targets import find_target


def stages(kernel, arguments, out, target, schedule, passes=None):
    """The graphs, and a function that runs one of them."""
    signature = kernel._function.signature(arguments, {}, out)
    (only,) = signature.launches().each
    choice = next(choices(only.problem, only.sizes, find_target(target), schedule))
    _, parts, values = keys_and_values([*arguments, *out])
    given = {name: getattr(part, "array", part) for name, part in zip(signature.names, parts, strict=True)}
    launch = dict(zip(signature.names, values, strict=True))
    launch |= launch_values(only.sizes, only.tensors)
    launch |= {"group": (choice.schedule.tile_order or "m1")[1], "workgroups": schedule.workgroups or 5}

    machine = machine_of(find_target(target))

    def run(graph):
        for array in out:
            array[...] = np.nan
        memory = {name: bytes_of(given[name]) for name in signature.tensors}
        for name, (array, offset) in only.views.items():
            memory[name] = replace(memory[array], origin=memory[array].origin + offset)
        for tensor in (graph.coordinates[tag] for tag in graph.coordinates.find(Tensor)):
            if tensor.scratch_bytes is not None:
                size, launch[tensor.name] = evaluate(tensor.scratch_bytes, launch), 0
                memory[tensor.name] = Bytes(np.full(size, 0 if tensor.is_kept else 0xFF, np.uint8))
        for copy in choice.copies:
            Interpreter([*lower(copy.problem, copy.plan, {})][-1], machine).run(launch, memory)
        has_its_barriers = "specialise_waves" in graph.passes
        Interpreter(graph, replace(machine, checks_races=has_its_barriers)).run(launch, memory)

    return lower(choice.problem, choice.plan, passes or {}), run


def interpret_stages(kernel, arguments, out, target, schedule, *, passes=None, only_last=False):
    """Yields each graph after verifying it and running it into `out`."""
    graphs, run = stages(kernel, arguments, out, target, schedule, passes)
    graphs = [(graph, str(graph)) for graph in graphs]
    before = None
    for graph, text in graphs[-1 if only_last else 0 :]:
        assert str(graph) == text, "a later pass changed its input"
        if (nodes := text.partition("coordinates:")[2]) != before:  # most passes have nothing to do
            verify(graph)
            run(graph)
        before = nodes
        yield graph
