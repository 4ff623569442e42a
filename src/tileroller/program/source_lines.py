"""Where in Python something was written."""

from typing import NamedTuple


class SourceLine(NamedTuple):
    file: str  # from the top of its package, so that it is the same on every machine and names no home folder
    number: int
    text: str
