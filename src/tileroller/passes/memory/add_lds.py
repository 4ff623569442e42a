"""Pass each operand through LDS, so that it is fetched once and shared by all waves.

    load a; Multiply(a)     becomes     load a; store a to LDS; load a' from LDS; Multiply(a')

An instruction that reads LDS itself gets the view in place of the second load. Scales either go the same way,
or are loaded by the very lanes that need them.
"""

from dataclasses import replace

from tileroller.expr import substitute
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, MacroTile, Space
from tileroller.graph.edges import Formula, PassThrough
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import Connection, KernelGraph
from tileroller.passes.queries import contiguous_axis, frame_tiles, is_inner, origin, product_loops, staging_stores
from tileroller.plan.plan import Plan


def add_lds(graph: KernelGraph, plan: Plan) -> None:
    for loop in product_loops(graph):
        multiplies = list(graph.control.descendants(loop, ops.Multiply))
        staged: dict[Tag, dict[str, Connection]] = {}
        for tag in multiplies:
            for role in ("lhs", "rhs"):
                tile = graph.mapper.one(tag, role)
                if tile not in staged and plan.chain:
                    staged[tile] = _chain_operand(graph, plan, tag, role)
                elif tile not in staged:
                    staged[tile] = _operand(graph, plan, tag, role, multiplies[0])
                graph.connect(tag, **{role + suffix: new for suffix, new in staged[tile].items()})


def _chain_operand(graph: KernelGraph, plan: Plan, multiply: Tag, role: str) -> dict[str, Connection]:
    """Terms stay in registers. So may what is held for a whole tile, which the lanes then load as they multiply it."""
    assert plan.chain is not None
    along = graph.coordinates.along(tile := graph.mapper.one(multiply, role))
    if "m" in along and not (is_inner(graph, multiply) and plan.chain.held_stages):
        return {}
    if "m" not in along and is_inner(graph, multiply) and not plan.chain.stages_inner:
        return {}
    source = origin(graph, tile)
    if (
        source is not None
        and not is_inner(graph, multiply)
        and graph.coordinates.memory(source).name in plan.chain.shared
    ):
        return _already_staged(graph, plan, tile, graph.coordinates.memory(source).name)
    own = replace(plan, instruction=plan.chain.instruction) if is_inner(graph, multiply) else plan
    staged = _operand(graph, own, multiply, role, multiply)
    if "m" in along and plan.loads[0] == "registers":
        *_, store = graph.readers(tile)
        graph.control.insert_before(store, *[graph.add(ops.Barrier()) for _ in range(plan.persistent)])
        graph.control.insert_after(store, graph.add(ops.Barrier(publish=plan.matrix.reads_lds)))
    return staged


def _already_staged(graph: KernelGraph, plan: Plan, tile: Tag, tensor: str) -> dict[str, Connection]:
    """Another view of the buffer that an inner product reads."""
    c, twin = graph.coordinates, _twin(graph, tile, Space.MEMORY)
    sources = {store: origin(graph, graph.mapper.one(store, "source")) for store in staging_stores(graph, plan)}
    store = next(
        store
        for store, source in sources.items()
        if source is not None
        and c.memory(source).name == tensor
        and "m" not in c.along(graph.mapper.one(store, "source"))
    )
    graph.remove(graph.writers(tile)[0])
    (side, depth), bits = c.shape(twin), c.get(tile, MacroTile).dtype.bits
    return {"": twin, "_view": c.view(graph.writes(store)[0], (depth, side), (plan.extent("n") * bits, bits))}


