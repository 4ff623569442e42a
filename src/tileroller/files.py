"""Writing a file so that nobody ever sees half of it."""

from pathlib import Path
from uuid import uuid4


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
