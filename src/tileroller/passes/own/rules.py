"""The edits that no later pass could honour, and the assumptions that give way to the others."""

from collections.abc import Iterator

from tileroller.expr import ONE
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, MacroTile, Tensor, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.text import show_buffer, show_coordinate
from tileroller.passes.own.edits import Edits
from tileroller.passes.queries import moves_elements, product_loops


def broken_rules(edits: Edits) -> Iterator[str]:
    graph, c = edits.after, edits.after.coordinates
    for tag in edits.under(position for tile in c.find(MacroTile) for position in c.shape(tile)):
        yield (
            f"{show_coordinate(graph, tag)} says which lane has an element of a tile, and the instructions fix that; "
            "redefine a dimension of a view"
        )
    for loop in product_loops(graph):
        if graph.control.get(loop, ops.ForLoop).step is not ONE:
            yield f"loop #{loop} of a product must take steps of 1; redefine its counter to leave tiles out"
    for loop in edits.rebounded if "prefetch" in graph.passes else ():
        yield f"the loads for loop #{loop} now run ahead of it; change its bounds before prefetch"
    for buffer in c.find(Buffer):
        if len({view in edits.redefined for view in c.views(buffer) if view in edits.before.coordinates.nodes}) > 1:
            yield f"only some views of {show_buffer(graph, buffer)} have a new layout; give them all the same"
    for loop, counter in _reordered_loops(edits):
        stop = edits.before.control.get(loop, ops.ForLoop).stop
        if stop is not c.size(counter) and not set(referenced(stop)) <= {*c.reachable([counter])}:
            yield f"loop #{loop} does not run through all of its counter; reorder its turns between its start and stop"
    for loop in product_loops(edits.before):
        for tag in _in_masks(edits, loop):
            yield (
                f"the turns of loop #{loop} have been worked out from {show_coordinate(graph, tag)}; "
                "redefine it before bound_loops"
            )
    scratch = [tag for tag in c.find(Tensor) if c.get(tag, Tensor).scratch_bytes is not None]
    scratch = [tag for tag in scratch if graph.writers(tag) or c.get(tag, Tensor).is_kept]
    if graph.control.find(ops.Meet):
        for tag in edits.under(view for tensor in scratch for view in c.views(tensor)):
            yield f"Stream-K's fix-up depends on {show_coordinate(graph, tag)}; redefine the tiles before stream_k"


def _in_masks(edits: Edits, loop: Tag) -> list[Tag]:
    """Of a loop that leaves turns out. The order of its turns may change, until it has been cut in two."""
    graph, c = edits.before, edits.before.coordinates
    counter = graph.mapper.one(loop, "counter")
    if Kind.COUNTER not in map(c.kind, referenced(graph.control.get(loop, ops.ForLoop).stop)):
        return []
    free = c.reachable([*graph.mapper.all(graph.kernel, "tiles"), *[counter] * ("prefetch" not in graph.passes)])
    places = (tag for tag in c.dimensions(Kind.INDEX) if c.axis(tag) in ("m", c.axis(counter)))
    return [tag for tag in edits.under(places) if tag not in free]


def withdraw_assumptions(edits: Edits) -> None:
    """And mark what is redefined, so that later passes make none."""
    graph, c = edits.after, edits.after.coordinates
    for tag in edits.redefined:
        c.update(tag, is_edited=True)
    for tag in list(graph.control.nodes):
        if inside := graph.mapper.all(tag, "inside"):
            graph.connect(tag, inside=[dimension for dimension in inside if not c.edited([dimension])])
    for tag in graph.control.find(ops.CopyTile) if moves_elements(graph) else ():
        graph.control.update(tag, unfilled=None)
    for loop, _ in _reordered_loops(edits):
        graph.connect(loop, plain=(), first_plain=())


def _reordered_loops(edits: Edits) -> Iterator[tuple[Tag, Tag]]:
    """Each with the counter that it had, which now follows from a new one."""
    for loop in edits.before.control.find(ops.ForLoop):
        if (
            loop in edits.after.control.nodes
            and (counter := edits.before.mapper.one(loop, "counter")) in edits.redefined
        ):
            yield loop, counter
