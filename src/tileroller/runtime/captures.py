"""Holding memory for as long as a captured graph may use it.

The driver counts a graph's references to a "user object", with those of its clones and executables, and calls the
object's destructor when the last is gone and has finished running. It does so on a thread of its own that must not
block, even as the process exits, so the destructor cannot be Python: it is libc's `sem_post`, and we look later.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from threading import RLock
from typing import Any, NamedTuple, TypeVar

_Owner = TypeVar("_Owner")
_SEMAPHORE_BYTES = 64  # room for any sem_t


class Capture(NamedTuple):
    number: int  # never used again in this process
    graph: Any


class _Held(NamedTuple):
    semaphore: ctypes.c_void_p
    owners: list[object]


class Captures:
    """`capture_of` takes a stream. `on_destroy` takes a graph, a C function and that function's argument."""

    def __init__(self, capture_of: Callable[[int], Capture], on_destroy: Callable[[Any, int, int], None]) -> None:
        self._capture_of, self._on_destroy = capture_of, on_destroy
        self._held: dict[int, _Held] = {}
        self._lock = RLock()

    def hold(self, stream: int, make: Callable[[], _Owner]) -> _Owner:
        """Keeps what `make` gives until the graph that `stream` is capturing is gone, and returns it.

        The memory of graphs that are gone already is released first, so that `make` can have it.
        """
        number, graph = self._capture_of(stream)
        with self._lock:
            if number not in self._held:
                self.release_finished()
                self._held[number] = _Held(self._semaphore_for(graph), [])
            self._held[number].owners.append(owner := make())
        return owner

    def release_finished(self) -> None:
        if not self._held:
            return
        with self._lock:
            for number, (semaphore, _) in list(self._held.items()):
                if _libc().sem_trywait(semaphore) == 0:
                    del self._held[number]
                    _libc().sem_destroy(semaphore)
                    _libc().free(semaphore)

    def _semaphore_for(self, graph: Any) -> ctypes.c_void_p:
        """Not in Python's memory, which may be freed at exit before the driver posts it."""
        libc = _libc()
        address = libc.malloc(ctypes.c_size_t(_SEMAPHORE_BYTES))
        libc.sem_init(semaphore := ctypes.c_void_p(address), 0, 0)
        self._on_destroy(graph, ctypes.cast(libc.sem_post, ctypes.c_void_p).value or 0, address)
        return semaphore


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc
