"""Where a reduction's terms are in several hardware waves, their results meet in LDS.

Reduce(terms)     becomes     part = Reduce(each wave's terms); store part; Barrier; load all parts; Reduce(parts)
"""

from tileroller.errors import Unfit
from tileroller.expr import TRUE, ZERO, equal
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.ownership import Ownership, thread_digits
from tileroller.passes.memory.exchanges import dense_view, exchange_buffer, is_repeated
from tileroller.plan.plan import Plan


def reduce_over_waves(graph: KernelGraph, plan: Plan) -> None:
    ownership = Ownership(graph, Indexer(graph.coordinates))
    for tag in graph.control.find(ops.Reduce):
        if ownership.reduced_threads(tag)[-1] >= plan.target.wave_size:
            _through_lds(graph, plan, tag)


def _through_lds(graph: KernelGraph, plan: Plan, tag: Tag) -> None:
    c, control, result = graph.coordinates, graph.control, graph.mapper.one(tag, "dest")
    *rows, last = c.shape(graph.mapper.one(tag, "source"))
    if c.shape(result) != tuple(rows):
        raise Unfit(f"waves {plan.waves} of tile {plan.tile} would have to share a block; give each more columns")
    if any(isinstance(control[outer], ops.Conditional) for outer in control.ancestors(tag)):
        raise Unfit("with Stream-K, waves cannot exchange what follows a product; leave stream_k out")
    digits = thread_digits(graph, last)
    reduced = set(c.reachable([last]))
    number, count, is_first = ZERO, 1, TRUE
    for i, digit in enumerate(digits):
        if digit in reduced:
            in_wave = min(max(plan.target.wave_size // c.count(digits[i + 1 :]), 1), c.count([digit]))
            count, number = count * (parts := c.count([digit]) // in_wave), number * parts + c.value(digit) // in_wave
            is_first &= equal(c.value(digit) % in_wave, 0)
        elif c.axis(digit) not in c.along(result):
            is_first &= equal(c.value(digit), 0)
    c.define_as(own := c.dimension(Kind.LINEAR, count, "wave's part", "part"), number)
    each, which = c.dimension(Kind.ELEMENT, count, "part", "part"), c.dimension(Kind.LINEAR, count, "part", "part")
    c.define_as(which, c.value(each))

    dtype = c.get(result, MacroTile).dtype
    part, parts_of_all = (c.tile(MacroTile(name, dtype), (*rows, d)) for name, d in (("part", own), ("parts", which)))
    c.set_registers(part, c.registers(result))
    c.set_registers(parts_of_all, (*c.registers(result), each))
    # Where each lane has a run of rows, parts side by side would put all lanes on the same banks.
    is_transposed = plan.instruction is None and c.count(c.registers(result)) >= 4
    buffer = exchange_buffer(graph, plan, part, is_transposed=is_transposed)
    written, read = (dense_view(c, buffer, c.shape(x)[:: -1 if is_transposed else 1]) for x in (part, parts_of_all))
    steps = [
        graph.add(control[tag], source=graph.mapper.one(tag, "source"), dest=part),
        *[graph.add(ops.Barrier()) for _ in range(is_repeated(graph, tag))],
        graph.add(ops.StoreTile(is_first), source=part, dest=written),
        graph.add(ops.Barrier()),
        graph.add(ops.LoadTile(), source=read, dest=parts_of_all),
    ]
    control.insert_before(tag, *steps)
    graph.connect(tag, source=parts_of_all)
