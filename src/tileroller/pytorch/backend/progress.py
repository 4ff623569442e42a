"""Showing that a long compilation is moving."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tileroller.api.tuner import progress_bars

ItemT = TypeVar("ItemT")
_PATIENCE = 2.0  # seconds


def with_progress(items: Iterable[ItemT], total: int, description: str) -> Iterator[ItemT]:
    """A bar appears on a terminal once the items have taken some seconds, and goes when they are done."""
    start, left = time.monotonic(), iter(items)
    for done, item in enumerate(left, 1):
        yield item
        if done < total and time.monotonic() - start >= _PATIENCE and sys.stderr.isatty():
            with progress_bars() as bars:
                task = bars.add_task(description, total=total, completed=done)
                for later in left:
                    yield later
                    bars.advance(task)
                bars.remove_task(task)
