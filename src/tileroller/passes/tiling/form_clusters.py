"""Let a cluster of workgroups take a block of neighbouring tiles, whose rows and columns have operands in common.

    tile number --Tile-> the cluster's tile number, place in the cluster        for m and for n
    (place along m, place along n) --Flatten-> rank

From here on the grid counts clusters. A tile that is wholly outside the result is computed, and never stored.
"""

from dataclasses import replace

from tileroller.expr import ceil_div
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind
from tileroller.graph.edges import Flatten, Tile
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.plan.plan import Plan


def form_clusters(graph: KernelGraph, plan: Plan) -> None:
    if plan.cluster == 1:
        return
    c, grid, places = graph.coordinates, list(graph.mapper.all(graph.kernel, "grid")), []
    for i, number in enumerate(grid):
        if (axis := c.axis(number)) in ("m", "n") and (size := plan.cluster_along(axis)) > 1:
            grid[i] = c.dimension(Kind.TILE_NUMBER, ceil_div(c.size(number), size), "cluster's tile", axis)
            places.append(c.dimension(Kind.TILE_NUMBER, size, "place in cluster", axis))
            c.define(number, Tile(), (grid[i], places[-1]))
    c.define(places, Flatten(), rank := c.dimension(Kind.WORKGROUP, plan.cluster, "rank"))
    kernel = replace(graph.control.get(graph.kernel, ops.Kernel), cluster=plan.cluster)
    graph.replace(graph.kernel, kernel, grid=grid, rank=rank, places=places)
