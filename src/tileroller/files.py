"""Writing a file so that nobody ever sees half of it."""

import shutil
from contextlib import suppress
from pathlib import Path
from uuid import uuid4


def write_atomically(path: Path, data: bytes) -> None:
    """A file that is there already keeps its permissions."""
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        with suppress(OSError):  # there is no such file, or its file system has no permissions
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
