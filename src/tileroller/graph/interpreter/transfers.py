"""The steps that move tiles: loads, stores and copies. Each tells its workgroup what it does to LDS."""

from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import GraphError
from tileroller.expr import FALSE, Expr
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer
from tileroller.graph.hypergraph import Tag
from tileroller.graph.interpreter.footprints import SEVERAL, Footprint
from tileroller.graph.interpreter.memory import Mask, Offsets
from tileroller.graph.interpreter.phase_barriers import PhaseBarrier, Visit
from tileroller.graph.interpreter.races import UNFINISHED, Access
from tileroller.graph.interpreter.state import Branch, Workgroup
from tileroller.graph.interpreter.steps import Placed, Step
from tileroller.graph.interpreter.sweeps import Bindings, Sweep
from tileroller.graph.interpreter.synchronisation import barrier_finder, enqueue
from tileroller.graph.text import show_buffer
from tileroller.numerics.rounding import rounded_to_tf32


class Agent(Enum):
    """What makes an access. Unless that is the lanes, it goes on until it is waited for."""

    LANES = auto()
    QUEUED_LANES = auto()
    COPY_ENGINE = auto()  # for the first lane of each wave
    MATRIX_UNIT = auto()  # for all lanes of each wave


class Port:
    """One operation's way into one view, at the places of its sweep."""

    def __init__(self, placed: Placed, view: Tag, sweep: Sweep, agent: Agent) -> None:
        c = placed.graph.coordinates
        self._placed, self._sweep, self._agent = placed, sweep, agent
        self._storage, memory = c.storage(view), c.memory(view)
        self.dtype = memory.dtype
        self._is_tracked = isinstance(memory, Buffer) and placed.machine.checks_races
        self._first_bit = 8 * (memory.offset or 0) if isinstance(memory, Buffer) else 0

    def read(self, branch: Branch, bound: Bindings, bits: Offsets, mask: Mask) -> tuple[NDArray[Any], list[Access]]:
        values = branch.workgroup.memory(self._storage).gather(bits, mask, self.dtype)
        return values, self._record(branch, bound, bits, mask, branch.workgroup, is_write=False)

    def write(
        self, branch: Branch, bound: Bindings, bits: Offsets, mask: Mask, values: NDArray[Any], into: Workgroup
    ) -> list[Access]:
        memory = into.memory(self._storage)
        memory.scatter(bits, mask, self.dtype, values)
        accesses = self._record(branch, bound, bits, mask, into, is_write=True)
        has_repeats = any(access.footprint.has_repeats for access in accesses)
        if has_repeats and memory.gather(bits, mask, self.dtype)[mask].tobytes() != values[mask].tobytes():
            buffer = show_buffer(self._placed.graph, self._storage)
            raise GraphError(f"race on {buffer}: it writes different values to one address")
        return accesses

    def _record(
        self, branch: Branch, bound: Bindings, bits: Offsets, mask: Mask, owner: Workgroup, *, is_write: bool
    ) -> list[Access]:
        if not self._is_tracked or not mask.any():
            return []
        tables, sweep = branch.cluster.tables, self._sweep
        who = self._agent, branch.waves, branch.threads, sweep.leaves, sweep.shape(bound)
        key = self._storage, who, bits.tobytes(), mask.tobytes()
        if (footprint := tables.get(key)) is None:
            footprint = tables[key] = self._footprint(branch, bound, bits, mask)
        over_at = np.full(
            len(footprint.warps), branch.cluster.clocks.tick() if self._agent is Agent.LANES else UNFINISHED
        )
        by_unit = self._agent in (Agent.COPY_ENGINE, Agent.MATRIX_UNIT)
        owner.record(
            access := Access(self._placed.tag, self._storage, footprint, is_write, by_unit, footprint.warps, over_at)
        )
        return [access]

    def _footprint(self, branch: Branch, bound: Bindings, bits: Offsets, mask: Mask) -> Footprint:
        """Where an address does not depend on the wave or the lane, all of them use it."""
        wave, lane = (self._sweep.leaf_values(self._placed.of_kernel(role), bound) for role in ("wave", "lane"))
        firsts = np.array([warps.start for warps in branch.waves])
        first_warp = firsts[:, None, None] if wave is None else firsts[wave[mask]]
        warp: int | NDArray[np.int64]
        if self._agent is Agent.COPY_ENGINE or branch.threads == 1:
            warp, lanes = 0, np.array(0)
        elif lane is None:
            warp, lanes = np.arange(len(branch.waves[0]))[:, None], np.array(SEVERAL)
        else:
            warp, lanes = np.divmod(lane[mask], self._placed.machine.wave_size)
        bits, warps, lanes = (
            x.ravel() for x in np.broadcast_arrays(self._first_bit + bits[mask], first_warp + warp, lanes)
        )
        return Footprint(bits, self.dtype.bits, warps, lanes)


