"""What the command asks of its worker, and the answers."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple, Protocol

from tileroller.api.workers import explained
from tileroller.errors import EmulatorError


class Status(StrEnum):
    RIGHT = "ok"
    WRONG = "WRONG"
    FAULT = "FAULT"
    HANG = "HANG"
    ERROR = "ERROR"  # before the kernel was launched
    SKIPPED = "skipped"

    @property
    def is_failure(self) -> bool:
        return self not in (Status.RIGHT, Status.SKIPPED)


class Title(NamedTuple):
    fact: str
    case: str
    is_timed: bool = False
    peer: str = ""  # what it is timed beside

    def __str__(self) -> str:
        return f"{self.fact}: {self.case}"


class Times(NamedTuple):
    """In microseconds."""

    own: float
    peer: float | None = None


class Outcome(NamedTuple):
    status: Status
    detail: str = ""
    times: Times | None = None


NO_MEMORY = Outcome(Status.SKIPPED, "there is not enough memory")


class CheckSetting(NamedTuple):
    target: str
    where: str  # the checks run, in words
    versions: dict[str, str]
    titles: list[Title]


class Checkable(Protocol):
    def setting(self) -> CheckSetting: ...

    def prepare(self, number: int) -> Outcome | None:
        """Does what needs no launch, so that slowness there is not taken for a hang. An outcome ends the check."""

    def check(self, number: int) -> Outcome: ...

    def time(self, number: int, *, beside_peer: bool) -> Times | None:
        """None if there is not enough memory."""


def launched(run: Callable[[], Outcome]) -> Outcome:
    """Whatever goes wrong in it is the kernel's doing."""
    try:
        return run()
    except MemoryError:
        return NO_MEMORY
    except Exception as error:  # each framework and driver has its own
        is_endless = isinstance(error, EmulatorError) and "endless loop" in str(error)
        return Outcome(Status.HANG if is_endless else Status.FAULT, explained(error))
