"""Start each turn's outer products one turn late, so that the matrix unit has work while the lanes compute terms.

    for k: { inner k; Wait; terms k; outer k; Wait }
    becomes
    inner 0; Wait; terms 0
    for k > 0: { inner k; outer k - 1; Wait for the inner; terms k; Wait; hand the terms over }
    outer of the last; Wait

ptxas serialises the multiplies if one of them is under a branch of its own, so the first and last turns are peeled.
"""

from dataclasses import replace
from functools import partial

from tileroller.expr import Expr, minimum, substitute
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile, Space, referenced
from tileroller.graph.dominance import uses
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.rewrite import map_expressions
from tileroller.passes.pipelining.prefetch import carry_load
from tileroller.passes.queries import in_frame, is_inner, product_loops, vector_length
from tileroller.plan.plan import Plan


def overlap_products(graph: KernelGraph, plan: Plan) -> None:
    if plan.chain and plan.uses_engine:
        for loop in product_loops(graph):
            (_overlap if plan.chain.overlaps else _keep_in_order)(graph, loop)


def _keep_in_order(graph: KernelGraph, loop: Tag) -> None:
    """Only the loads that need nothing of this turn move, to where the inner products hide them."""
    body = graph.body(loop)
    inner_wait = next(tag for tag in body if isinstance(graph.control[tag], ops.Wait))
    graph.control.insert_before(inner_wait, *_tables(graph, body[body.index(inner_wait) :]))


def _overlap(graph: KernelGraph, loop: Tag) -> None:
    c, control, body = graph.coordinates, graph.control, graph.body(loop)
    bounds, counter = control.get(loop, ops.ForLoop), graph.mapper.one(loop, "counter")
    outer = [tag for tag in body if isinstance(control[tag], ops.Multiply) and not is_inner(graph, tag)]
    sums = [graph.mapper.one(tag, "dest") for tag in outer]
    rescales = [tag for tag in body if isinstance(control[tag], ops.Assign) and graph.writes(tag)[0] in sums]
    inner_wait, outer_wait = (tag for tag in body if isinstance(control[tag], ops.Wait))
    fetches = _fetches(graph, body, outer)
    handovers = [tag for user in (*rescales, *outer) for tag in _carry_inputs(graph, user)]

    def at(turn: Expr, operations: list[Tag]) -> Tag:
        return graph.add(ops.SetCoordinate((turn,)), *operations, bound=counter)

    first_tables = []
    if tables := _tables(graph, body[body.index(inner_wait) :]):  # each is loaded again as soon as it has been used
        for load in tables:
            control.insert_before(load, carry_load(graph, load))
        first_tables = [at(bounds.start, list(map(graph.clone, tables)))]
        following = minimum(c.value(counter) + 1, bounds.stop - 1)
        control.insert_before(outer_wait, at(following, tables))
        body = graph.body(loop)

    late = [*rescales, *fetches, *outer]
    opening = at(bounds.start, [graph.clone(tag) for tag in (*body, *handovers) if tag not in (*late, outer_wait)])
    closing = at(bounds.stop - 1, [graph.clone(tag) for tag in (*late, outer_wait)])
    clears = any(isinstance(control[tag], ops.Conditional) for tag in fetches)
    first_inner = next(tag for tag in body if isinstance(control[tag], ops.Multiply))
    if clears:  # that takes all waves, so it must not come while one has the way
        control.insert_before(first_inner, at(c.value(counter) - 1, fetches))
        late = [*rescales, *outer]
    control.insert_before(inner_wait, at(c.value(counter) - 1, late))
    graph.replace(inner_wait, ops.Wait("multiply", pending=len(outer)))
    control.append(loop, outer_wait, *handovers)
    graph.replace(loop, replace(bounds, start=bounds.start + 1))
    control.insert_before(loop, *first_tables, opening)
    control.insert_after(loop, closing)
    control.wrap(graph.add(ops.Conditional(bounds.start < bounds.stop)), *first_tables, opening, loop, closing)

    readers = {storage for tag in body if isinstance(control[tag], ops.Multiply) for storage in graph.reads(tag)}
    held = [tag for tag in control.find(ops.CopyTile) if graph.writes(tag)[0] in readers]
    control.insert_before(opening, *(tag for tag in held if "m" in c.along(graph.mapper.one(tag, "tile"))))
    if clears:  # they are late, so they must be tested later
        for first_plain in graph.mapper.all(loop, "first_plain"):
            (writer,) = graph.writers(first_plain)
            graph.replace(writer, ops.Assign(control.get(writer, ops.Assign).value + 1))
            c.update(first_plain, size=c.size(first_plain) + 1)


def _fetches(graph: KernelGraph, body: list[Tag], multiplies: list[Tag]) -> list[Tag]:
    """All that fills their buffers."""
    control = graph.control
    buffers = {storage for tag in multiplies for storage in graph.reads(tag)}
    fills = [x for tag in body for x in (tag, *control.descendants(tag)) if not buffers.isdisjoint(graph.writes(x))]
    tiles = [graph.mapper.one(tag, "tile") for tag in fills if isinstance(control[tag], ops.CopyTile)]
    tiles += [graph.mapper.one(tag, "source") for tag in fills if isinstance(control[tag], ops.StoreTile)]
    wanted = {tag for tile in tiles for tag in in_frame(graph, tile, body)}
    return [tag for tag in body if tag in wanted]


def _carry_inputs(graph: KernelGraph, user: Tag) -> list[Tag]:
    """Let an operation read what the last turn computed. Returns what hands that over."""
    c, operation, handovers = graph.coordinates, graph.control[user], []
    inputs = referenced(operation.value) if isinstance(operation, ops.Assign) else graph.mapper.all(user, "lhs")
    for tile in (tile for tile in inputs if c.get(tile, MacroTile).space is Space.VALUE):
        carried = c.tile(replace(c.get(tile, MacroTile), space=Space.CARRIED), c.shape(tile))
        c.set_registers(carried, c.registers(tile))
        handovers.append(graph.add(ops.Assign(c.value(tile)), dest=carried))
        if isinstance(operation, ops.Assign):
            graph.replace(
                user, map_expressions(operation, partial(substitute, values={c.value(tile): c.value(carried)}))
            )
        else:
            graph.connect(user, lhs=carried)
    return handovers


def _tables(graph: KernelGraph, operations: list[Tag]) -> list[Tag]:
    """Loads that need nothing of this turn, and so can be made a turn ahead."""
    loads = [tag for tag in operations if isinstance(graph.control[tag], ops.LoadTile)]
    computed, indexer = {tile for tag in operations for tile in graph.writes(tag)}, Indexer(graph.coordinates)
    return [tag for tag in loads if _is_dense(graph, tag) and computed.isdisjoint(uses(graph, indexer, tag))]


def _is_dense(graph: KernelGraph, load: Tag) -> bool:
    """Others would take a register for each element, and mostly come from small tables that stay in the cache."""
    c, view = graph.coordinates, graph.mapper.one(load, "source")
    return all(c.kind(tag) is not Kind.INDEX for tag in c.strides(view)) and vector_length(graph, view) > 1
