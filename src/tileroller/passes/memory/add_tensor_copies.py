"""Let the copy engine fill LDS, with no registers in between.

load tile; store tile to LDS     becomes     CopyTile, one box for each panel

Of an operand that workgroups of a cluster have in common, each fetches some rows for all of them.
"""

from collections.abc import Sequence
from dataclasses import replace

from tileroller.errors import GraphError, PathError, Unfit
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import CoordinateGraph, Kind, Space
from tileroller.graph.edges import Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import frame_tiles, moves_elements, sharers_of, staging_stores
from tileroller.plan.plan import Plan

MAX_BOX = 256


def add_tensor_copies(graph: KernelGraph, plan: Plan) -> None:
    for store, path in staging_stores(graph, plan).items():
        if path == "tma":
            c, tile = graph.coordinates, graph.mapper.one(store, "source")
            side = next((axis for axis in "mn" if axis in c.along(tile)), None)
            sharers = [tag for tag in graph.mapper.all(graph.kernel, "places") if c.axis(tag) != side]
            if not set(sharers).isdisjoint(c.reachable(graph.mapper.all(graph.writers(tile)[0], "source"))):
                raise GraphError("the workgroups of a cluster no longer have an operand in common; leave cluster out")
            # Rows past the end only give results that are not stored.
            copy = ops.CopyTile(
                receivers=sharers_of(plan, side),
                unfilled=None if plan.chain or moves_elements(graph) else side,
                to_tf32=plan.uses_tf32,
            )
            most_rows = plan.chain.box_rows if plan.chain and side != "m" else None
            cut_into_boxes(c, *as_copy(graph, store, copy), sharers, most_rows or MAX_BOX)
            for indices in frame_tiles(graph, tile):
                c.set_registers(indices, [tag for tag in c.registers(tile) if c.axis(tag) in c.along(indices)])


def add_queued_copies(graph: KernelGraph, plan: Plan) -> None:
    """Where the engine reports to the wave that called it, each wave has its share of the rows copied."""
    c = graph.coordinates
    for store, path in staging_stores(graph, plan).items():
        if path == "tdm":
            tile, view = as_copy(graph, store, ops.CopyTile())
            (row, column), wave = c.strides(view), graph.mapper.one(graph.kernel, "wave")
            height = c.dimension(Kind.ELEMENT, c.count([row]) // plan.wave_count, "in box", c.axis(row))
            c.define(row, Tile(), (wave, height))
            c.define(column, Tile(), width := c.dimension(Kind.ELEMENT, c.size(column), "in box", c.axis(column)))
            c.set_registers(tile, (height, width))
            graph.control.insert_after(store, graph.add(ops.Wait("load")))


def as_copy(graph: KernelGraph, store: Tag, copy: ops.CopyTile) -> tuple[Tag, Tag]:
    """Put one copy in the place of a store and its load. Returns the tile, and its view in LDS."""
    c, tile, view = graph.coordinates, graph.mapper.one(store, "source"), graph.mapper.one(store, "dest")
    (load,) = graph.writers(tile)
    if not isinstance(graph.control[load], ops.LoadTile) or c.edited(c.views(c.storage(view))):
        raise PathError("a copy straight into LDS takes only a tile as it is stored, to the built-in layout")
    copy = replace(copy, guard=graph.control.get(load, ops.LoadTile).guard)
    graph.replace(store, copy, source=graph.mapper.one(load, "source"), tile=tile)
    graph.remove(load)
    c.update(tile, space=Space.MEMORY)
    return tile, view


def cut_into_boxes(
    c: CoordinateGraph, tile: Tag, lds_view: Tag, sharers: Sequence[Tag] = (), most_rows: int = MAX_BOX
) -> None:
    """Make `tile` one that the engine moves to or from a swizzled view. `sharers` take a part of the rows each."""
    _, row, chunk, element = c.strides(lds_view)
    rows, along = c.count([row]) // c.count(sharers), c.along(tile)
    if c.count([row]) % (8 * c.count(sharers)) and sharers:
        raise Unfit(f"a cluster cannot share out {c.count([row])} rows; use a multiple of {8 * c.count(sharers)}")
    height = next(size for size in range(min(rows, most_rows), 0, -8) if rows % size == 0)
    steps, insides = [], []
    for axis, extent, parts in (
        (str(c.axis(row)), height, sharers),
        (str(c.axis(chunk)), c.count([chunk, element]), ()),
    ):
        steps.append(c.dimension(Kind.STEP, c.count([along[axis]]) // c.count(parts) // extent, "box", axis))
        insides.append(c.dimension(Kind.ELEMENT, extent, "in box", axis))
        c.define(along[axis], Tile(), (*parts, steps[-1], insides[-1]))
    c.update(tile, space=Space.MEMORY)
    c.set_registers(tile, (*steps, *insides))
