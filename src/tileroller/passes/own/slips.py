"""Slips in a user's Python: catching the one that would be silent, and explaining the others."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import FrozenInstanceError
from pathlib import Path

from tileroller.errors import Error
from tileroller.expr import Expr

_PACKAGE = Path(__file__).parents[2]


def explained(error: Exception) -> str:
    """With the user's line."""
    frames = traceback.extract_tb(error.__traceback__)
    place = next((x for x in reversed(frames) if _is_users(x.filename) and x.line), frames[-1])
    cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    if isinstance(error, FrozenInstanceError):
        cause = "nodes never change; use graph.replace for an operation, or graph.coordinates.update"
    return f"{cause}\n  at {place.filename}:{place.lineno}: {place.line}"


@contextmanager
def refusing_equality_with_numbers() -> Iterator[None]:
    """`index == 0` would just be false. A lasting `__eq__` would slow the compiler, which often compares nodes."""

    def compare(self: Expr, other: object) -> bool:
        if type(other) in (int, float) and _is_users(sys._getframe(1).f_code.co_filename):
            raise Error(f"== and != cannot look at the value of {self}; use equal(x, y), or int(x) for a constant")
        return self is other

    before = Expr.__eq__
    Expr.__eq__ = compare  # type: ignore[assignment, method-assign]
    try:
        yield
    finally:
        if before is object.__eq__:
            del Expr.__eq__


def _is_users(file: str) -> bool:
    return not Path(file).is_relative_to(_PACKAGE)
