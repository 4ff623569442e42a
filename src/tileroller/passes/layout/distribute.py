"""Share every tile out among waves, lanes and registers, and give each multiply its instruction.

position --Tile-> digits      some digits --Flatten-> thread --Tile-> wave, lane
                              tile --DestructMacroTile-> the other digits
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from tileroller.expr import ONE, ZERO, const, equal
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, MacroTile, Space
from tileroller.graph.edges import Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.layout import Layout
from tileroller.numerics.mx import BLOCK
from tileroller.passes.layout.layouts import (
    VECTOR_BITS,
    as_inner,
    blocked,
    in_whole_chunks,
    operand_layout,
    over_waves,
    result_layout,
)
from tileroller.passes.layout.limits import check_turns
from tileroller.passes.queries import (
    contiguous_axis,
    frame_tiles,
    in_frame,
    is_inner,
    origin,
    product_loops,
    result_tile,
    staging_stores,
    vector_length,
    widest_result,
)
from tileroller.plan.plan import Plan


def distribute(graph: KernelGraph, plan: Plan) -> None:
    c = graph.coordinates
    wave, lane = c.dimension(Kind.WAVE, plan.wave_count, "wave"), c.dimension(Kind.LANE, plan.lanes, "lane")
    thread = c.dimension(Kind.LINEAR, plan.wave_count * plan.lanes, "thread")
    c.define(thread, Tile(), (wave, lane))
    graph.replace(
        graph.kernel,
        ops.Kernel(plan.wave_count, plan.lanes, plan.cluster, occupancy=plan.occupancy),
        wave=wave,
        lane=lane,
    )
    named: dict[str, Tag] = {}

    laid_out: set[Tag] = set()

    def lay_out(tile: Tag, layout: Layout, among: Tag = thread) -> None:
        """And all others in its frame."""
        others = frame_tiles(graph, tile)
        threads, registers = layout.attach(c, c.along(tile), among, named)
        idle = [tag for tag in threads if c.axis(tag) is None and c.count([tag]) > 1]
        for other in others:
            c.set_registers(other, [tag for tag in registers if c.axis(tag) in c.along(other)])
            _store_once(graph, other, idle)
        for axis, position in c.along(tile).items():
            for strand in (tag for tag in c.derived(position) if c.kind(tag) is Kind.STRAND):
                c.update(strand, size=const(c.count(digits := [tag for tag in threads if c.axis(tag) == axis])))
                c.define(strand, Tile(), digits)
        laid_out.update(others)

    products = plan.instruction is not None
    lay_out(
        result_tile(graph), result_layout(plan, widest_result(graph)) if products else _elementwise_layout(graph, plan)
    )
    for loop in product_loops(graph) if plan.chain else ():
        for tile, layout in _chain_layouts(graph, plan, loop):
            if tile not in laid_out:
                lay_out(tile, layout)
        _give_instructions(graph, plan, loop)
    for loop in () if plan.chain else product_loops(graph):
        multiplies = list(graph.control.descendants(loop, ops.Multiply))
        roles = ("lhs", "rhs") if plan.scales_sums else ("lhs_scale", "rhs_scale", "lhs", "rhs")
        operands = {tile: role for tag in multiplies for role in roles for tile in graph.mapper.all(tag, role)}
        for tile, role in operands.items():
            lay_out(tile, operand_layout(plan, role, str(c.axis(graph.mapper.one(loop, "counter")))))
        for tag in multiplies:
            graph.replace(tag, ops.Multiply(plan.matrix.name, asynchronous=plan.matrix.reads_lds))
        if plan.matrix.reads_lds:
            graph.control.insert_after(multiplies[-1], graph.add(ops.Wait("multiply")))
        if plan.matrix.lhs is not None:
            _one_read_at_a_time(graph, loop, c.registers(next(iter(operands)))[0])
    for store, path in staging_stores(graph, plan).items():
        if path == "registers":
            lay_out(graph.mapper.one(store, "source"), _staging_layout(graph, plan, store, plan.wave_count))
        elif path == "direct" and plan.producer_has_lanes:
            lay_out(graph.mapper.one(store, "source"), _staging_layout(graph, plan, store, 1), lane)
    for tile in c.find(MacroTile):  # of reductions beside a product, and of results that are packed
        if tile not in laid_out and c.get(tile, MacroTile).space is not Space.MEMORY and _is_matrix(graph, tile):
            lay_out(tile, _side_layout(graph, plan, tile))
    check_turns(graph, plan)


def _chain_layouts(graph: KernelGraph, plan: Plan, loop: Tag) -> Iterator[tuple[Tag, Layout]]:
    c = graph.coordinates
    column = str(c.axis(graph.mapper.one(loop, "counter")))
    for tag in list(graph.control.descendants(loop, ops.Multiply)):
        operands = {role: graph.mapper.one(tag, role) for role in ("lhs", "rhs")}
        if is_inner(graph, tag):
            own = plan.of_inner_product(depth := list(c.along(operands["lhs"]))[-1])
            yield graph.mapper.one(tag, "dest"), as_inner(result_layout(own, None), column)
            yield from ((tile, as_inner(operand_layout(own, role, depth), column)) for role, tile in operands.items())
        else:
            yield from ((tile, operand_layout(plan, role, column)) for role, tile in operands.items())


def _give_instructions(graph: KernelGraph, plan: Plan, loop: Tag) -> None:
    """Each multiply of a chain reads its operands from LDS a step at a time, or else is waited for."""
    assert plan.chain is not None
    c, control = graph.coordinates, graph.control
    multiplies = list(control.descendants(loop, ops.Multiply))
    for tag in multiplies:
        instruction = plan.chain.instruction if is_inner(graph, tag) else plan.matrix
        graph.replace(tag, ops.Multiply(instruction.name, instruction.reads_lds, not is_inner(graph, tag)))
    if plan.matrix.reads_lds:
        for _, run in groupby(multiplies, partial(is_inner, graph)):
            control.insert_after(list(run)[-1], graph.add(ops.Wait("multiply")))
        return
    for tag in multiplies:
        tiles, dest = [graph.mapper.one(tag, role) for role in ("lhs", "rhs")], graph.mapper.one(tag, "dest")
        streamed, own = sorted(tiles, key=lambda tile: "m" in c.along(tile))
        reads = graph.writers(streamed)
        # What a lane needs all along the depth is then too much to keep.
        goes_by_depth = plan.matrix.is_outer_product or (is_inner(graph, tag) and plan.chain.held_stages > 0)
        if goes_by_depth:
            parents = {tile: control.ancestors(graph.writers(tile)[0])[0] for tile in (streamed, own)}
            reads = [x for tile, parent in parents.items() for x in in_frame(graph, tile, graph.body(parent))]
        counter = c.registers(streamed)[0]
        if is_inner(graph, tag) and goes_by_depth:
            control.insert_before(tag, graph.add(ops.Assign(const(0, c.value(dest).dtype)), dest=dest))
            graph.replace(tag, ops.Multiply(plan.matrix.name))
        elif is_inner(graph, tag):  # each block is then begun and finished at once
            counter = c.registers(streamed)[1]
        reads = [x if control.enclosing(x, ops.Unroll) is None else graph.clone(x) for x in reads]
        control.insert_before(tag, *reads)
        control.wrap(graph.add(ops.Unroll(), counter=counter), *reads, tag)


def _one_read_at_a_time(graph: KernelGraph, loop: Tag, read: Tag) -> None:
    """From the first read of an operand on. Scales are few, and make better vectors if all are read at once."""
    c, loads = graph.coordinates, graph.control.descendants(loop, ops.LoadTile)
    reads = [tag for tag in loads if c.is_lds(graph.mapper.one(tag, "source"))]
    scales = [tag for tag in reads if c.get(c.storage(graph.mapper.one(tag, "source")), Buffer).has_scales]
    reads = [tag for tag in reads if tag not in scales]
    reads = reads or list(graph.control.descendants(loop, ops.Rearrange))
    graph.control.insert_before(reads[0], *scales)
    body = graph.body(loop)
    graph.control.wrap(graph.add(ops.Unroll(), counter=read), *body[body.index(reads[0]) :])


def _store_once(graph: KernelGraph, tile: Tag, idle: list[Tag]) -> None:
    """Of threads that hold the same elements, only the first stores them."""
    for tag in graph.readers(tile):
        for digit in idle:
            if isinstance(store := graph.control[tag], ops.StoreTile) and graph.mapper.one(tag, "source") == tile:
                graph.replace(tag, replace(store, guard=store.guard & equal(graph.coordinates.value(digit), 0)))


def _runs(graph: KernelGraph, views: list[Tag]) -> tuple[dict[str, int], dict[str, int]]:
    """The elements in a vector, along each axis that one of the views is contiguous in; and the fewest that will do."""
    c = graph.coordinates
    runs: dict[str, int] = {}
    least: dict[str, int] = {}
    for view in views:
        if axis := contiguous_axis(graph, view):
            bits = c.memory(view).dtype.bits
            runs[axis] = max(runs.get(axis, 1), BLOCK if bits < 8 else VECTOR_BITS // bits)
            least |= {axis: BLOCK} if bits < 8 else {}
    return runs, least


def _views(graph: KernelGraph, tile: Tag) -> tuple[list[Tag], list[Tag]]:
    """Those that its frame is stored to, and those that move along both of its axes which it is loaded from."""
    c, own = graph.coordinates, set(frame_tiles(graph, tile))

    def views(kind: type[ops.Operation], registers: str, memory: str) -> list[Tag]:
        found = graph.control.descendants(graph.kernel, kind)
        return [graph.mapper.one(tag, memory) for tag in found if graph.mapper.one(tag, registers) in own]

    def is_matrix(view: Tag) -> bool:
        dimensions = c.strides(view).items()
        return c.memory(view).dtype.bits < 8 or set(c.along(tile)) <= {
            c.axis(d) for d, stride in dimensions if stride is not ZERO or c.size(d) is not ONE
        }

    stores, loads = views(ops.StoreTile, "source", "dest"), views(ops.LoadTile, "dest", "source")
    if graph.control.find(ops.Reduce):  # there is far more to load than there are results
        return list(filter(is_matrix, stores)), list(filter(is_matrix, loads)) or loads
    return stores, list(filter(is_matrix, loads))


def _elementwise_layout(graph: KernelGraph, plan: Plan) -> Layout:
    """Where tensors disagree on the contiguous axis, each thread takes a square and transposes it in registers."""
    c, result = graph.coordinates, result_tile(graph)
    stores, loads = _views(graph, result)
    order = "nm" if contiguous_axis(graph, next(iter(stores + loads), None)) == "m" else "mn"
    extents = {axis: plan.extent(axis) // plan.waves_along(axis) for axis in order}
    runs, least = _runs(graph, stores + loads)
    for view in () if plan.is_batch_invariant else stores or loads:
        # Narrow accesses are slow unless neighbouring lanes fill whole sectors.
        if (axis := contiguous_axis(graph, view)) and axis not in least and _is_ragged(graph, view):
            runs[axis] = vector_length(graph, view)
    for start in c.derived(c.along(result)["n"]):
        block = Indexer(c).index(start).multiple or plan.extent("n")  # a tile's only block starts at 0
        if c.kind(start) is Kind.TILE_INDEX and block <= BLOCK:
            runs["n"] = least["n"] = max(block, least.get("n", 1))  # so that it stays in one lane
    return over_waves(plan, blocked(extents, runs, least, plan.lanes))


def _is_matrix(graph: KernelGraph, tile: Tag) -> bool:
    c = graph.coordinates
    return [c.kind(tag) for tag in c.shape(tile)] == [Kind.TILE_INDEX] * 2 and not any(map(c.definition, c.shape(tile)))


def _side_layout(graph: KernelGraph, plan: Plan, tile: Tag) -> Layout:
    views = [view for kind in _views(graph, tile) for view in kind]
    order = sorted(
        graph.coordinates.along(tile), key=lambda axis: axis == contiguous_axis(graph, next(iter(views), None))
    )
    return blocked({axis: plan.extent(axis) for axis in order}, *_runs(graph, views), plan.wave_count * plan.lanes)


def _is_ragged(graph: KernelGraph, view: Tag) -> bool:
    return vector_length(graph, view) * graph.coordinates.memory(view).dtype.bits < VECTOR_BITS


def _staging_layout(graph: KernelGraph, plan: Plan, store: Tag, waves: int) -> Layout:
    """Threads line up along the tensor's contiguous axis. If LDS has the other one, they transpose on the way."""
    c, tile = graph.coordinates, graph.mapper.one(store, "source")
    source = origin(graph, tile)
    order = sorted(c.along(tile), key=lambda axis: axis == contiguous_axis(graph, source))
    packed = [view for view in _views(graph, tile)[1] if c.memory(view).dtype.bits < 8]
    runs, least = _runs(graph, [x for x in (source, graph.mapper.one(store, "dest"), *packed) if x is not None])
    if (block := c.get(tile, MacroTile).block) > 1:
        depth = list(c.along(tile))[1]
        runs[depth], least[depth] = block * runs.get(depth, 1), block
    if plan.producer_has_lanes:  # copies are whole vectors
        least |= runs
    layout = blocked({axis: plan.extent(axis) for axis in order}, runs, least, waves * plan.lanes)
    transposes = contiguous_axis(graph, graph.mapper.one(store, "dest")) == order[0]
    is_narrow = layout.registers[-2].size * c.get(tile, MacroTile).dtype.bits < VECTOR_BITS
    return in_whole_chunks(layout) if transposes and is_narrow and not (plan.matrix.reads_lds or plan.chain) else layout
