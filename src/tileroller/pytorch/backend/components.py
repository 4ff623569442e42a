"""Connected parts of a graph."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

ItemT = TypeVar("ItemT", bound=Hashable)


def connected(items: Sequence[ItemT], links: Iterable[tuple[ItemT, ItemT]]) -> list[list[ItemT]]:
    """Each part keeps the order of `items`. Links may also go by way of other things."""
    leaders: dict[ItemT, ItemT] = {}

    def leader(item: ItemT) -> ItemT:
        while (above := leaders.get(item, item)) != item:
            leaders[item] = item = leaders.get(above, above)
        return item

    for a, b in links:
        leaders[leader(a)] = leader(b)
    parts: dict[ItemT, list[ItemT]] = {}
    for item in items:
        parts.setdefault(leader(item), []).append(item)
    return list(parts.values())