class Load:
    """From a view into a tile's array."""

    def __init__(self, placed: Placed, view: Tag, tile: Tag, guard: Expr, agent: Agent = Agent.LANES) -> None:
        indexer, self._tile = placed.site.indexer, tile
        valid = guard & indexer.in_bounds(view, placed.all("inside"))
        self._sweep = placed.sweep([valid, indexer.index(view), placed.site.offset(tile)])
        self._port = Port(placed, view, self._sweep, agent)

    def __call__(self, branch: Branch, bound: Bindings) -> list[Access]:
        mask, bits, offsets = branch.evaluate(self._sweep, bound)
        branch.registers.array(self._tile)[offsets], accesses = self._port.read(branch, bound, bits, mask)
        return accesses


def store(placed: Placed, guard: Expr) -> Step:
    view, indexer = placed.one("dest"), placed.site.indexer
    element = placed.graph.coordinates.value(placed.one("source"))
    sweep = placed.sweep([guard & indexer.in_bounds(view), indexer.index(view), element])
    port = Port(placed, view, sweep, Agent.LANES)

    def step(branch: Branch, bound: Bindings) -> None:
        mask, bits, values = branch.evaluate(sweep, bound)
        port.write(branch, bound, bits, mask, values, branch.workgroup)

    return step


class Copy:
    """The data moves at once. Whoever could tell the difference has a race with it."""

    def __init__(self, placed: Placed, operation: ops.CopyTile) -> None:
        c, indexer = placed.graph.coordinates, placed.site.indexer
        source, dest = placed.one("source"), placed.one("dest")
        is_unfilled = FALSE
        for tag in c.strides(source) if operation.unfilled else ():
            if c.axis(tag) == operation.unfilled:
                is_unfilled |= indexer.index(tag) >= c.size(tag)
        readable = operation.guard & indexer.in_bounds(source, placed.all("inside"))
        self._sweep = placed.sweep(
            [readable, indexer.in_bounds(dest), is_unfilled, *map(indexer.index, (source, dest))]
        )
        agent = Agent.QUEUED_LANES if operation.by_lanes else Agent.COPY_ENGINE
        self._source, self._dest = (Port(placed, view, self._sweep, agent) for view in (source, dest))
        self._placed, self._receivers, self._to_tf32 = placed, operation.receivers, operation.to_tf32
        self._queue: ops.Queue = "store" if c.is_lds(source) else "load"
        self._barrier = barrier_finder(placed) if placed.all("barrier") else None
        self._arrives = operation.by_lanes
        self._is_published = all(
            placed.graph.control.get(tag, ops.Await).publish
            for tag in placed.graph.control.find(ops.Await)
            if c.storage(placed.graph.mapper.one(tag, "barrier")) in map(c.storage, placed.all("barrier"))
        )

    def __call__(self, branch: Branch, bound: Bindings) -> None:
        workgroups = branch.cluster.workgroups
        ranks = self._receivers.around(workgroups.index(branch.workgroup))
        if self._barrier:
            values, bits, mask, _ = self._read(branch, bound)
            for each in (workgroups[rank] for rank in ranks):
                barrier = self._barrier(branch, bound, each)
                self._pay(branch, barrier, self._dest.write(branch, bound, bits, mask, values, each), mask)
            return
        # Until a cluster has its barriers, each workgroup fetches the others' shares too.
        group = []
        for share in [bound | {self._placed.of_kernel("rank"): rank} for rank in ranks] if len(ranks) > 1 else [bound]:
            values, bits, mask, reads = self._read(branch, share)
            group += reads + self._dest.write(branch, share, bits, mask, values, branch.workgroup)
        enqueue(branch, self._queue, group)

    def _read(self, branch: Branch, bound: Bindings) -> tuple[NDArray[Any], Offsets, Mask, list[Access]]:
        """The values, where they go and whether, and the read of LDS if it is one."""
        readable, writable, is_unfilled, read_at, write_at = branch.evaluate(self._sweep, bound)
        values, reads = self._source.read(branch, bound, read_at, readable)
        values.view(f"u{values.itemsize}")[is_unfilled] = 2**self._source.dtype.bits - 1  # NaN shows if these matter
        return rounded_to_tf32(values) if self._to_tf32 else values, write_at, writable, reads

    def _pay(self, branch: Branch, barrier: PhaseBarrier, writes: list[Access], mask: Mask) -> None:
        for access in writes:  # it is over for whoever knows that this phase has ended
            access.columns = np.full_like(access.columns, barrier.column)
            access.over_at = np.full_like(access.over_at, barrier.phase + 1)
        if self._arrives:
            for access in writes:
                access.by_unit = self._is_published
                access.over_at = access.over_at if self._is_published else np.full_like(access.over_at, UNFINISHED)
            visit = Visit(self._placed.tag, branch.warps, branch.cluster.clocks.tick())
            barrier.arrive(visit, branch.threads, 0, is_remote=False)
            return
        repeats = 1 if self._placed.of_kernel("wave") in self._sweep.leaves else len(branch.waves)
        starters = np.array([warps.start for warps in branch.waves])
        visit = Visit(self._placed.tag, starters, branch.cluster.clocks.tick())
        barrier.pay(visit, repeats * int(np.count_nonzero(mask)) * self._dest.dtype.bits // 8)
