"""Users' files: read up to a limit, and written whole or not at all."""

from pathlib import Path

from tileroller.errors import Error
from tileroller.files import write_atomically


def read_file(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise Error(f"{path} is larger than the limit of {limit >> 20} MiB")
    return data


def write_file(path: Path, data: bytes) -> None:
    try:
        if path.exists() and not path.is_file():
            raise Error(f"cannot write {path}: it is not a regular file")
        write_atomically(path.resolve(), data)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
