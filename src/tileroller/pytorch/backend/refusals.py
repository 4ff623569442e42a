"""Calls that the compiler refuses after it has taken the traced one, as for a dynamic size beyond a limit."""

from collections.abc import Callable, Mapping

from tileroller.errors import Error


def reason_of(error: Error) -> str:
    return str(error).partition("\n")[0].rstrip(":")


class Refusals:
    """The values of a graph's symbols at which one kernel was refused. `report` is given the reason for the first."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._sizes: set[tuple[int, ...]] = set()

    def include(self, symbols: Mapping[str, int]) -> bool:
        return bool(self._sizes) and tuple(symbols.values()) in self._sizes

    def add(self, symbols: Mapping[str, int], error: Error) -> None:
        if not self._sizes:
            self._report(reason_of(error))
        self._sizes.add(tuple(symbols.values()))
