"""The workers of a Dask cluster. Its scheduler gives the jobs of a lost worker to the others."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

from tileroller.api.workers.jobs import Reply, WorkersUnusable
from tileroller.errors import Error

try:
    import distributed
except ImportError as error:
    raise Error("compiling on a cluster needs Dask; install tileroller[cluster]") from error

CONNECT_SECONDS = 3
IDLE_SECONDS = 60  # with no worker at all


class ClusterPool:
    def __init__(self, address: str) -> None:
        self._address = address
        try:
            with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop already
                thread.submit(asyncio.run, _greet(address)).result()
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except Exception as error:  # whatever is at that address may say anything
            cause = str(error) or f"no answer in {CONNECT_SECONDS} s"
            raise WorkersUnusable(f"cannot reach a Dask scheduler at {address}: {cause}; check the address") from None

    def replies(self, source: str, jobs: Sequence[bytes]) -> Iterator[tuple[int, Reply]]:
        try:
            futures = self._client.map(_task(source), jobs, key="tileroller", pure=False) if jobs else []
            numbers = {future: number for number, future in enumerate(futures)}
            while numbers:
                for future in self._ready(list(numbers)):
                    yield numbers.pop(future), _reply(future)
        except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
            raise WorkersUnusable(f"lost the Dask scheduler at {self._address}: {error}") from None

    def close(self) -> None:
        self._client.close()

    def _ready(self, futures: list[distributed.Future]) -> list[distributed.Future]:
        """Those that are done within a second."""
        for _ in range(50):
            if ready := [future for future in futures if future.done()]:
                return ready
            time.sleep(0.02)
        try:
            self._client.wait_for_workers(1, timeout=IDLE_SECONDS)
        except TimeoutError:
            raise WorkersUnusable(
                f"the Dask scheduler at {self._address} has had no worker for {IDLE_SECONDS} s"
            ) from None
        return []


async def _greet(address: str) -> None:
    """A `Client` would wait for ever for something that accepts the connection and says nothing."""
    async with asyncio.timeout(CONNECT_SECONDS):
        credentials = distributed.Security().get_connection_args("client")
        await (await distributed.comm.connect(address, **credentials)).close()


def _task(source: str) -> Callable[[bytes], Reply]:
    """A nested function travels whole, so the scheduler needs no tileroller, and a worker can say that it has none."""

    def task(job: bytes) -> "Reply":
        try:
            from tileroller.api.workers.jobs import perform
        except ImportError as error:
            return {"refusal": f"a worker has another version of tileroller, or none ({error})"}
        return perform(source, job)

    return task


def _reply(future: distributed.Future) -> Reply:
    try:
        reply: Reply = future.result()
    except distributed.KilledWorker:
        return {"failure": "every worker that compiled it was lost"}
    return reply
