"""The trace that is under way: what it has counted and assumed so far, and where the user's function has got to."""

import inspect
import linecache
import sys
import traceback
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FrameType
from typing import NoReturn

from tileroller.errors import Error
from tileroller.expr import Expr
from tileroller.program.sizes import Sizes
from tileroller.program.source_lines import SourceLine
from tileroller.program.stages import Computed

_LIBRARIES = sys.stdlib_module_names | {"tileroller", "numpy"}
_AT = "\n  at "


@dataclass(eq=False)
class Recording:
    sizes: Sizes = field(default_factory=Sizes)
    uses: Counter[Hashable] = field(default_factory=Counter)
    lines: dict[Computed, str] = field(default_factory=dict)
    source_lines: dict[Computed, SourceLine] = field(default_factory=dict)
    root: FrameType | None = None  # that has started the trace
    inverses: dict[Computed, Expr] = field(default_factory=dict)  # of permutations along the last dimension
    twins: dict[Computed, Expr] = field(default_factory=dict)  # formulas of the same values, to differentiate instead


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


def _innermost_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    for frame, number in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            file = frame.f_code.co_filename
            return f"{_AT}{file}:{number}: {linecache.getline(file, number).strip()}"
    return ""


def user_line() -> str:
    """Where the user's code called us from, as the end of a message."""
    return _innermost_line(traceback.walk_stack(inspect.currentframe()))


def note_source_line(stage: Computed) -> None:
    """The innermost of the traced function's own, or else of a kernel of our library."""
    own, found = current(), None
    frame = None if stage in own.source_lines else inspect.currentframe()
    while frame is not None and frame is not own.root:
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in _LIBRARIES:
            found = frame
            break
        found = found or (frame if module.startswith("tileroller.library.") else None)
        frame = frame.f_back
    if found:
        path, depth = found.f_code.co_filename, found.f_globals.get("__name__", "").count(".")
        text = linecache.getline(path, found.f_lineno).strip()
        parts = PurePath(path).parts[-1 - depth - path.endswith("__init__.py") :]
        own.source_lines[stage] = SourceLine("/".join(parts), found.f_lineno, text)


def refuse(message: str) -> NoReturn:
    raise Error(message + user_line())


@contextmanager
def recording() -> Iterator[Recording]:
    """Surrounds each trace."""
    token = _current.set(own := Recording(root=sys._getframe(2)))
    try:
        yield own
    except Error as error:
        if _AT not in str(error):  # it comes from a layer that knows nothing of traces
            error.args = (f"{error}{_innermost_line(reversed(list(traceback.walk_tb(error.__traceback__))))}",)
        raise
    finally:
        _current.reset(token)
        own.root = None


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Recording:
    return _current.get() or refuse("a traced value was kept after its kernel's function returned; return it instead")


def sizes() -> Sizes:
    return current().sizes


def next_use(of: Hashable) -> int:
    """How often this was asked for before, in this trace."""
    uses = current().uses
    uses[of] += 1
    return uses[of] - 1
