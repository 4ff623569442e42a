"""The file of tuning results. It is only ever replaced whole, so readers need no lock."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import field

from tileroller.autotune.keys import Key
from tileroller.autotune.spelling import read_schedule
from tileroller.errors import Error
from tileroller.files import write_atomically
from tileroller.runtime import cache
from tileroller.schedule import Schedule

VERSION = 1
_LARGEST = 2**26
_LOCK_SECONDS = 60


class TuningResult(msgspec.Struct, forbid_unknown_fields=True):
    """Of one kernel on one model of GPU. Schedules stay text, so that those of another release survive."""

    gpu: str
    kernel: Key
    best: str | None = None  # once a search has come to its end
    compiler: str = ""  # a digest of the source whose code was measured; `best` outlasts it
    final: dict[str, float] = field(default_factory=dict)  # microseconds side by side, unless there are newer trials
    trials: dict[str, float | str] = field(default_factory=dict)  # microseconds, or why a schedule was rejected


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    """Users' files hold the names of its fields and of `TuningResult`'s, so none may change."""

    version: Annotated[int, msgspec.Meta(ge=1)]
    results: list[TuningResult]


_in_memory: list[TuningResult] = []  # while there is to be no file


def location() -> Path | None:
    if chosen := os.environ.get("TILEROLLER_TUNED"):
        return None if chosen.lower() == "off" else cache.path_of(os.path.expanduser(chosen))
    return cache.folder("tuned.json")


def all_results() -> list[TuningResult]:
    """For calls, which a file that cannot be read must not stop. Each new size asks, so having none must be quick."""
    if (path := location()) is None:
        return _in_memory
    try:
        status = path.stat() if os.access(path, os.F_OK) else None
    except OSError:
        return []
    return _read_or_warn(path, status.st_ino, status.st_mtime_ns, status.st_size) if status else []


def best_schedule(results: list[TuningResult], gpu: str | None, key: Key) -> Schedule | None:
    """Where there is no `gpu`, as ahead of time, any of the target's will do."""
    for result in reversed(results):
        if result.best and result.kernel == key and gpu in (None, result.gpu):
            with suppress(Error):
                return read_schedule(result.best)
    return None


@contextmanager
def editing(gpu: str, key: Key) -> Iterator[TuningResult]:
    """The result as it is stored now. Other processes wait until it has been stored again."""
    from filelock import FileLock, Timeout  # slow to import

    if (path := location()) is None:
        yield _find(_in_memory, gpu, key)
        return
    path = Path(os.path.realpath(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
            results = read(path)
            yield _find(results, gpu, key)
            document = msgspec.to_builtins(_Document(VERSION, results))
            if len(data := json.dumps(document, indent=2).encode() + b"\n") > _LARGEST:
                raise Error(f"{path} is full, at {_LARGEST >> 20} MiB; set TILEROLLER_TUNED to another file")
            write_atomically(path, data)
    except Timeout:
        raise Error(f"another process has held {path}.lock for {_LOCK_SECONDS} s; try again when it ends") from None
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}; set TILEROLLER_TUNED to another file") from None


def _find(results: list[TuningResult], gpu: str, key: Key) -> TuningResult:
    for result in results:
        if (result.gpu, result.kernel) == (gpu, key):
            return result
    results.append(TuningResult(gpu, key))
    return results[-1]


@lru_cache(maxsize=4)
def _read_or_warn(path: Path, *status: int) -> list[TuningResult]:
    """`status` only tells the cache when the file has changed."""
    try:
        return read(path)
    except Error as error:
        warnings.warn(f"tileroller is using default schedules: {error}", stacklevel=1)
        return []


def read(path: Path) -> list[TuningResult]:
    try:
        if not path.exists():
            return []
        if not path.is_file() or path.stat().st_size > _LARGEST:
            raise ValueError(f"it is no regular file of up to {_LARGEST >> 20} MiB")
        # Some editors save UTF-16 or add a byte order mark, which `json` reads and `msgspec.json` does not.
        return _results(json.loads(data)) if (data := path.read_bytes()).strip() else []
    except (OSError, ValueError, msgspec.ValidationError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Error(
            f"cannot read the tuning results in {path}: {cause}. The file is left as it is; "
            "repair it, move it away, or set TILEROLLER_TUNED to another"
        ) from None


def _results(document: object) -> list[TuningResult]:
    match document:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"it has version {version}, from a newer tileroller, and this one reads up to {VERSION}")
    return msgspec.convert(document, _Document).results
