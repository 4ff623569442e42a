"""Finding things in a graph by what they do, never by their names."""

from math import gcd

from tileroller.graph import operations as ops
from tileroller.graph.coordinates import MacroTile, Tensor
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.numerics.types import DType, e8m0
from tileroller.passes.plan import Plan


def product_loops(graph: KernelGraph) -> list[Tag]:
    """The innermost loop around each multiply."""
    loops = (graph.control.enclosing(tag, ops.ForLoop) for tag in graph.control.descendants(graph.kernel, ops.Multiply))
    return [loop for loop in dict.fromkeys(loops) if loop is not None]


def staging_stores(graph: KernelGraph, plan: Plan) -> dict[Tag, str]:
    """The stores of operands and scales to LDS, each with the path that the plan has for it."""
    c, paths = graph.coordinates, {}
    for loop in product_loops(graph):
        for store in graph.control.descendants(loop, ops.StoreTile):
            tile = graph.mapper.one(store, "source")
            is_scale = c.get(tile, MacroTile).dtype is e8m0
            paths[store] = "registers" if is_scale else plan.loads["n" in c.along(tile)]
    return paths


def tensor_stores(graph: KernelGraph) -> list[Tag]:
    """The stores of results."""
    stores = graph.control.descendants(graph.kernel, ops.StoreTile)
    memories = {tag: graph.coordinates.memory(graph.mapper.one(tag, "dest")) for tag in stores}
    return [tag for tag, memory in memories.items() if isinstance(memory, Tensor) and memory.scratch_bytes is None]


def result_tile(graph: KernelGraph) -> Tag:
    """The tile of the first result. All results, and all that they are made from after a product, share its shape."""
    return graph.mapper.one(tensor_stores(graph)[0], "source")


def widest_result(graph: KernelGraph) -> DType:
    tiles = (graph.coordinates.get(graph.mapper.one(tag, "source"), MacroTile) for tag in tensor_stores(graph))
    return max((tile.dtype for tile in tiles), key=lambda dtype: dtype.bits)


def contiguous_axis(graph: KernelGraph, view: Tag) -> str | None:
    """The axis along which a view's elements are adjacent."""
    c = graph.coordinates
    bits = c.memory(view).dtype.bits
    return next((c.axis(tag) for tag, stride in c.strides(view).items() if stride.lo == stride.hi == bits), None)


def vector_length(graph: KernelGraph, view: Tag) -> int:
    """How many elements of a tensor one access can take: always aligned, and all inside it or all outside."""
    c, axis = graph.coordinates, contiguous_axis(graph, view)
    tensor = c.get(c.storage(view), Tensor)
    sizes = [c.size(tag).multiple for tag in c.strides(view) if c.axis(tag) == axis]
    return gcd(8 * tensor.address.multiple // tensor.dtype.bits, *sizes) if axis else 1


def origin(graph: KernelGraph, tile: Tag) -> Tag:
    """The load that an operand tile comes from, through any conversion."""
    writer = graph.writers(tile)[0]
    if not isinstance(graph.control[writer], ops.Assign):
        return writer
    sources = sorted(graph.reads(writer), key=lambda source: graph.coordinates.get(source, MacroTile).dtype is e8m0)
    return origin(graph, sources[0])
