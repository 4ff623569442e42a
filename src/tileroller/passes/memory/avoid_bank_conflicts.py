"""Fit each buffer's swizzle to the lanes that read it, and to those that transpose on the way in.

Which chunks meet in the banks depends on the layout, so the candidates are tried on the real addresses.
"""

from functools import partial
from itertools import product

from tileroller.expr import const
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import CoordinateGraph, Kind
from tileroller.graph.edges import CoordinateEdge, Flatten, Split, Xor
from tileroller.graph.hypergraph import Edge, Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.memory.bank_conflicts import (
    LINE_BITS,
    NARROW_BITS,
    in_first_chunk,
    is_transposing,
    read_conflicts,
    write_conflicts,
)
from tileroller.passes.memory.swizzle_lds import CHUNK_BITS
from tileroller.passes.queries import contiguous_axis
from tileroller.plan.plan import Plan

_SLOTS, _NARROW_SLOTS = LINE_BITS // CHUNK_BITS, LINE_BITS // NARROW_BITS
# The mildest first: the fewer the lines that differ, the fewer the addresses that a reader must keep.
_SHUFFLES = [
    Xor(period, 2**bits, turn) for bits in (1, 2, 3) for period in (32, 16, 8, 4, 2, 1) for turn in range(bits)
]


def avoid_bank_conflicts(graph: KernelGraph, plan: Plan) -> None:
    if plan.instruction is None or plan.matrix.reads_lds:  # then the hardware knows only one swizzle
        return
    c = graph.coordinates
    transposed: dict[Tag, tuple[Tag, Tag]] = {}  # on the way in: a read of each such buffer
    narrowed: set[Tag] = set()  # buffers whose swizzle is no longer one of chunks, though more may read them
    for load in graph.control.find(ops.LoadTile):
        view, tile = graph.mapper.one(load, "source"), graph.mapper.one(load, "dest")
        if c.storage(view) in narrowed:
            continue
        if not c.is_lds(view) or c.edited(c.views(c.storage(view))) or not (swizzles := _swizzles(graph, view)):
            continue
        if is_transposing(graph, view, tile) and not plan.reads_transposed(c.memory(view).dtype.bits):
            continue
        apart, half = _rows_between_writers(graph, view), range(0, NARROW_BITS, c.memory(view).dtype.bits)
        if apart > 1 and in_first_chunk(graph, view, tile) == list(half):
            for each in c.views(c.storage(view)):
                _narrow_panels(graph, each, apart)
            narrowed.add(c.storage(view))
            continue
        usual, conflicts = swizzles[0].kind, partial(_conflicts, graph, plan, view, tile)
        assert isinstance(usual, Xor)
        if conflicts(usual):
            periods = dict.fromkeys((usual.period, 2 * usual.period, 4 * usual.period, 1))
            turns = range(usual.count.bit_length() - 1)
            others = (Xor(period, usual.count, turn) for period, turn in product(periods, turns))
            conflicts(min([usual, *others], key=conflicts))
        if apart > 1:
            transposed[c.storage(view)] = view, tile
    if _has_registers_to_spare(plan):
        for view, tile in transposed.values():
            _spread_writers(graph, plan, view, tile)


def _swizzles(graph: KernelGraph, view: Tag) -> list[Edge[CoordinateEdge]]:
    """Of all the views of its buffer."""
    c = graph.coordinates
    return _xors(c, c.views(c.storage(view)))


def _xors(c: CoordinateGraph, views: list[Tag]) -> list[Edge[CoordinateEdge]]:
    edges = dict.fromkeys(map(c.definition, c.reachable(views)))
    return [edge for edge in edges if edge and isinstance(edge.kind, Xor)]


def _conflicts(graph: KernelGraph, plan: Plan, view: Tag, tile: Tag, swizzle: Xor) -> int:
    """Gives the buffer this swizzle, and counts the conflicts of its reads."""
    for edge in _swizzles(graph, view):
        graph.coordinates.define(edge.inputs, swizzle, edge.outputs)
    return read_conflicts(graph, plan, view, tile)


def _stores(graph: KernelGraph, view: Tag) -> list[Tag]:
    c = graph.coordinates
    return [x for x in graph.control.find(ops.StoreTile) if c.storage(graph.mapper.one(x, "dest")) == c.storage(view)]


def _rows_between_writers(graph: KernelGraph, view: Tag) -> int:
    """Lanes that transpose on the way in each have that many rows. It is 1 if they do not, or the rows are too few."""
    c, stores = graph.coordinates, _stores(graph, view)
    if len(stores) != 1 or c.count(_swizzles(graph, view)[0].outputs[:1]) % _NARROW_SLOTS:
        return 1
    last = c.registers(graph.mapper.one(stores[0], "source"))[-1]
    return 1 if c.axis(last) == contiguous_axis(graph, view) else min(c.count([last]), _NARROW_SLOTS)


