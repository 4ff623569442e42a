"""Stream-K: share out K iterations, not tiles, so that no workgroup idles in the last round.

Each of W workgroups takes c consecutive iterations of the streamed tiles, cut into pieces at tile boundaries,
and every W-th of the other tiles whole. "split" streams only the last round's tiles, and cuts each at the same
places: workgroups then read the same operands at the same time, which the cache depends on.
A cluster counts as one workgroup here.

    for tile: { for k in all: ...; epilogue }
    becomes
    for piece: { for k in its range: ...; add up the tile's pieces; if this wave finished the sum: epilogue }
"""

from tileroller.errors import Unfit
from tileroller.expr import ZERO, Expr, assume, ceil_div, maximum, minimum, select
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, referenced
from tileroller.graph.edges import Sunder
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import product_loops
from tileroller.passes.reduction.fix_up import add_fix_up
from tileroller.passes.tiling.counters import counter_before
from tileroller.plan.plan import Plan

_MOST = 2**29  # iterations
_WHOLE_TREES, _TURNS_OF_A_LEVEL = (16, 4, 1), 2  # one more level of merges must save more turns than it takes


def stream_k(graph: KernelGraph, plan: Plan) -> None:
    if plan.stream_k != "none":
        _share_out(graph, plan)
    for tag in graph.control.find(ops.Merge):
        graph.remove(tag)


def _share_out(graph: KernelGraph, plan: Plan) -> None:
    c, control, tile = graph.coordinates, graph.control, graph.mapper.one(graph.kernel, "tile")
    loop, *others = product_loops(graph)
    if others:
        raise Unfit("Stream-K needs all products to have the same K; leave stream_k out")
    outer, bounds = control.ancestors(loop)[0], control.get(loop, ops.ForLoop)
    if referenced(c.size(graph.mapper.one(loop, "counter"))):
        raise Unfit("Stream-K needs one size of K's counter for all tiles; give the loop its own stop, or no stream_k")

    def named(value: Expr, name: str, most: int = _MOST) -> Expr:
        c.define_as(tag := c.dimension(Kind.TILE_NUMBER, most + 1, name), value)
        return c.value(tag)

    is_split, tiles, depth = plan.stream_k == "split", c.size(tile), c.size(graph.mapper.one(loop, "counter"))
    workgroup, workgroups = control.get(outer, ops.ForLoop).start, control.get(outer, ops.ForLoop).step
    # With K = 0 there is still an epilogue.
    streamed, steps, share = _sharing(plan, tiles, maximum(depth, 1), workgroups)
    limit = ops.Assert(tiles * steps <= _MOST, "there are too many iterations for Stream-K; leave stream_k out")
    control.insert_before(outer, graph.add(limit))
    iterations = assume(streamed * steps, 0, _MOST)

    place = named(_side_by_side(workgroup, streamed, steps // share), "place", workgroups.hi) if is_split else workgroup
    begin = named(minimum(assume(place * share, 0, 2 * _MOST), iterations), "first iteration")
    end = named(minimum(begin + share, iterations), "end of iterations")
    first_tile = begin // steps
    partial = named(select(begin < end, assume(end - 1, 0, _MOST) // steps - first_tile + 1, 0), "streamed pieces")
    whole = assume((tiles - streamed) // workgroups, 0, _MOST)

    piece = c.dimension(Kind.LOOP, 2 * _MOST, "piece")
    graph.replace(outer, ops.ForLoop(ZERO, partial + whole), counter=piece)
    if plan.stream_k in ("two_tile_dp_first", "split"):
        is_streamed, in_stream, in_rest = c.value(piece) >= whole, c.value(piece) - whole, c.value(piece)
    else:
        is_streamed, in_stream, in_rest = c.value(piece) < partial, c.value(piece), c.value(piece) - partial
    _sunder(graph, tile, streamed, first_tile + in_stream, in_rest * workgroups + workgroup, is_streamed)

    origin = named(c.value(tile) * steps, "tile's first iteration")
    leader = named(origin // share, "tile's first workgroup", workgroups.hi)
    last = assume(origin + steps - 1, 0, _MOST) // share
    pieces = select(is_streamed, last - leader + 1, 1)
    if plan.chain:  # how many turns a tile has is known only now
        turns, rank = bounds.stop, select(is_streamed, place - leader, 0)
        each = ceil_div(turns, assume(pieces, 1, workgroups.hi))
        first_turn = assume(rank * each, 0, _MOST)
        start = counter_before(graph, loop, _MOST, "first k", minimum(first_turn, turns))
        stop = counter_before(graph, loop, _MOST, "end of k", minimum(first_turn + each, turns))
    else:
        start = named(select(is_streamed, maximum(begin - origin, 0), 0), "first k")
        stop = named(select(is_streamed, minimum(end - origin, depth), depth), "end of k")
        stop = stop if bounds.stop is depth else minimum(stop, bounds.stop)
    graph.replace(loop, ops.ForLoop(start if bounds.start is ZERO else maximum(start, bounds.start), stop))
    add_fix_up(graph, loop, workgroups, leader, place - leader, pieces)


def _sharing(plan: Plan, tiles: Expr, steps: Expr, workgroups: Expr) -> tuple[Expr, Expr, Expr]:
    """How many tiles are streamed, how many iterations each counts for, and how many a workgroup takes."""
    if (mode := plan.stream_k) == "split":
        streamed = tiles % workgroups
        pieces = maximum(workgroups // maximum(streamed, 1), 1)
        for most in _WHOLE_TREES if plan.chain else ():
            pieces = select(
                ceil_div(steps, most) - ceil_div(steps, pieces) <= _TURNS_OF_A_LEVEL, minimum(pieces, most), pieces
            )
        share = assume(ceil_div(steps, pieces), 1, _MOST)
        return streamed, assume(ceil_div(steps, share) * share, 1, 2 * steps.hi), share
    streamed = tiles if mode == "standard" else minimum(tiles, tiles % workgroups + workgroups)
    return streamed, steps, assume(maximum(ceil_div(assume(streamed * steps, 0, _MOST), workgroups), 1), 1, _MOST)


def _side_by_side(workgroup: Expr, tiles: Expr, pieces: Expr) -> Expr:
    """A workgroup's place in the stream, such that its neighbours have the same piece of other tiles."""
    piece, tile = workgroup // maximum(tiles, 1), workgroup % maximum(tiles, 1)
    return select(piece < pieces, assume(tile * pieces + piece, 0, _MOST), workgroup)


def _sunder(graph: KernelGraph, tile: Tag, streamed: Expr, in_stream: Expr, in_rest: Expr, is_streamed: Expr) -> None:
    c = graph.coordinates
    parts = []
    for name, size, value in (
        ("streamed tile", streamed, in_stream),
        ("whole tile", assume(c.size(tile) - streamed, 0, _MOST), in_rest),
        ("kind of tile", 2, select(is_streamed, 0, 1)),
    ):
        parts.append(c.dimension(Kind.TILE_NUMBER, size, name))
        c.define_as(parts[-1], value)
    c.define(tile, Sunder(), parts)
