"""A workgroup's LDS, and the races on it. A set of bytes is one Python integer."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from tileroller.emulator.hardware.registers import Array, lowest, pack_flags, unpack_lanes
from tileroller.emulator.hardware.targets import Target
from tileroller.emulator.hardware.units import Counter
from tileroller.emulator.memory.banks import extra_cycles, slot_bytes
from tileroller.emulator.memory.windows import gather, scatter, windows
from tileroller.emulator.objection import Objection


class Issuer(Protocol):
    """What LDS needs of the wave that accesses it."""

    index: int
    line: int
    lanes: int
    exec: int
    active: Array | None

    def issue(self, counter: Counter, registers: int, finish: Callable[[], object] | None = None) -> None: ...


@dataclass(frozen=True, eq=False)
class Pattern:
    """The active lanes' addresses, counted from the lowest. Few patterns occur, so each is analysed once."""

    lanes: Array
    offsets: Array
    extent: int
    covered: int
    common_bits: int  # the offsets ORed together, for alignment
    repeats: bool  # some byte is accessed twice
    conflicts: int


def tile_pattern(offsets: Array, size: int) -> Pattern:
    """The pattern of elements that belong to no lanes, as in a tensor load."""
    flags = np.zeros(offsets.max() + size, bool)
    flags[offsets[:, None] + np.arange(size)] = True
    covered = pack_flags(flags)
    repeats = covered.bit_count() < size * len(offsets)
    return Pattern(offsets[:0], offsets, len(flags), covered, int(np.bitwise_or.reduce(offsets)), repeats, conflicts=0)


@lru_cache(maxsize=2048)
def _pattern(target: Target, offsets_raw: bytes, active: int, size: int, writing: bool, phase: int) -> Pattern:
    """`phase` is the lowest address modulo 4, which decides the lanes that share a bank's dword."""
    offsets, lanes = np.frombuffer(offsets_raw, np.int64), np.flatnonzero(unpack_lanes(active, target.lanes))
    conflicts = extra_cycles(target, lanes, offsets + phase, size, writing)
    return replace(tile_pattern(offsets, size), lanes=lanes, conflicts=conflicts)


@lru_cache(maxsize=2048)
def _placed(
    target: Target, addresses_raw: bytes, active: int, size: int, writing: bool, phase: int
) -> tuple[Pattern, int]:
    """The pattern of an address register, and its lowest address."""
    # Signed, because the sum with the instruction's offset wraps.
    addresses = np.frombuffer(addresses_raw, np.int32)[unpack_lanes(active, target.lanes)].astype(np.int64)
    low, high = int(addresses.min()), int(addresses.max())
    if high - low > target.lds_bytes:
        raise Objection(f"LDS addresses from {low} to {high} are out of range")
    return _pattern(target, (addresses - low).tobytes(), active, size, writing, (low + phase) % 4), low


class Access(NamedTuple):
    wave: int
    line: int
    writing: bool
    pattern: Pattern
    start: int

    @property
    def covered(self) -> int:
        return self.pattern.covered << self.start


@dataclass(frozen=True)
class _Unwaited:
    """The accesses of the instructions that a wave has not waited for. Each queue keeps its order, but only its own."""

    ds: deque[list[Access]] = field(default_factory=deque)
    direct: deque[list[Access]] = field(default_factory=deque)  # loads from memory straight into LDS


