"""When one workgroup may load what another has stored.

Every wave numbers its stores. A clock says, for some waves, up to which number their stores are covered.
A release puts a clock on a flag; an acquire takes it from the flag; a load must hold a clock that covers the store.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from tileroller.emulator.hardware.registers import Array
from tileroller.emulator.hardware.targets import Family, Target
from tileroller.emulator.memory.buffers import Buffer, describe, locate
from tileroller.emulator.memory.windows import gather, scatter
from tileroller.emulator.objection import Objection

Clock = dict["Port", int]  # never changed once made
Finish = Callable[[], None]


class Path(Enum):
    """The caches that a load goes through."""

    VECTOR = auto()
    COHERENT = auto()  # marked for the whole device, or an atomic
    SCALAR = auto()  # which no invalidation here refreshes


class _Protocol(NamedTuple):
    """How a family hands data over, in the words of its assembly."""

    coherent_load: str
    invalidate: str
    coherent_store: str | None = None  # None where every store is
    write_back: str | None = None  # None where a store that was waited for has reached the shared cache


_PROTOCOLS = {
    **dict.fromkeys((Family.CDNA1, Family.CDNA2), _Protocol("glc", "buffer_wbinvl1_vol")),
    Family.CDNA3: _Protocol("sc1", "buffer_inv sc1", "sc1", "buffer_wbl2 sc1"),
    **dict.fromkeys((Family.RDNA1, Family.RDNA2), _Protocol("glc dlc", "buffer_gl1_inv and then buffer_gl0_inv")),
    Family.RDNA3: _Protocol("glc", "buffer_gl1_inv and then buffer_gl0_inv"),
    Family.RDNA4: _Protocol("scope:SCOPE_DEV", "global_inv scope:SCOPE_DEV", "scope:SCOPE_DEV"),
    Family.CDNA5: _Protocol(
        "scope:SCOPE_DEV", "global_inv scope:SCOPE_DEV", "scope:SCOPE_DEV", "global_wb scope:SCOPE_DEV"
    ),
}


def _merge(clocks: Iterable[Clock]) -> Clock:
    distinct = list({id(clock): clock for clock in clocks if clock}.values())
    if len(distinct) == 1:
        return distinct[0]
    merged: Clock = {}
    for clock in distinct:
        for port, count in clock.items():
            merged[port] = max(count, merged.get(port, 0))
    return merged


@dataclass(frozen=True, eq=False)
class Store:
    port: Port
    number: int
    line: int
    carries: Clock | None  # what a flag releases; None for a plain store


@dataclass
class _Stored:
    """The stores to one buffer. Most kernels never load what they store, so the index is made on demand."""

    low: int
    high: int
    unindexed: dict[tuple[bytes, int], Store] = field(default_factory=dict)  # by addresses and size, oldest first


class GlobalMemory:
    """The buffers of one launch, and who last stored to each place in them."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self.buffers = buffers
        self.changes = 0
        self._stored: dict[Buffer, _Stored] = {}
        self._unit = 4  # bytes for each key of the index: the narrowest store so far
        self._last_store: dict[int, Store] = {}

    def write(self, addresses: Array, data: Array, store: Store) -> None:
        size = data.shape[1]
        for buffer, share, low, high in locate(self.buffers, addresses, size, writing=True):
            view, offsets = buffer.windows(size), addresses[share] - buffer.start
            self.changes += view[offsets].tobytes() != data[share].tobytes()
            scatter(view, offsets, data[share])
            for other, stored in self._stored.items():
                if other is not buffer and stored.low < high and low < stored.high:  # keeps aliased stores in order
                    self._index(stored)
            stored = self._stored.setdefault(buffer, _Stored(low, high))
            stored.low, stored.high = min(stored.low, low), max(stored.high, high)
            places = addresses[share].astype(np.int64, copy=False).tobytes(), size
            stored.unindexed.pop(places, None)  # so that a loop which repeats a store takes no more room
            stored.unindexed[places] = store

    def read(self, addresses: Array, size: int) -> tuple[Array, dict[Store, int]]:
        """Bytes at [access, byte], and the stores that they come from, each with one of its addresses."""
        data = np.empty((len(addresses), size), np.uint8)
        stores: dict[Store, int] = {}
        for buffer, share, low, high in locate(self.buffers, addresses, size, writing=False):
            data[share] = gather(buffer.windows(size), addresses[share] - buffer.start)
            if near := [stored for stored in self._stored.values() if stored.low < high and low < stored.high]:
                for stored in near:
                    self._index(stored)
                last = self._last_store
                stores |= {last[key]: key for key in last.keys() & self._keys(addresses[share], size)}
        return data, stores

    def read_constant(self, address: int, count: int) -> tuple[int, ...] | None:
        """A short cut for aligned dwords that lie in one buffer, away from all stores, as the arguments do."""
        end = address + 4 * count
        if address % 4:
            return None
        for stored in self._stored.values():
            if stored.low < end and address < stored.high:
                return None
        for buffer in reversed(self.buffers):  # the arguments come last
            if buffer.start <= address and end <= buffer.end:
                return struct.unpack_from(f"<{count}I", buffer.data.data, address - buffer.start)
        return None

    def close(self) -> None:
        """Ports refer to each other and to this memory, which would keep the caller's arrays until a collection."""
        self.buffers = ()
        self._stored.clear()

    def _keys(self, addresses: Array, size: int) -> list[int]:
        keys: list[int] = ((addresses & -self._unit)[:, None] + np.arange(0, size, self._unit)).ravel().tolist()
        return keys

    def _index(self, stored: _Stored) -> None:
        for (addresses, size), store in stored.unindexed.items():
            if size < self._unit:
                parts = range(0, self._unit, size)
                self._last_store = {key + part: old for key, old in self._last_store.items() for part in parts}
                self._unit = size
            self._last_store.update(dict.fromkeys(self._keys(np.frombuffer(addresses, np.int64), size), store))
        stored.unindexed.clear()