def _narrow_panels(graph: KernelGraph, view: Tag, apart: int) -> None:
    """Panels one read wide. Readers have neighbouring rows, and writers rows that are `apart`.

    A line of rows spans the banks once. Shuffling each by its number spreads the writers, and readers stay spread.
    """
    c = graph.coordinates
    row, chunk = _xors(c, [view])[0].outputs
    pieces, bits = c.definition(chunk), c.memory(view).dtype.bits
    assert pieces is not None
    (column,), run, lines = pieces.outputs, NARROW_BITS // bits, c.count([row]) // _NARROW_SLOTS
    panels = c.count([column]) // run
    panel, element, line, slot, number, stored_number, stored_slot = (
        c.dimension(Kind.LINEAR, size, name, c.axis(along))
        for size, name, along in (
            (panels, "panel", column),
            (run, "in panel", column),
            (lines, "line of panel", row),
            (_NARROW_SLOTS, "slot", row),
            (panels * lines, "line", row),
            (panels * lines, "line", row),
            (_NARROW_SLOTS, "slot", row),
        )
    )
    c.define((panel, element), Flatten(), column)
    c.define((line, slot), Flatten(), row)
    c.define_as(number, c.value(panel) * lines + c.value(line))
    c.define((stored_number, stored_slot), Xor(1, apart), (number, slot))
    strides = (_NARROW_SLOTS * NARROW_BITS, NARROW_BITS, bits)
    c.define(view, Split(tuple(map(const, strides))), (stored_number, stored_slot, element))


def _has_registers_to_spare(plan: Plan) -> bool:
    """A second swizzle takes about ten for addresses. Without them, the loop would have to work those out."""
    if plan.chain or plan.matrix.is_outer_product:
        return False
    threads = plan.wave_count * plan.lanes
    available = min(plan.target.most_registers(threads), plan.target.lane_registers)
    sums = plan.extent("m") * plan.extent("n") * plan.matrix.accumulator.bits // 32 // threads
    return available - sums > min(available // 2, 128)


def _spread_writers(graph: KernelGraph, plan: Plan, view: Tag, tile: Tag) -> None:
    """Writers have rows that are far apart, and the swizzle repeats among them. A second one, of lines, does not."""
    c, (store,) = graph.coordinates, _stores(graph, view)
    written = graph.mapper.one(store, "dest"), graph.mapper.one(store, "source")
    splits = [edge for edge in map(c.definition, c.views(c.storage(view))) if edge]
    if c.count(splits[0].outputs[-1:]) * c.memory(view).dtype.bits != CHUNK_BITS:
        return
    if not (before := write_conflicts(graph, plan, *written)):
        return
    before += read_conflicts(graph, plan, view, tile)
    lines = [_in_lines(c, split) for split in splits]

    def conflicts(shuffle: Xor) -> int:
        for stored, plain in lines:
            c.define(stored, shuffle, plain)
        return write_conflicts(graph, plan, *written) + read_conflicts(graph, plan, view, tile)

    counts = {}
    for shuffle in _SHUFFLES:
        counts[shuffle] = conflicts(shuffle)
        if not counts[shuffle]:
            return
    if conflicts(min(counts, key=counts.__getitem__)) >= before:
        for split in splits:
            assert isinstance(split.kind, Split)
            c.define(split.inputs, split.kind, split.outputs)


def _in_lines(c: CoordinateGraph, split: Edge[CoordinateEdge]) -> tuple[tuple[Tag, Tag], tuple[Tag, Tag]]:
    """Addresses a swizzled view by lines. Returns its (line, slot) as stored, yet to be defined, and in plain order."""
    (view,), (panel, row, chunk, element) = split.inputs, split.outputs
    rows_in_line = _SLOTS // c.count([chunk])
    lines = c.count([row]) // rows_in_line
    line, slot, stored_line, stored_slot = (
        c.dimension(Kind.LINEAR, size, name, c.axis(row)) for size, name in ((lines, "line"), (_SLOTS, "slot")) * 2
    )
    c.define_as(line, c.value(row) // rows_in_line)
    c.define_as(slot, c.value(row) % rows_in_line * c.count([chunk]) + c.value(chunk))
    strides = lines * LINE_BITS, LINE_BITS, CHUNK_BITS, c.memory(view).dtype.bits
    c.define(view, Split(tuple(map(const, strides))), (panel, stored_line, stored_slot, element))
    return (stored_line, stored_slot), (line, slot)
