"""Compiling in other processes, here or on other machines."""

from collections.abc import Iterator
from contextlib import contextmanager

from tileroller.api.workers.jobs import CompileJob, Pool, WorkersUnusable, compile_all, explained
from tileroller.api.workers.local import LocalPool
from tileroller.errors import Error

__all__ = ["MOST_WORKERS", "CompileJob", "Pool", "WorkersUnusable", "compile_all", "explained", "open_pool"]

MOST_WORKERS = 256


@contextmanager
def open_pool(workers: object, dask: object) -> Iterator[Pool]:
    """`dask` is a scheduler's address."""
    if workers is not None and not (type(workers) is int and 1 <= workers <= MOST_WORKERS):
        raise Error(f"workers is {workers!r}; give a number of processes from 1 to {MOST_WORKERS}")
    pool: Pool
    if dask is None:
        pool = LocalPool(workers)
    elif not isinstance(dask, str) or not dask.strip():
        raise Error(f"dask is {dask!r}; give a scheduler's address, such as 'tcp://node1:8786'")
    elif workers is not None:
        raise Error("workers counts local processes, and dask uses a cluster's; leave one out")
    else:
        from tileroller.api.workers.cluster import ClusterPool

        pool = ClusterPool(dask.strip())
    try:
        yield pool
    finally:
        pool.close()
