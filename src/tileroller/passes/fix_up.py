"""Adding up the pieces of a tile that several workgroups have computed.

The pieces are the leaves of a binary tree. At each node both children store their sum and count their arrival.
The first leaves; the second adds the other's sum and climbs on. So nobody waits, the chain is log n long, and
as a + b is b + a the bits do not depend on who was first. Each wave does this for its own sub-tile.

A node is named after its right child's first workgroup, which has no other. Its counter gains two in every launch,
so it is never reset: its parity tells who is second. A workgroup has two slots, for its first and its last piece.
"""

from math import gcd

from tileroller.expr import ONE, Expr, Stage, equal, select, variable
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile, Tensor
from tileroller.graph.edges import Flatten, Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.numerics.types import DType, u32
from tileroller.passes.layouts import VECTOR_BITS
from tileroller.passes.loop_over_tiles import WORKGROUPS


def add_fix_up(graph: KernelGraph, loop: Tag, leader: Expr, rank: Expr, pieces: Expr) -> None:
    """This workgroup has piece `rank` of `pieces`, and workgroup `leader` has piece 0."""
    c, control = graph.coordinates, graph.control
    accumulators = [graph.mapper.one(tag, "dest") for tag in control.descendants(loop, ops.Multiply)]
    epilogue = [tag for tag in graph.body(control.ancestors(loop)[0]) if tag in control.later(loop)]
    counters = [c.dimension(Kind.COUNTER, 2 * WORKGROUPS.hi + 1, name) for name in ("node", "nodes", "span")]
    counters.append(c.dimension(Kind.COUNTER, 2, "is second"))
    node, nodes, span, is_second = map(c.value, counters)

    def assign(*values: Expr) -> list[Tag]:
        return [graph.add(ops.Assign(value), dest=tag) for tag, value in zip(counters, values, strict=False)]

    def dimension(size: Expr, name: str, value: Expr) -> Tag:
        c.define_as(tag := c.dimension(Kind.LINEAR, size, name), value)
        return tag

    own, other = (
        dimension(2 * WORKGROUPS, "slot", 2 * (leader + child * span) + select(equal(child, 0), 1, 0))
        for child in (node, node ^ 1)
    )
    sends, receives = [], []
    for number, accumulator in enumerate(accumulators):
        dtype = c.get(accumulator, MacroTile).dtype
        memory = _scratch(graph, f"partials{number}", dtype, 2 * WORKGROUPS * c.count(c.shape(accumulator)))
        received = c.tile(MacroTile("partial sum", dtype), c.shape(accumulator))
        c.set_registers(received, c.registers(accumulator))
        sends.append(graph.add(ops.StoreTile(), source=accumulator, dest=_slot(graph, memory, own, accumulator)))
        receives.append(graph.add(ops.LoadTile(), source=_slot(graph, memory, other, accumulator), dest=received))
        receives.append(graph.add(ops.Assign(c.value(accumulator) + c.value(received)), dest=accumulator))

    wave = graph.mapper.one(graph.kernel, "wave")
    arrivals = _scratch(graph, "arrivals", u32, WORKGROUPS * c.size(wave), is_kept=True)
    parent = dimension(WORKGROUPS, "tree node", leader + (node // 2 * 2 + 1) * span)
    counter = c.view(arrivals, (parent, wave), (32 * c.size(wave), 32))
    meet = graph.add(ops.Meet(), source=counter, dest=counters[-1])
    climbs = equal(is_second, 1)
    level = graph.add(ops.Conditional((node ^ 1) < nodes), *sends, meet, graph.add(ops.Conditional(climbs), *receives))
    tree = graph.add(ops.DoWhile(climbs & (nodes > 1)), level, *assign(node // 2, (nodes + 1) // 2, 2 * span))
    control.wrap(graph.add(ops.Conditional(climbs)), *epilogue)
    control.insert_after(loop, *assign(rank, pieces, ONE, ONE), graph.add(ops.Conditional(nodes > 1), tree))


def _scratch(graph: KernelGraph, name: str, dtype: DType, elements: Expr, *, is_kept: bool = False) -> Tag:
    address = variable(name, stage=Stage.LAUNCH, hi=2**57, multiple=16)
    return graph.coordinates.add(Tensor(name, dtype, address, elements * (dtype.bits // 8), is_kept))


def _slot(graph: KernelGraph, memory: Tag, slot: Tag, tile: Tag) -> Tag:
    """Only the same lane of another workgroup reads it, so it is laid out by register: a vector for each lane."""
    c = graph.coordinates
    bits, registers = c.get(tile, MacroTile).dtype.bits, c.registers(tile)
    wave, lane = (graph.mapper.one(graph.kernel, role) for role in ("wave", "lane"))
    run = gcd(VECTOR_BITS // bits, c.count(registers))
    number = c.dimension(Kind.LINEAR, c.count(registers), "register")
    vector, element = (
        c.dimension(Kind.LINEAR, c.count(registers) // run, "vector"),
        c.dimension(Kind.LINEAR, run, "in it"),
    )
    c.define(number, Tile(), registers)
    c.define((vector, element), Flatten(), number)
    order = (slot, wave, vector, lane, element)
    return c.view(memory, order, [bits * c.count(order[i + 1 :]) for i in range(len(order))])
