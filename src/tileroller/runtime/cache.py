"""Generated code on disk, so that a new process need not compile it again.

An entry is one file: a checksum, a line of JSON, and the binary. Files are only ever replaced whole, so processes
need no lock. Anything that goes wrong here costs a compilation and nothing more.
"""

import os
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

import msgspec

from tileroller.codegen import Code
from tileroller.codegen.stored import restore, store
from tileroller.errors import Error
from tileroller.expr import Expr
from tileroller.files import write_atomically
from tileroller.numerics.types import DType
from tileroller.targets import Target

MOST_BYTES = 2**28
_CHECKSUM_BYTES = 32

# Tells tileroller's versions apart. It is read on import, as an upgrade may replace the files under a running process.
SOURCE_DIGEST = sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).hexdigest()


path_of = lru_cache(maxsize=16)(Path)  # making one takes a tenth of what a call on new sizes may


def folder(*inside: str) -> Path | None:
    """Where tileroller keeps things, or a path in there, unless that is switched off.

    `platformdirs` would take several times as long in each call on new sizes, and would move `tuned.json` on macOS.
    """
    if chosen := os.environ.get("TILEROLLER_CACHE"):
        return None if chosen.lower() == "off" else path_of(os.path.expanduser(chosen), *inside)
    return path_of(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tileroller", *inside)


def entry(*inputs: object) -> Path | None:
    """The file for the code that this version of the compiler makes of `inputs`."""
    root = folder()
    return root and root / "kernels" / f"{_fingerprint((SOURCE_DIGEST, *inputs), {})}.kernel"


def load(path: Path) -> Code | None:
    with suppress(OSError, Error):
        content = path.read_bytes()
        checksum, rest = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == _checksum(path, rest):
            with suppress(OSError):
                os.utime(path)  # the least recently used go first
            description, _, binary = rest.partition(b"\n")
            return restore(msgspec.json.decode(description), binary)
    return None


def save(path: Path, code: Code) -> None:
    description, binary = store(code)
    with suppress(OSError, UnicodeEncodeError):  # the name of a user's file need not be UTF-8
        rest = msgspec.json.encode(description) + b"\n" + binary
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, _checksum(path, rest) + rest)
        _trim(path.parent)


def _checksum(path: Path, content: bytes) -> bytes:
    return sha256(path.name.encode() + content).digest()


def _trim(kernels: Path) -> None:
    files = []
    for file in os.scandir(kernels):
        with suppress(FileNotFoundError):  # another process is trimming too
            if file.name.endswith((".kernel", ".partial")):
                files.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
    kept = 0
    for _, size, path in sorted(files, reverse=True):
        if (kept := kept + size) > MOST_BYTES:
            Path(path).unlink(missing_ok=True)


def _fingerprint(value: object, known: dict[Expr, str]) -> str:
    """The same in every process for equal values. An expression's text would leave out its ranges."""
    if isinstance(value, Expr):
        if value not in known:
            parts = value.op, value.args, value.dtype, value.value, value.lo, value.hi, value.multiple, value.stage
            known[value] = _fingerprint(parts, known)
        return known[value]
    if isinstance(value, DType | Target) or not (isinstance(value, tuple) or is_dataclass(value)):
        return repr(value)
    items = value if isinstance(value, tuple) else [getattr(value, field.name) for field in fields(value)]
    return sha256(repr([type(value).__name__, *(_fingerprint(item, known) for item in items)]).encode()).hexdigest()
