"""The trace that is under way: what it has counted so far, and where the user's function has got to."""

import inspect
import linecache
import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from tileroller.errors import Error

_uses: ContextVar[Counter[Hashable] | None] = ContextVar("uses", default=None)
_LIBRARIES = sys.stdlib_module_names | {"tileroller", "numpy"}


def user_line() -> str:
    """Where the user's code called us from, as the end of a message."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    if frame is None:
        return ""
    file, number = frame.f_code.co_filename, frame.f_lineno
    return f"\n  at {file}:{number}: {linecache.getline(file, number).strip()}"


def refuse(message: str) -> NoReturn:
    raise Error(message + user_line())


@contextmanager
def recording() -> Iterator[None]:
    """Surrounds each trace."""
    token = _uses.set(Counter())
    try:
        yield
    finally:
        _uses.reset(token)


def current_trace() -> object:
    """Something to tell it from others by, or None."""
    return _uses.get()


def next_use(of: Hashable) -> int:
    """How often this was asked for before, in this trace."""
    if (uses := _uses.get()) is None:
        refuse("a traced value was kept after its kernel's function returned; return it instead")
    uses[of] += 1
    return uses[of] - 1
