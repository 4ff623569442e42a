"""Workers on this machine.

Each is a new interpreter that imports only tileroller. `multiprocessing` would either run the caller's script
again, or fork a process in which a GPU's driver has threads. `loky` does neither, but its workers outlive a caller
that is killed, and one that dies fails the jobs of all the others.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from threading import Lock, local

from tileroller.api.workers.jobs import Reply, WorkersUnusable, perform
from tileroller.api.workers.signals import repeating

_USUAL_MOST = 16
_ATTEMPTS = 2
_START = "import sys; sys.path[:] = sys.argv[1:]; from tileroller.api.workers.local import serve; serve()"


class LocalPool:
    """A thread minds each process, and starts it when it first has a job."""

    def __init__(self, workers: int | None) -> None:
        self._threads = ThreadPoolExecutor(workers or min(os.cpu_count() or 1, _USUAL_MOST))
        self._processes: list[subprocess.Popen[bytes]] = []
        self._own, self._lock, self._is_closed = local(), Lock(), False

    def replies(self, source: str, jobs: Sequence[bytes]) -> Iterator[tuple[int, Reply]]:
        numbers = {self._threads.submit(self._ask, source, job): number for number, job in enumerate(jobs)}
        for future in as_completed(numbers):
            yield numbers.pop(future), future.result()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for process in self._processes:
            process.terminate()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            with suppress(BrokenPipeError), process:  # closes its pipes, and waits for it
                pass

    def _ask(self, source: str, job: bytes) -> Reply:
        for _ in range(_ATTEMPTS):
            process = self._process()
            assert process.stdin and process.stdout
            try:
                pickle.dump((source, job), process.stdin)
                process.stdin.flush()
                reply: Reply = pickle.load(process.stdout)
                return reply
            except (OSError, EOFError, pickle.UnpicklingError):
                process.kill()
                process.wait()
        return {"failure": f"the worker that compiled it ended twice, with status {process.returncode}"}

    def _process(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._is_closed:
                raise WorkersUnusable("the workers have been stopped")
            process: subprocess.Popen[bytes] | None = getattr(self._own, "process", None)
            if process is None or process.poll() is not None:
                process = self._own.process = subprocess.Popen(
                    [sys.executable, "-c", _START, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # Ctrl-C is for the caller, who then stops the workers
                )
                self._processes.append(process)
            return process


def serve() -> None:
    """Until the caller is done, or gone."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that an assembler's files are removed
    with repeating(signal.SIGTERM, SystemExit), suppress(EOFError, BrokenPipeError), open(os.dup(1), "wb") as replies:
        while True:
            pickle.dump(perform(*pickle.load(sys.stdin.buffer)), replies)
            replies.flush()
