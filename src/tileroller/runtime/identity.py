"""Caching by objects that take too long to hash, as generated code does."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import finalize

_Result = TypeVar("_Result")


def cache_by_identity(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Of its first argument, and by the values of the others. A result goes with that, and so must not hold it."""
    results: dict[Hashable, _Result] = {}

    def cached(owner: Any, *others: Hashable) -> _Result:
        if (result := results.get(key := (id(owner), others))) is None:
            result = results[key] = function(owner, *others)
            finalize(owner, results.pop, key, None).atexit = False
        return result

    return cached
