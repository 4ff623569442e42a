"""An object in a process of its own, for work that may crash that process or never end, as a kernel on a GPU may."""

import os
import pickle
import resource
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, Generic, TypeVar

from tileroller.api.workers.jobs import explained
from tileroller.errors import Error

_START = "import sys; sys.path[:] = sys.argv[1:]; from tileroller.api.workers.isolated import serve; serve()"
_SECONDS_TO_DIE = 10  # a process that is stuck in a driver may take no signal
_LAST_LINES = 3
_Held = TypeVar("_Held")
_Answer = TypeVar("_Answer")


class Died(Error):
    """The process has ended without an answer."""


class TimedOut(Error):
    """It has not answered in time, and has been killed."""


class Isolated(Generic[_Held]):
    """`make` runs in each new process, and has `start_seconds`. All functions and answers must pickle."""

    def __init__(self, make: Callable[[], _Held], start_seconds: float) -> None:
        self._make, self._start_seconds = make, start_seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()

    def start(self) -> None:
        """Unless a process is running."""
        if self._process is None:
            folder = self._cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
            self._log = Path(folder, "log")
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._cleanup.enter_context(self._log.open("ab")),
                env=os.environ | {"TMPDIR": folder},  # an assembler that is killed leaves its files
                start_new_session=True,  # Ctrl-C is for the caller, who then ends the whole group
            )
            self._ask(self._make, self._start_seconds)

    def call(self, function: Callable[[_Held], _Answer], seconds: float) -> _Answer:
        """What it raises comes as an `Error`. After any error the next call gets a new process."""
        self.start()
        answer: _Answer = self._ask(function, seconds)
        return answer

    def close(self) -> None:
        with self._cleanup:
            if process := self._process:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                self._process = None
                assert process.stdin and process.stdout
                with suppress(subprocess.TimeoutExpired, BrokenPipeError), process.stdout, process.stdin:
                    process.wait(_SECONDS_TO_DIE)

    def _ask(self, function: Callable[..., object], seconds: float) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        os.truncate(self._log, 0)
        try:
            pickle.dump(pickle.dumps(function), process.stdin)  # the thread that listens need import nothing
            process.stdin.flush()
            if not select.select([process.stdout], [], [], seconds)[0]:
                self.close()
                raise TimedOut(f"no result after {seconds:g} s")
            answer, failure = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            last_words = self._log.read_text(errors="replace").strip().splitlines()[-_LAST_LINES:]
            self.close()
            raise Died("\n".join([f"the process ended with {_status(process.returncode)}", *last_words])) from None
        if failure is not None:
            self.close()
            raise Error(failure)
        return answer


def _status(code: int | None) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code and code < 0 else f"status {code}"


def serve() -> None:
    """The first request makes the object, and each later one is applied to it."""
    requests, held = SimpleQueue[bytes](), list[object]()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ROCm aborts at each fault, and a core takes gigabytes
    Thread(target=_listen, args=[requests], daemon=True).start()
    with open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # drivers print too
        while True:
            request, answer, failure = requests.get(), None, None
            try:
                function = pickle.loads(request)
                if held:
                    answer = function(*held)
                else:
                    held.append(function())
            except Exception as error:
                failure = explained(error)
            pickle.dump((answer, failure), replies)
            replies.flush()


def _listen(requests: SimpleQueue[bytes]) -> None:
    """In a thread, so that a worker which hangs still ends when its caller is killed."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os.killpg(0, signal.SIGKILL)
