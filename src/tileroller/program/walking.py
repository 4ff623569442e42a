"""Walking a directed graph that has no cycles."""

from collections.abc import Callable, Sequence
from typing import TypeVar

ItemT = TypeVar("ItemT")


def postorder(roots: Sequence[ItemT], sources_of: Callable[[ItemT], Sequence[ItemT]]) -> list[ItemT]:
    """The roots and all that they need, each after its sources. It does not recurse, since graphs can be deep."""
    done: dict[ItemT, None] = {}
    pending = [(item, False) for item in reversed(roots)]
    while pending:
        item, is_ready = pending.pop()
        if is_ready:
            done[item] = None
        elif item not in done:
            pending += [(item, True), *((source, False) for source in reversed(sources_of(item)))]
    return list(done)