class Port:
    """One wave's way to global memory. Each access returns what to do once it has been waited for."""

    def __init__(self, memory: GlobalMemory, target: Target, workgroup: int, wave: int) -> None:
        self.memory = memory
        self._protocol = _PROTOCOLS[target.family]
        self._counts_stores_apart = target.generation > 9
        self.workgroup = workgroup
        self.wave = wave
        self._issued = 0
        self._finished = 0
        self._flagged = 0  # own stores that some flag has released
        self._settled: Clock = {}  # the workgroup's stores that were waited for before a barrier
        self._written_back: Clock = {}  # stores known to have reached memory: what a flag would release
        self._observed: Clock = {}  # stores released by the flags that were read
        self._refreshed: Clock = {}  # the part of those that the outer cache cannot hide
        self._acquired: Clock = {}  # the part of those that the inner one cannot either
        self._on_arrival: tuple[Clock, ...] = ()

    def load(self, addresses: Array, size: int, path: Path) -> tuple[Array, Finish | None]:
        data, carried = self._read(addresses, size, path)
        return data, partial(self._observe, carried) if carried else None

    def store(self, addresses: Array, data: Array, line: int, *, coherent: bool) -> Finish:
        coherent |= self._protocol.coherent_store is None
        return self._write(addresses, data, line, self._release() if coherent else None)

    def atomic(
        self, address: int, update: Callable[[int], int], line: int, *, returns: bool, coherent: bool
    ) -> tuple[int, Finish]:
        addresses = np.array([address])
        data, carried = self._read(addresses, 4, Path.COHERENT if coherent else Path.VECTOR)
        old = int.from_bytes(data.tobytes(), "little")
        new = np.array([[update(old) % 2**32]], np.uint32).view(np.uint8)
        finish_store = self._write(addresses, new, line, _merge([carried, self._release()]) if coherent else None)

        def finish() -> None:
            if not (returns and self._counts_stores_apart):  # or else it says nothing of the stores before it
                finish_store()
            if returns:
                self._observe(carried)

        return old, finish

    def write_back(self) -> Finish:
        """A write-back keeps its order with the wave's own stores, so those need no wait before it."""
        covered = self._settled | {self: self._issued}

        def finish() -> None:
            self._written_back = _merge([self._written_back, covered])

        return finish

    def invalidate_outer(self) -> None:
        self._refreshed = self._observed
        self._written_back = _merge([self._written_back, self._observed])

    def invalidate_inner(self) -> None:
        self._acquired = self._refreshed

    def arrive(self) -> None:
        self._on_arrival = {self: self._finished}, self._written_back, self._observed, self._refreshed, self._acquired

    @staticmethod
    def barrier(ports: Sequence[Port], shares_cache: bool) -> None:
        """Gives each wave what the others knew when they arrived. Waves on two CUs have an inner cache each."""
        settled, written_back, observed, refreshed, acquired = (
            _merge(clocks) for clocks in zip(*(port._on_arrival for port in ports), strict=True)
        )
        for port in ports:
            port._settled = settled
            port._written_back = _merge([port._written_back, written_back])
            port._observed = _merge([port._observed, observed])
            port._refreshed = _merge([port._refreshed, refreshed])
            if shares_cache:
                port._acquired = _merge([port._acquired, acquired])

    def _release(self) -> Clock:
        released = self._written_back
        if self._protocol.write_back is None:
            released = _merge([released, self._settled, {self: self._finished}])
        for port, count in released.items():
            port._flagged = max(port._flagged, count)
        return released

    def _observe(self, carried: Clock) -> None:
        self._observed = _merge([self._observed, carried])

    def _write(self, addresses: Array, data: Array, line: int, carries: Clock | None) -> Finish:
        number = self._issued = self._issued + 1
        self.memory.write(addresses, data, Store(self, number, line, carries))

        def finish() -> None:
            self._finished = number

        return finish

    def _read(self, addresses: Array, size: int, path: Path) -> tuple[Array, Clock]:
        data, stores = self.memory.read(addresses, size)
        carried = []
        for store, address in stores.items():
            if path is Path.COHERENT and store.carries is not None:
                carried.append(store.carries)
            elif store.port.workgroup != self.workgroup:
                clock = {Path.VECTOR: self._acquired, Path.COHERENT: self._observed}.get(path, {})
                if clock.get(store.port, 0) < store.number:
                    raise Objection(self._explain(store, address, path))
        return data, _merge(carried) if carried else {}

    def _explain(self, store: Store, address: int, path: Path) -> str:
        origin = (
            f"{describe(self.memory.buffers, address)} was stored on line {store.line} "
            f"by workgroup {store.port.workgroup}, wave {store.port.wave}"
        )
        if path is Path.SCALAR:
            return f"missing acquire: {origin}, and the scalar cache may hold an older value"
        load, invalidate, flag, write_back = self._protocol
        if self._observed.get(store.port, 0) >= store.number:
            return f"missing acquire: {origin}, and no {invalidate} followed the wait for its flag"
        if store.port._flagged >= store.number:
            return (
                f"missing acquire: {origin}; load its flag with {load} or an atomic, wait, "
                f"run {invalidate}, and pass a barrier before other waves load"
            )
        if store.carries is not None and flag:
            return f"missing acquire: {origin} with {flag}, and so must be loaded with {load}"
        steps = ["wait for the stores", "pass a barrier if several waves stored"]
        steps += [f"run {write_back}", "wait"] if write_back else []
        return f"missing release: {origin}; {', '.join(steps)}, then set a flag with {flag or 'a store'} or an atomic"
