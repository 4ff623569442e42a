"""Running one check in the worker, so that a fault or a hang costs no other."""

from operator import methodcaller

from tileroller.api.workers.isolated import Isolated, TimedOut
from tileroller.cli.check.subject import Checkable, Outcome, Status, Times, Title
from tileroller.errors import Error

HOST_SECONDS = 600  # for work without a launch: loading PyTorch, compiling, or computing a reference


class Runner:
    """Each check has `seconds`. Its methods raise an `Error` only if no worker starts."""

    def __init__(self, worker: Isolated[Checkable], seconds: float) -> None:
        self._worker, self._seconds = worker, seconds

    def run(self, number: int, title: Title) -> Outcome:
        if early := self._prepare(number):
            return early
        try:
            outcome: Outcome = self._worker.call(methodcaller("check", number), self._seconds)
        except Error as error:
            return _failed(error)
        if outcome.status in (Status.FAULT, Status.HANG):
            self._worker.close()  # after a fault a GPU refuses all that the process asks of it
        return self._timed(number, title, outcome) if title.is_timed and outcome.status is Status.RIGHT else outcome

    def _prepare(self, number: int) -> Outcome | None:
        self._worker.start()
        try:
            early: Outcome | None = self._worker.call(methodcaller("prepare", number), max(HOST_SECONDS, self._seconds))
        except Error as error:
            return Outcome(Status.ERROR, str(error))
        return early

    def _timed(self, number: int, title: Title, right: Outcome) -> Outcome:
        """The vendor's library may crash too, as where it has no code for the GPU. That is no failure of ours."""
        if title.peer:
            try:
                return self._with_times(number, right, beside_peer=True)
            except Error as error:
                right = right._replace(detail=f"it could not be timed beside {title.peer}: {error}")
            if early := self._prepare(number):
                return early
        try:
            return self._with_times(number, right, beside_peer=False)
        except Error as error:
            status, detail, _ = _failed(error)
            return Outcome(status, f"it was right once, but failed as it was timed in a graph: {detail}")

    def _with_times(self, number: int, right: Outcome, *, beside_peer: bool) -> Outcome:
        times: Times | None = self._worker.call(methodcaller("time", number, beside_peer=beside_peer), self._seconds)
        if times is None:
            return right._replace(detail=f"{right.detail}\nthere is not enough memory to time it".strip())
        return right._replace(times=times)


def _failed(error: Error) -> Outcome:
    if isinstance(error, TimedOut):
        return Outcome(Status.HANG, f"{error}; if this machine is only slow, give a longer --timeout")
    return Outcome(Status.FAULT, str(error))
