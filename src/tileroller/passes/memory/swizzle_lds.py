"""Lay each LDS buffer out so that a column of 16-byte chunks is spread over all banks.

The buffer is cut into panels at most 128 bytes wide, stored one after another. Within a panel

    column --Tile-> panel, chunk, element       (row, chunk') --Xor-> (row, chunk)
    offset --Split-> panel, row, chunk', element

This is also the only family of layouts that Hopper's copy engine and matrix units understand.
"""

from math import gcd

from tileroller.expr import const
from tileroller.graph.coordinates import Buffer, CoordinateGraph, Kind
from tileroller.graph.edges import Flatten, Split, Xor
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.plan.plan import PANEL_BYTES, Plan

CHUNK_BITS = 128


def swizzle_lds(graph: KernelGraph, plan: Plan) -> None:
    c = graph.coordinates
    for buffer in c.find(Buffer):
        node = c.get(buffer, Buffer)
        for view in () if node.has_scales or c.edited(c.views(buffer)) else c.views(buffer):  # scales are too few
            row, column = c.strides(view)
            axis, width = str(c.axis(column)), c.count([column])
            if plan.loads["m" not in (c.axis(row), axis)] == "tdm":
                _pad_rows(c, view, row, column)
                continue
            if plan.matrix.reads_lds and axis in ("m", "n"):  # each instruction must start at a panel's edge
                width = plan.instruction_extent(axis)
            swizzle(c, view, row, column, panel_width(width, c.memory(view).dtype.bits), plan.target.bank_row_bytes)


def _pad_rows(c: CoordinateGraph, view: Tag, row: Tag, column: Tag) -> None:
    """For an engine that cannot swizzle: each row starts a chunk further along the banks."""
    bits = c.memory(view).dtype.bits
    pitch = c.count([column]) * bits + CHUNK_BITS
    c.define(view, Split((const(pitch), const(bits))), (row, column))
    c.update(c.storage(view), size=c.count([row]) * pitch // 8)


def panel_width(columns: int, bits: int) -> int:
    return gcd(columns, 8 * PANEL_BYTES // (8 if bits == 6 else bits))


def swizzle(c: CoordinateGraph, view: Tag, row: Tag, column: Tag, width: int, bank_row_bytes: int) -> None:
    """Define `view` as (row, column) in panels of `width` elements."""
    bits, rows = c.memory(view).dtype.bits, c.count([row])
    run = width if bits == 6 else min(CHUNK_BITS // bits, width)  # 6-bit elements straddle chunks, and stay in order
    panel, chunk, element = (
        c.dimension(Kind.LINEAR, size, name, c.axis(column))
        for size, name in ((c.count([column]) // width, "panel"), (width // run, "chunk"), (run, "in chunk"))
    )
    c.define((panel, chunk, element), Flatten(), column)
    stored_row, stored_chunk = c.add(c[row]), c.add(c[chunk])
    c.update(stored_row, kind=Kind.LINEAR)
    c.define((stored_row, stored_chunk), Xor(max(8 * bank_row_bytes // (width * bits), 1), width // run), (row, chunk))
    strides = (rows * width * bits, width * bits, run * bits, bits)
    c.define(view, Split(tuple(map(const, strides))), (panel, stored_row, stored_chunk, element))
    c.update(c.storage(view), alignment=8 * PANEL_BYTES)
