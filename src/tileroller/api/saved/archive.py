"""The file: a ZIP archive of `kernel.json`, `kernel.h`, and the assembly and binary of each launch."""

import json
import os
import zlib
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from tileroller.api.saved import description, listing
from tileroller.api.saved.contents import Contents
from tileroller.api.saved.header import c_header
from tileroller.api.saved.schema import Description
from tileroller.api.user_files import read_file, with_plain_line_ends, write_file
from tileroller.codegen.stored.schema import Json
from tileroller.errors import Error
from tileroller.targets import find_target

LARGEST = 64 * 2**20  # of the file, and of its members together
_DESCRIPTION = "kernel.json"
_ZIP = b"PK\x03\x04"


def save(contents: Contents, path: object, c_name: str | None = None) -> None:
    """The header calls the kernel `c_name`, or else as its function is called."""
    destination = _as_path(path)
    as_text = destination.suffix in listing.SUFFIXES
    write_file(destination, listing.write_listing(contents) if as_text else _zipped(contents, c_name))


def _zipped(contents: Contents, c_name: str | None) -> bytes:
    described = description.record(contents)
    names = _member_names(described)
    members = {
        _DESCRIPTION: _readable(description.as_json(described)).encode(),
        "kernel.h": c_header(contents, c_name or contents.interface.name, [binary for _, binary in names]).encode(),
    }
    for code, (text, binary) in zip(contents.codes, names, strict=True):
        members |= {text: code.assembly.encode(), binary: code.binary()}
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for name, data in members.items():
            entry = ZipInfo(name)  # with no date, so that one kernel always gives the same bytes
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, ZIP_DEFLATED)
    return buffer.getvalue()


def read_contents(path: object) -> Contents:
    """Of an archive or a listing, whatever its name."""
    data = read_file(source := _as_path(path), LARGEST)
    if not data.startswith(_ZIP) and (source.suffix in listing.SUFFIXES or listing.is_listing(data)):
        return listing.read_listing(data, source)[0]
    try:
        return _contents(ZipFile(BytesIO(data)))
    except (BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise Error(f"{path} is damaged, or is no saved kernel: {error}") from None
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from None


def _contents(archive: ZipFile) -> Contents:
    entries = {entry.filename: entry for entry in archive.infolist()}
    if sum(entry.file_size for entry in entries.values()) > LARGEST:
        raise Error(f"unpacked, it is larger than the limit of {LARGEST >> 20} MiB")

    def member(name: str) -> bytes:
        if name not in entries or entries[name].compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise Error(f"it has no {name} that is stored or deflated")
        with archive.open(entries[name]) as file:
            return file.read(entries[name].file_size + 1)

    described = description.parse(json.loads(member(_DESCRIPTION)))
    names = _member_names(described)
    sources = [
        description.LaunchSource(with_plain_line_ends(member(text)).decode(), member(code)) for text, code in names
    ]
    return description.read(described, sources)


def _member_names(described: Description) -> list[tuple[str, str]]:
    """Of the text and the binary of each launch."""
    stems: list[str] = []
    for number, step in enumerate(described.steps):
        stems += [f"copy{len(stems) + i}" for i in range(step.launches - 1)]
        stems.append("kernel" if number == described.main else f"launch{len(stems)}")
    is_ptx = find_target(described.launches[0].target).language == "ptx"
    return [(f"{stem}.ptx", f"{stem}.cubin") if is_ptx else (f"{stem}.s", f"{stem}.co") for stem in stems]


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise Error(f"the path is {path!r:.60}; give a string or a Path")
    return Path(path)


def _readable(data: Json, indent: str = "") -> str:
    """What fits on a line stays on one."""
    line, inner = json.dumps(data), indent + "  "
    if len(inner + line) <= 110 or not isinstance(data, dict | list | tuple):
        return line
    if isinstance(data, dict):
        items = [f"{json.dumps(key)}: {_readable(value, inner)}" for key, value in data.items()]
    else:
        items = [_readable(item, inner) for item in data]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{line[-1]}"