def _operand(graph: KernelGraph, plan: Plan, multiply: Tag, role: str, first_multiply: Tag) -> dict[str, Connection]:
    """What takes the place of an operand, by the ending of its role."""
    c, tile = graph.coordinates, graph.mapper.one(multiply, role)
    if role == "lhs" and plan.matrix.decodes_late and c.get(tile, MacroTile).dtype.bits == 16:
        _stage_its_matrix(graph, plan, tile, first_multiply)
        return {}
    node, in_registers = c.get(tile, MacroTile), (plan.matrix.lhs if role == "lhs" else plan.matrix.rhs) is not None
    twin = _twin(graph, tile, Space.VALUE if in_registers else Space.MEMORY)
    side, depth = c.along(tile)
    outer, inner = (depth, side) if _side_is_inner(graph, plan, tile, side) else (side, depth)
    buffer = c.add(Buffer(f"{node.name} in LDS", node.dtype, c.count(c.shape(tile)) * node.dtype.bits // 8))
    columns = [c.along(tile)[inner], c.along(twin)[inner]]
    if plan.matrix.decodes_late and in_registers:
        columns[1] = _keep_stored_order(graph, tile, columns[1])
    strides = plan.extent(inner) * node.dtype.bits, node.dtype.bits
    write, read = (
        c.view(buffer, (c.along(t)[outer], column), strides) for t, column in zip((tile, twin), columns, strict=True)
    )
    graph.control.insert_after(graph.writers(tile)[0], graph.add(ops.StoreTile(), source=tile, dest=write))
    if not in_registers:
        return {"": twin, "_view": read}
    graph.control.insert_before(first_multiply, graph.add(ops.LoadTile(), source=read, dest=twin))
    scales = () if plan.scales_sums else graph.mapper.all(multiply, f"{role}_scale")
    return {"": twin} | ({"_scale": [_scale(graph, plan, x, twin, first_multiply) for x in scales]} if scales else {})


def _stage_its_matrix(graph: KernelGraph, plan: Plan, operand: Tag, first_multiply: Tag) -> None:
    """The lanes that multiply the operand compute it. So what passes through LDS is the matrix that it comes of."""
    c, own = graph.coordinates, frame_tiles(graph, operand)
    loads = [tag for tag in graph.control.find(ops.LoadTile) if graph.mapper.one(tag, "dest") in own]
    loads = [tag for tag in loads if not c.is_lds(graph.mapper.one(tag, "source"))]
    body = graph.body(graph.control.ancestors(first_multiply)[0])
    computing = (tag for tag in body if isinstance(graph.control[tag], ops.Assign | ops.Rearrange | ops.Reduce))
    work = [tag for tag in computing if graph.writes(tag)[0] in own]
    for load in (tag for tag in loads if c.shape(graph.mapper.one(tag, "dest")) == c.shape(operand)):
        tile, view = graph.mapper.one(load, "dest"), graph.mapper.one(load, "source")
        node, fetched = c.get(tile, MacroTile), _twin(graph, tile, Space.VALUE)
        c.redirect(view, dict(zip(c.shape(tile), c.shape(fetched), strict=True)))
        graph.connect(load, dest=fetched)
        buffer = c.add(Buffer(f"{node.name} in LDS", node.dtype, c.count(c.shape(tile)) * node.dtype.bits // 8))
        strides = plan.extent("k") * node.dtype.bits, node.dtype.bits
        write, read = (c.view(buffer, c.shape(each), strides) for each in (fetched, tile))
        graph.control.insert_after(load, graph.add(ops.StoreTile(), source=fetched, dest=write))
        graph.control.insert_before(first_multiply, graph.add(ops.LoadTile(), source=read, dest=tile))
    graph.control.insert_before(first_multiply, *work)


def _twin(graph: KernelGraph, tile: Tag, space: Space) -> Tag:
    c = graph.coordinates
    node = c.get(tile, MacroTile)
    return c.tile(MacroTile(f"{node.name} operand", node.dtype, space), [c.add(c[tag]) for tag in c.shape(tile)])


def _side_is_inner(graph: KernelGraph, plan: Plan, tile: Tag, side: str) -> bool:
    """LDS keeps the memory's order wherever the way out can transpose. Otherwise the way in does."""
    bits = graph.coordinates.get(tile, MacroTile).dtype.bits
    if plan.matrix.is_outer_product:
        return True
    return plan.reads_transposed(bits) and contiguous_axis(graph, origin(graph, tile)) == side


def _keep_stored_order(graph: KernelGraph, tile: Tag, column: Tag) -> Tag:
    """Copy a shuffled tensor as it lies, and undo the shuffle when reading. Returns the column to read."""
    c = graph.coordinates
    view = graph.mapper.one(graph.writers(tile)[0], "source")
    stored = next(tag for tag in c.strides(view) if c.axis(tag) == c.axis(column))
    shuffle = c.definition(stored)
    if shuffle is None or not isinstance(shuffle.kind, Formula):
        return column
    (logical,) = shuffle.outputs
    c.define(stored, PassThrough(), logical)
    shuffled = c.dimension(Kind.LINEAR, c.size(column), "as stored", c.axis(column))
    c.define_as(shuffled, substitute(shuffle.kind.value, {c.value(logical): c.value(column)}))
    return shuffled


def _scale(graph: KernelGraph, plan: Plan, scale: Tag, operand: Tag, first_multiply: Tag) -> Tag:
    """A scale tile has an entry for every element. Neighbours share an address, and so a register."""
    c, (load,) = graph.coordinates, graph.writers(scale)
    source, node = graph.mapper.one(load, "source"), c.get(scale, MacroTile)
    # A scaled instruction lays its scales out in a way of its own.
    positions = [c.add(c[tag]) for tag in c.shape(scale)] if plan.matrix.scaled_name else c.shape(operand)
    c.redirect(source, dict(zip(c.shape(scale), positions, strict=True)))
    c.reshape(scale, positions)
    if plan.scales != "lds" or not c.strides(source):
        return scale
    c.update(scale, block=(length := plan.matrix.scale_block))
    twin, blocks = _twin(graph, scale, Space.VALUE), c.count(positions[1:]) // length
    buffer = c.add(Buffer(f"{node.name} in LDS", node.dtype, c.count(positions[:1]) * blocks, has_scales=True))
    views = []
    for side, depth in (positions, c.shape(twin)):
        c.define_as(block := c.dimension(Kind.LINEAR, blocks, "block", c.axis(depth)), c.value(depth) // length)
        views.append(c.view(buffer, (side, block), (8 * blocks, 8)))
    graph.control.insert_after(load, graph.add(ops.StoreTile(), source=scale, dest=views[0]))
    graph.control.insert_before(first_multiply, graph.add(ops.LoadTile(), source=views[1], dest=twin))
    return twin
