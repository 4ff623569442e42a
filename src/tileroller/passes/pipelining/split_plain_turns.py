"""Give the turns that need no masks a loop of their own.

for turn: body(plain = 0)    becomes    for turn < first plain: body(plain = 0);  for the others: body(plain = 1)
"""

from dataclasses import replace

from tileroller.expr import ONE, Expr, maximum, minimum, substitute
from tileroller.graph import operations as ops
from tileroller.graph.edges import Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.rewrite import map_expressions
from tileroller.plan.plan import Plan


def split_plain_turns(graph: KernelGraph, plan: Plan) -> None:
    for loop in graph.control.find(ops.ForLoop):
        if graph.mapper.all(loop, "plain"):
            _split(graph, loop)


def _split(graph: KernelGraph, loop: Tag) -> None:
    c, control, bounds = graph.coordinates, graph.control, graph.control.get(loop, ops.ForLoop)
    plain, first_plain = (c.value(graph.mapper.one(loop, role)) for role in ("plain", "first_plain"))
    middle = minimum(maximum(first_plain, bounds.start), bounds.stop)
    graph.replace(loop, replace(bounds, stop=middle, is_short=True), plain=(), first_plain=())
    control.insert_after(loop, second := graph.clone(loop))
    graph.replace(second, replace(bounds, start=middle))

    def when_plain(x: Expr) -> Expr:
        return substitute(x, {plain: ONE})

    axis = c.axis(graph.mapper.one(loop, "counter"))
    for tag in list(control.descendants(second)):
        graph.replace(tag, map_expressions(control[tag], when_plain))
        operation = control[tag]
        is_loaded_by_lanes = isinstance(operation, ops.LoadTile) or (
            isinstance(operation, ops.CopyTile) and operation.by_lanes
        )
        if is_loaded_by_lanes:  # no plain tile overhangs
            view = graph.mapper.one(tag, "source")
            if not c.is_lds(view):
                graph.connect(tag, inside=[d for d in c.strides(view) if c.axis(d) == axis and _is_bound(graph, d)])


def _is_bound(graph: KernelGraph, dimension: Tag) -> bool:
    """Whether it is the position itself, and no index that comes of it."""
    edge = graph.coordinates.definition(dimension)
    return edge is not None and isinstance(edge.kind, Tile) and not graph.coordinates.edited([dimension])
