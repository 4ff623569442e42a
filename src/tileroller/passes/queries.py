"""Finding things in a graph by what they do, never by their names."""

from collections.abc import Iterable
from math import gcd

from tileroller.expr import TRUE, ZERO, subexpressions
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Dimension, MacroTile, Tensor
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.numerics.types import DType
from tileroller.plan.nest import is_depth
from tileroller.plan.plan import Plan


def product_loops(graph: KernelGraph) -> list[Tag]:
    """Those along the depth of a product."""
    c, multiplies = graph.coordinates, graph.control.descendants(graph.kernel, ops.Multiply)
    loops = dict.fromkeys(graph.control.enclosing(tag, ops.ForLoop) for tag in multiplies)
    return [tag for tag in loops if tag is not None and is_depth(c.axis(graph.mapper.one(tag, "counter")) or "")]


def is_inner(graph: KernelGraph, multiply: Tag) -> bool:
    """Whether its result is an operand, and not a sum that a loop adds to."""
    return "n" not in graph.coordinates.along(graph.mapper.one(multiply, "dest"))


def staging_stores(graph: KernelGraph, plan: Plan) -> dict[Tag, str]:
    """The stores of operands and scales to LDS, each with the path that the plan has for it."""
    c, paths = graph.coordinates, {}
    for store in graph.control.descendants(graph.kernel, ops.StoreTile):
        tile = graph.mapper.one(store, "source")
        if c.is_lds(graph.mapper.one(store, "dest")) and graph.control.get(store, ops.StoreTile).guard is TRUE:
            is_scale = c.get(tile, MacroTile).block > 1
            paths[store] = "registers" if is_scale else plan.loads["m" not in c.along(tile)]
    return paths


def in_frame(graph: KernelGraph, tile: Tag, operations: Iterable[Tag]) -> list[Tag]:
    """Those of them that work on its frame, apart from multiplies and from what is the same for a whole tile."""
    c, control = graph.coordinates, graph.control
    own = {other for other in frame_tiles(graph, tile) if c.shape(other)}
    found = []
    for tag in operations:
        mentioned = (other for each in (tag, *control.descendants(tag)) for other in graph.mentions(each))
        if not isinstance(control[tag], ops.Multiply) and not own.isdisjoint(mentioned):
            found.append(tag)
    return found


def is_matrix_view(graph: KernelGraph, view: Tag) -> bool:
    """Whether its address moves along both m and n."""
    c = graph.coordinates
    return {"m", "n"} <= {c.axis(tag) for tag, stride in c.strides(view).items() if stride is not ZERO}


def tensor_stores(graph: KernelGraph) -> list[Tag]:
    """The stores of results."""
    stores = graph.control.descendants(graph.kernel, ops.StoreTile)
    memories = {tag: graph.coordinates.memory(graph.mapper.one(tag, "dest")) for tag in stores}
    return [tag for tag, memory in memories.items() if isinstance(memory, Tensor) and memory.scratch_bytes is None]


def matrix_stores(graph: KernelGraph) -> list[Tag]:
    """Those of results that have rows and columns; or else all."""
    stores = tensor_stores(graph)
    return [tag for tag in stores if is_matrix_view(graph, graph.mapper.one(tag, "dest"))] or stores


def result_tile(graph: KernelGraph) -> Tag:
    """It has the shape and the layout of the results, and of all that they are made from after a product."""
    return graph.mapper.one(graph.kernel, "result")


def widest_result(graph: KernelGraph) -> DType:
    tiles = (graph.coordinates.get(graph.mapper.one(tag, "source"), MacroTile) for tag in matrix_stores(graph))
    return max((tile.dtype for tile in tiles), key=lambda dtype: dtype.bits)


def contiguous_axis(graph: KernelGraph, view: Tag | None) -> str | None:
    """The axis along which a view's elements are adjacent."""
    if view is None:
        return None
    c = graph.coordinates
    bits = c.memory(view).dtype.bits
    axes = (c.axis(tag) for tag, stride in c.strides(view).items() if stride.lo == stride.hi == bits)
    return next(filter(None, axes), None)


def vector_length(graph: KernelGraph, view: Tag) -> int:
    """How many elements of a tensor one access can take: always aligned, and all inside it or all outside."""
    c, axis = graph.coordinates, contiguous_axis(graph, view)
    tensor = c.get(c.storage(view), Tensor)
    sizes = [c.size(tag).multiple for tag in c.strides(view) if c.axis(tag) == axis]
    return gcd(8 * tensor.address.multiple // tensor.dtype.bits, *sizes) if axis else 1


def origin(graph: KernelGraph, tile: Tag) -> Tag | None:
    """The view that most of an operand's tile comes from, through any arithmetic."""
    c, writer = graph.coordinates, graph.writers(tile)[0]
    if isinstance(graph.control[writer], ops.LoadTile | ops.CopyTile):
        return graph.mapper.one(writer, "source")
    sources = [x for x in graph.reads(writer) if isinstance(graph.control[writer], ops.Assign) and c.shape(x)]
    values = [operation.value] if isinstance(operation := graph.control[writer], ops.Assign) else []
    coding = {part.value for x in subexpressions(values) if x.op == "scaled" for part in x.args[1:]}
    sources.sort(key=lambda source: (-len(c.shape(source)), source in coding))
    return origin(graph, sources[0]) if sources else None


def frame_tiles(graph: KernelGraph, tile: Tag) -> list[Tag]:
    """Those that share some or all of its positions, such as a row that is broadcast or one that is reduced."""
    c = graph.coordinates
    positions = {tag for position in c.shape(tile) for tag in (position, *c.derived(position))}
    return [other for other in c.find(MacroTile) if positions.issuperset(c.shape(other))]


def sharers_of(plan: Plan, side: str | None) -> ops.Ranks:
    """The workgroups that have the same tile of an operand which runs along `side`."""
    along_m, along_n = plan.cluster_shape
    return ops.Ranks(along_m, along_n) if side == "n" and along_m > 1 else ops.Ranks(along_n if side == "m" else 1)


def moves_elements(graph: KernelGraph) -> bool:
    """Whether a user's pass has changed more than the order of tiles, so that what overhangs may reach the result."""
    c = graph.coordinates
    order = c.reachable(graph.mapper.all(graph.kernel, "tiles"))
    return any(c.axis(tag) in ("m", "n") and tag not in order for tag in c.edited(c.find(Dimension)))