class Lds:
    def __init__(self, target: Target, size: int, waves: int) -> None:
        self.target = target
        self.conflicts = 0
        self.changes = 0
        self._data = np.zeros(size, np.uint8)
        self._windows = {width: windows(self._data, width) for width in (1, 2, 4, 8, 12, 16)}
        self._unwritten = (1 << size) - 1
        # Accesses that no barrier has ordered yet, and the bytes that each wave reads and writes in them.
        self._unordered: dict[Access, None] = {}  # a set that keeps its order
        self._read = [0] * waves
        self._written = [0] * waves
        self._unwaited = [_Unwaited() for _ in range(waves)]
        # For each wave that has arrived at a barrier, the accesses that this barrier will not order.
        self._late: dict[int, list[Access]] = {}

    def issue(self, wave: Issuer, registers: int, counter: Counter = Counter.LDS) -> None:
        """Opens an instruction, to which the following reads and writes belong."""
        unwaited = self._unwaited[wave.index]
        queue = unwaited.ds if counter is Counter.LDS else unwaited.direct
        queue.append([])
        wave.issue(counter, registers, queue.popleft)

    def read(self, wave: Issuer, addresses: Array, offset: int, size: int) -> Array:
        """Bytes at [lane, byte]."""
        if not wave.exec:
            return np.zeros((wave.lanes, size), np.uint8)
        pattern, low = _placed(self.target, addresses.tobytes(), wave.exec, size, False, offset % 4)
        access = Access(wave.index, wave.line, False, pattern, low + offset)
        covered = self._admit(access, size, direct=False, data=None)
        if unwritten := covered & self._unwritten:
            raise Objection(f"LDS byte {lowest(unwritten)} is read but was never written")
        self._read[wave.index] |= covered
        data = gather(self._windows[size][access.start :], access.pattern.offsets)
        if wave.active is None:
            return data
        spread = np.zeros((wave.lanes, size), np.uint8)
        spread[access.pattern.lanes] = data
        return spread

    def write(self, wave: Issuer, addresses: Array, offset: int, data: Array, *, direct: bool = False) -> None:
        if wave.exec:
            pattern, low = _placed(self.target, addresses.tobytes(), wave.exec, data.shape[1], True, offset % 4)
            access = Access(wave.index, wave.line, True, pattern, low + offset)
            self._write(access, data if wave.active is None else data[pattern.lanes], direct)

    def write_tile(self, wave: Issuer, pattern: Pattern, start: int, data: Array) -> None:
        self._write(Access(wave.index, wave.line, True, pattern, start), data, direct=True)

    def _write(self, access: Access, data: Array, direct: bool) -> None:
        size = data.shape[1]
        covered = self._admit(access, size, direct, data)
        self._written[access.wave] |= covered
        if self._unwritten:
            self._unwritten ^= self._unwritten & covered
        pattern, view = access.pattern, self._windows[size][access.start :]
        self.changes += view[pattern.offsets].tobytes() != data.tobytes()
        scatter(view, pattern.offsets, data)
        if pattern.repeats and (lost := (gather(view, pattern.offsets) != data).any(axis=1)).any():
            raise Objection(f"lanes write different values to LDS address {access.start + pattern.offsets[lost][0]}")

    def arrive(self, wave: int) -> None:
        unwaited = self._unwaited[wave]
        self._late[wave] = list(chain(*unwaited.ds, *unwaited.direct))

    def barrier(self) -> None:
        """Orders the accesses that each wave had waited for when it arrived before all later ones."""
        self._unordered = {access: None for late in self._late.values() for access in late}
        self._late = {}
        self._read, self._written = [0] * len(self._unwaited), [0] * len(self._unwaited)
        for access in self._unordered:
            (self._written if access.writing else self._read)[access.wave] |= access.covered

    def _admit(self, access: Access, size: int, direct: bool, data: Array | None) -> int:
        """Checks and records an access, with the data of a write, and returns the bytes that it covers."""
        wave, _, writing, pattern, start = access
        if start < 0 or start + pattern.extent > len(self._data):
            address = start if start < 0 else start + pattern.extent - size
            raise Objection(f"LDS address {address} is out of range for {size} bytes; the kernel has {len(self._data)}")
        alignment = min(size, 4) if direct else slot_bytes(size)
        if (start | pattern.common_bits) % alignment:
            address = next(start + n for n in pattern.offsets.tolist() if (start + n) % alignment)
            raise Objection(f"LDS address {address} is misaligned; it must be a multiple of {alignment}")
        if not direct:
            self.conflicts += pattern.conflicts

        covered = pattern.covered << start
        unwaited = self._unwaited[wave]
        queue, other_queue = (unwaited.direct, unwaited.ds) if direct else (unwaited.ds, unwaited.direct)
        for index, written in enumerate(self._written):
            if index == wave and not other_queue:
                continue
            if covered & written or (writing and covered & self._read[index]):
                rivals = chain(*other_queue) if index == wave else self._unordered
                altered = covered if data is None else self._altered(access, data)
                _check_race(access, [rival for rival in rivals if rival.wave == index], altered)
        self._unordered[access] = None
        queue[-1].append(access)
        if wave in self._late:
            self._late[wave].append(access)
        return covered

    def _altered(self, access: Access, data: Array) -> int:
        """The bytes of the elements that a write gives a new value."""
        size, offsets = data.shape[1], access.pattern.offsets
        differs = (gather(self._windows[size][access.start :], offsets) != data).any(axis=1)
        return tile_pattern(offsets[differs], size).covered << access.start if differs.any() else 0


def _check_race(access: Access, rivals: list[Access], altered: int) -> None:
    """Two writes of one value give the same in either order, so only the `altered` bytes race with a write."""
    covered = access.covered
    for rival in reversed(rivals):
        if (access.writing or rival.writing) and (shared := (altered if rival.writing else covered) & rival.covered):
            this, that = ("write" if side.writing else "read" for side in (access, rival))
            remedy = "a wait" if rival.wave == access.wave else "a wait and then a barrier"
            raise Objection(
                f"LDS race on byte {lowest(shared)}: this {this} follows a {that} by wave {rival.wave} "
                f"on line {rival.line} without {remedy} between them"
            )
