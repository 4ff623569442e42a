"""Running one check in the worker, so that a fault or a hang costs no other."""

from operator import methodcaller

from tileroller.api.workers.isolated import Died, Isolated, TimedOut
from tileroller.cli.check.subject import Outcome, Status, Subject, Title
from tileroller.errors import Error


def run_check(worker: Isolated[Subject], number: int, title: Title, seconds: float) -> Outcome:
    """Raises an `Error` only if no worker starts."""
    worker.start()
    try:
        outcome: Outcome = worker.call(methodcaller("check", number), seconds)
    except Error as error:
        return _failed(error, otherwise=Status.ERROR)
    if outcome.status in (Status.FAULT, Status.HANG):
        worker.close()  # after a fault a GPU refuses all that the process asks of it
    return (
        _timed(worker, number, title, seconds, outcome)
        if title.is_timed and outcome.status is Status.RIGHT
        else outcome
    )


def _timed(worker: Isolated[Subject], number: int, title: Title, seconds: float, right: Outcome) -> Outcome:
    """The vendor's library may crash too, as where it has no code for the GPU. That is no failure of ours."""
    if title.peer:
        try:
            return right._replace(times=worker.call(methodcaller("time", number, beside_peer=True), seconds))
        except Error as error:
            right = right._replace(detail=f"it could not be timed beside {title.peer}: {error}")
        worker.start()
    try:
        return right._replace(times=worker.call(methodcaller("time", number, beside_peer=False), seconds))
    except Error as error:
        status, detail, _ = _failed(error, otherwise=Status.FAULT)
        return Outcome(status, f"it was right once, but failed as it was timed in a graph: {detail}")


def _failed(error: Error, *, otherwise: Status) -> Outcome:
    if isinstance(error, TimedOut):
        return Outcome(Status.HANG, f"{error}; if this machine is only slow, give a longer --timeout")
    return Outcome(Status.FAULT if isinstance(error, Died) else otherwise, str(error))
