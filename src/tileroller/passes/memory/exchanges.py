"""Let a tile change lanes through LDS, where it cannot just be renamed.

tile = ...; Rearrange(tile)     becomes     tile = ...; store tile; Barrier; load it at the other indices
"""

from collections.abc import Sequence

from tileroller.errors import Unfit
from tileroller.expr import TRUE, equal
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, CoordinateGraph, Kind, MacroTile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.ownership import Ownership, thread_digits
from tileroller.plan.plan import Plan

_PADDING_BITS = 128  # after each row, so that a column is spread over the banks


def exchange_lanes(graph: KernelGraph, plan: Plan) -> None:
    c, control = graph.coordinates, graph.control
    ownership, buffers = Ownership(graph, Indexer(c)), {}
    for tag in control.find(ops.Rearrange):
        if ownership.renaming(tag) is not None:
            continue
        source, indices = graph.mapper.one(tag, "source"), []
        if source not in buffers:
            buffers[source] = _stored(graph, plan, source, tag)
        for position, index in zip(c.shape(source), control.get(tag, ops.Rearrange).indices, strict=True):
            indices.append(c.dimension(Kind.LINEAR, c.size(position), "from", c.axis(position)))
            c.define_as(indices[-1], index % c.size(position))
        graph.replace(tag, ops.LoadTile(), source=dense_view(c, buffers[source], indices))


def _stored(graph: KernelGraph, plan: Plan, tile: Tag, first_use: Tag) -> Tag:
    """As soon as it is whole."""
    c, control = graph.coordinates, graph.control
    writer = graph.writers(tile)[0]
    if len(graph.writers(tile)) > 1:
        control.insert_before(first_use, writer := graph.add(ops.Block()))
    buffer, is_first = exchange_buffer(graph, plan, tile), TRUE
    for digit in thread_digits(graph, c.shape(tile)[0]):
        if c.axis(digit) not in c.along(tile):
            is_first &= equal(c.value(digit), 0)
    store = graph.add(ops.StoreTile(is_first), source=tile, dest=dense_view(c, buffer, c.shape(tile)))
    before = [graph.add(ops.Barrier()) for _ in range(is_repeated(graph, writer))]
    graph.control.insert_after(writer, *before, store, graph.add(ops.Barrier()))
    if any(isinstance(graph.control[tag], ops.Conditional) for tag in graph.control.ancestors(writer)):
        raise Unfit("with Stream-K, waves cannot exchange what follows a product; leave stream_k out")
    return buffer


def is_repeated(graph: KernelGraph, tag: Tag) -> bool:
    """Then the last turn's loads must have ended before it stores."""
    return graph.control.enclosing(tag, ops.ForLoop) is not None


def exchange_buffer(graph: KernelGraph, plan: Plan, tile: Tag, *, is_transposed: bool = False) -> Tag:
    if plan.teams > 1:
        raise Unfit("with ping_pong, waves cannot exchange results; leave it out")
    c = graph.coordinates
    node, shape = c.get(tile, MacroTile), c.shape(tile)[:: -1 if is_transposed else 1]
    size = c.count(shape[:-1]) * _pitch(c.count(shape[-1:]), node.dtype.bits) // 8
    return c.add(Buffer(f"{node.name} in LDS", node.dtype, size))


def dense_view(c: CoordinateGraph, buffer: Tag, dimensions: Sequence[Tag]) -> Tag:
    bits = c.get(buffer, Buffer).dtype.bits
    return c.view(buffer, dimensions, (_pitch(c.count(dimensions[-1:]), bits), bits)[-len(dimensions) :])


def _pitch(columns: int, bits: int) -> int:
    return columns * bits + _PADDING_BITS * (columns * bits > 2 * _PADDING_BITS)
