"""The rules that every kernel graph keeps, whichever pass made it."""

from collections.abc import Iterator

from tileroller.errors import GraphError
from tileroller.graph import edges
from tileroller.graph import operations as ops
from tileroller.graph.control import Link, Order
from tileroller.graph.coordinates import Dimension, Kind, MacroTile, Space, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph, expressions
from tileroller.graph.text import show_coordinate, show_operation

_ROLES: dict[type[ops.Operation], tuple[str, ...]] = {
    ops.ForLoop: ("counter",),
    ops.Unroll: ("counter",),
    ops.Assign: ("dest",),
    ops.Contract: ("dest", "lhs", "rhs"),
    ops.Multiply: ("dest", "lhs", "rhs"),
    ops.BlockMax: ("source", "dest"),
    ops.SeedGenerator: ("dest",),
    ops.Draw: ("source", "dest"),
    ops.Meet: ("source", "dest"),
    ops.LoadTile: ("source", "dest"),
    ops.StoreTile: ("source", "dest"),
    ops.CopyTile: ("source", "dest", "tile"),
    ops.InitBarrier: ("barrier", "stage"),
    ops.Arrive: ("barrier",),
    ops.Await: ("barrier",),
}
_BINDING_ROLES = ("grid", "wave", "lane", "rank", "team", "counter", "bound", "stage")


def verify(graph: KernelGraph) -> None:
    """Raise a `GraphError` that names the last pass and shows the first fault."""
    try:
        for rule in (_nesting, _definitions, _connections, _bindings, _data_flow, *graph.constraints):
            for fault in rule(graph):
                raise GraphError(fault)
    except GraphError as error:
        raise GraphError(f"after pass {graph.passes[-1]}: {error}" if graph.passes else str(error)) from None


def _nesting(graph: KernelGraph) -> Iterator[str]:
    control = graph.control
    control.topological()
    if len(control.find(ops.Kernel)) != 1:
        yield "there must be one Kernel operation"
    for tag, operation in control.nodes.items():
        parents = [edge for edge in control.incoming[tag] if edge.kind is not Link.SEQUENCE]
        if len(parents) != (not isinstance(operation, ops.Kernel)):
            yield f"{show_operation(graph, tag)} has {len(parents)} parents"
    for edge in control.edges:
        if edge.kind is Link.SEQUENCE:
            first, second = control.placement(edge.inputs[0]), control.placement(edge.outputs[0])
            if first is None or second is None or (first.inputs, first.kind) != (second.inputs, second.kind):
                yield f"#{edge.inputs[0]} and #{edge.outputs[0]} are in sequence but are not siblings"
        elif edge.kind is not Link.BODY:
            allowed = ops.Conditional if edge.kind is Link.ELSE else ops.ForLoop
            if not isinstance(control[edge.inputs[0]], allowed):
                yield f"{show_operation(graph, edge.inputs[0])} cannot have {edge.kind.name} children"


def _definitions(graph: KernelGraph) -> Iterator[str]:
    c = graph.coordinates
    c.topological(ignored=(edges.DataFlow,))
    for tag in c.nodes:
        if sum(isinstance(edge.kind, edges.IndexEdge) for edge in c.outgoing[tag]) > 1:
            yield f"{show_coordinate(graph, tag)} is defined twice"
    for edge in c.edges:
        if not isinstance(edge.kind, edges.Tile | edges.Flatten):
            continue
        whole, parts = (edge.inputs, edge.outputs) if isinstance(edge.kind, edges.Tile) else (edge.outputs, edge.inputs)
        if len(whole) != 1:
            yield f"a {type(edge.kind).__name__} edge needs one dimension on its whole side, not {whole}"
        if all(c.size(tag).op == "const" for tag in whole + parts) and c.count(whole) != c.count(parts):
            yield f"{show_coordinate(graph, whole[0])} is cut into {c.count(parts)} parts"


def _connections(graph: KernelGraph) -> Iterator[str]:
    c = graph.coordinates
    flows = {e.kind.operation: (e.inputs, e.outputs) for e in c.edges if isinstance(e.kind, edges.DataFlow)}
    for tag, operation in graph.control.nodes.items():
        for role in _ROLES.get(type(operation), ()):
            graph.mapper.one(tag, role)
        for other in _mentioned(graph, tag):
            if other not in c.nodes:
                yield f"{show_operation(graph, tag)} uses %{other}, which does not exist"
        if graph.writes(tag) and flows.get(tag) != (graph.reads(tag), graph.writes(tag)):
            yield f"{show_operation(graph, tag)} was changed without its data-flow edge; use graph.replace"
        for bound in (*graph.mapper.all(tag, "counter"), *graph.mapper.all(tag, "bound")):
            if c.definition(bound):
                yield f"{show_operation(graph, tag)} binds {show_coordinate(graph, bound)}, which is not a leaf"


def _bindings(graph: KernelGraph) -> Iterator[str]:
    """Every leaf that an operation's indices follow from must have a value there."""
    c, indexer = graph.coordinates, Indexer(graph.coordinates)
    counters = set(c.dimensions(Kind.COUNTER))
    for tag in graph.control.descendants(graph.kernel):
        around = (tag, *graph.control.ancestors(tag))
        known = counters | {leaf for op in around for role in _BINDING_ROLES for leaf in graph.mapper.all(op, role)}
        mentioned = _mentioned(graph, tag)
        tiles = [other for other in mentioned if isinstance(c[other], MacroTile)]
        dest = graph.mapper.all(tag, "dest")
        covered = [tile for tile in tiles if tile in dest or not isinstance(graph.control[tag], ops.Assign)]
        known |= {leaf for tile in covered for leaf in c.registers(tile)}
        needed = [other for other in mentioned if isinstance(c[other], Dimension)]
        needed += [position for tile in tiles for position in c.shape(tile)]
        for leaf in referenced(*map(indexer.index, needed)):
            if leaf not in known:
                yield f"{show_operation(graph, tag)} needs {show_coordinate(graph, leaf)}, which nothing binds there"


def _data_flow(graph: KernelGraph) -> Iterator[str]:
    for tile in graph.coordinates.find(MacroTile):
        if graph.coordinates.get(tile, MacroTile).space is Space.MEMORY:
            continue
        writers = graph.writers(tile)
        for reader in graph.readers(tile):
            nearest_first = sorted(writers, key=lambda writer: abs(writer - reader))
            if not any(graph.control.compare(writer, reader) is Order.LEFT_FIRST for writer in nearest_first):
                yield f"{show_operation(graph, reader)} reads %{tile}, and no write to it is ordered before"


def _mentioned(graph: KernelGraph, tag: Tag) -> list[Tag]:
    connected = [other for tags in graph.mapper.roles[tag].values() for other in tags]
    return connected + referenced(*expressions(graph.control[tag]))
