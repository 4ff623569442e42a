"""Showing that a long compilation is moving."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tileroller.api.tuner import progress_bars

ItemT = TypeVar("ItemT")
_PATIENCE = 2.0  # seconds


def with_progress(items: Sequence[ItemT], description: str) -> Iterator[ItemT]:
    """A bar appears on a terminal once the items have taken some seconds, and goes when they are done."""
    start, done = time.monotonic(), 0
    while done < len(items) and (time.monotonic() - start < _PATIENCE or not sys.stderr.isatty()):
        yield items[done]
        done += 1
    if done < len(items):
        with progress_bars() as bars:
            task = bars.add_task(description, total=len(items), completed=done)
            for item in items[done:]:
                yield item
                bars.advance(task)
            bars.remove_task(task)
