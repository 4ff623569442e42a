"""Number the output tiles in the order in which they are to be computed.

Tiles that run together should share operands in the cache, so they come in groups of g along one axis.
With P tiles along that axis and Q across it, P = 5, Q = 2 and g = 2 give

    0 2
    1 3      whole groups:  (group, across, within) --Flatten-> number
    4 6
    5 7
    8 9      the tail of P % g:  (across, within) --Flatten-> number - those in whole groups
"""

from math import prod

from tileroller.expr import ONE, ZERO, Expr, Stage, assume, ceil_div, maximum, variable
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import CoordinateGraph, Kind
from tileroller.graph.edges import Flatten, Piecewise, Split
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.tiling.balance import balance
from tileroller.plan.plan import Plan

GROUP = variable("group", stage=Stage.LAUNCH, lo=1, hi=2**20)
MAX_TILES = 2**30


def remap_output_tiles(graph: KernelGraph, plan: Plan) -> None:
    c = graph.coordinates
    *batch, m, n = grid = graph.mapper.all(graph.kernel, "grid")
    count = prod((c.size(tag) for tag in grid), start=ONE)
    limit = graph.add(ops.Assert(c.at_most(count) <= MAX_TILES, "there are more than 2^30 tiles; use larger ones"))
    graph.control.insert_before(graph.body()[0], limit)
    for tag in grid:
        c.update(tag, size=_few(c.size(tag)))

    tile = c.dimension(Kind.TILE_NUMBER, _few(count), "tile")
    in_matrix = c.dimension(Kind.TILE_NUMBER, _few(c.size(m) * c.size(n)), "tile in matrix")
    graph.connect(graph.kernel, grid=tile, tile=tile)
    if plan.chain and plan.chain.is_uneven:
        balance(c, plan, tile, m, [*batch, n])
        return
    c.define((*batch, in_matrix), Flatten(), tile)
    if plan.grouped_axis is None:
        c.define((m, n), Flatten(), in_matrix)
    else:
        _group(c, *((m, n) if plan.grouped_axis == "m" else (n, m)), in_matrix)


def _group(c: CoordinateGraph, along: Tag, across: Tag, number: Tag) -> None:
    def part(size: Expr, name: str) -> Tag:
        return c.dimension(Kind.LINEAR, size, name)

    length, width = c.size(along), c.size(across)
    grouped = _few(length // GROUP * GROUP)
    start_of_tail = _few(grouped * width)
    in_groups = c.value(number) < start_of_tail

    group, side, within = part(ceil_div(length, GROUP), "group"), part(width, "across"), part(GROUP, "within")
    c.define((group, side, within), Flatten(), number)

    # With no tail this branch is never chosen, but it must still not divide by zero.
    tail_length = maximum(length % GROUP, 1)
    in_tail = part(_few(tail_length * width), "tile in tail")
    tail_side, tail_within = part(width, "across tail"), part(tail_length, "within tail")
    c.define(in_tail, Split((ONE,), -start_of_tail), number)
    c.define((tail_side, tail_within), Flatten(), in_tail)

    choice = Piecewise(in_groups, Split((GROUP, ONE, ZERO)), Split((ZERO, ZERO, ONE), grouped))
    c.define(along, choice, (group, within, tail_within))
    c.define(across, Piecewise(in_groups, Split((ONE, ZERO)), Split((ZERO, ONE))), (side, tail_side))


def _few(tiles: Expr) -> Expr:
    return assume(tiles, 0, MAX_TILES)
