"""The memory that a kernel needs beside its tensors, such as Stream-K's partial sums and counters."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from threading import Lock

from tileroller.runtime.captures import Captures
from tileroller.runtime.device import LaunchValues

Borrow = Callable[[int], tuple[object, int]]  # some bytes for the current stream: their owner, and their address
Scratch = Sequence[tuple[str, int, bool]]  # each piece's name and size, and whether it is kept
_SLAB_BYTES, _SHARED_BYTES = 2**20, 2**23


class _Lease:
    """Gives counters back when the graph that holds it is gone. Its last launch has left them at zero."""

    def __init__(self, address: int, spare: list[int]) -> None:
        self.address, self._spare = address, spare

    def __del__(self) -> None:
        self._spare.append(self.address)


class Counters:
    """One GPU's zeroed memory for counters that each launch leaves ready for the next.

    Launches on one stream follow one another, so they share theirs. A captured launch may be replayed on any
    stream, beside any other, so it gets its own for as long as its graph lives.
    """

    def __init__(
        self,
        is_capturing: Callable[[int], bool],
        stream_id: Callable[[int], int],
        zeros: Callable[[int], int],
        captures: Captures,
    ) -> None:
        self._is_capturing, self._stream_id, self._zeros, self._captures = is_capturing, stream_id, zeros, captures
        self._of_streams: dict[tuple[int, int], int] = {}
        self.of_null_stream: dict[int, int] = {}  # by size. It never captures, so the driver need not be asked
        self._spare: defaultdict[int, list[int]] = defaultdict(list)  # by size
        self._next = self._end = self._shared = 0
        self._lock = Lock()

    def address(self, stream: int, size: int) -> int:
        with self._lock:
            if self._is_capturing(stream):
                return self._captures.hold(stream, lambda: self._lease(size)).address
            key = self._stream_id(stream), size  # a new stream may get the handle of one that is still draining
            if key not in self._of_streams:
                self._of_streams[key] = self._take(size)
            if not stream:
                self.of_null_stream[size] = self._of_streams[key]
            return self._of_streams[key]

    def shared_on_null_stream(self, scratch: Scratch) -> dict[str, int]:
        """Addresses for one kernel, or none if it needs much. Borrowing would cost the host a sixth of a launch."""
        sizes = [size for _, size, is_kept in scratch if not is_kept]
        if len(sizes) > 1 or sum(sizes) > _SHARED_BYTES:
            return {}
        with self._lock:
            self._shared = self._shared or self._zeros(_SHARED_BYTES)
        return {
            name: self.of_null_stream.get(size) or self.address(0, size) if is_kept else self._shared
            for name, size, is_kept in scratch
        }

    def _lease(self, size: int) -> _Lease:
        size = 1 << (size - 1).bit_length()  # so that other kernels can use them next
        spare = self._spare[size]
        return _Lease(spare.pop() if spare else self._take(size), spare)

    def _take(self, size: int) -> int:
        size += -size % 16
        if self._next + size > self._end:
            self._next = self._zeros(slab := max(size, _SLAB_BYTES))
            self._end = self._next + slab
        self._next += size
        return self._next - size


def with_workspace(
    changing: LaunchValues, scratch: Scratch, stream: int, counters: Counters, borrow: Borrow
) -> tuple[LaunchValues, list[object]]:
    """Adds the addresses of `scratch`. The list owns what was borrowed, and must be held until the launch is queued."""
    owners, changing = [], dict(changing)
    for name, size, is_kept in scratch:
        if is_kept:
            address = (not stream and counters.of_null_stream.get(size)) or counters.address(stream, size)
        else:
            owner, address = borrow(size)
            owners.append(owner)
        changing[name] = address
    return changing, owners
