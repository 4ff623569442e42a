"""A kernel as text to edit: the assembly of its main launch, and a last line with all else that a ZIP would hold."""

import json
import re
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Mapping
from pathlib import Path

from tileroller.api.saved import description
from tileroller.api.saved.contents import Contents
from tileroller.api.saved.description import LaunchSource
from tileroller.api.saved.schema import Description
from tileroller.api.user_files import with_plain_line_ends
from tileroller.codegen.ptx.assemble import assemble
from tileroller.codegen.stored import schema
from tileroller.errors import Error, Unfit
from tileroller.targets import find_target

SUFFIXES = ".s", ".ptx"
_LINE = re.compile(rb"\n// tileroller (?:gemm --load )?reads this line: (.*)")
_ELF = b"\x7fELF"


def write_listing(contents: Contents, *, as_binary: bool = False, gemm: Mapping[str, object] | None = None) -> bytes:
    """To an assembler the line is a comment, and a loader never reads past the end of the ELF file."""
    record, sources = description.record(contents), [code.assembly for code in contents.codes]
    body = contents.code.binary() if as_binary else sources.pop(_main_launch(record)).encode()
    described = description.as_json(record) | ({"gemm": gemm} if gemm else {})
    line = json.dumps(described | {"sources": sources, "checksum": zlib.crc32(body)}, separators=(",", ":"))
    reader = "tileroller gemm --load" if gemm else "tileroller"
    return body + f"\n// {reader} reads this line: {line}\n".encode()


def is_listing(data: bytes) -> bool:
    return _LINE.search(data) is not None


def is_unedited(data: bytes) -> bool:
    found = _LINE.search(data)
    return found is not None and data.endswith(b'"checksum":%d}\n' % zlib.crc32(data[: found.start()]))


def read_listing(data: bytes, path: Path) -> tuple[Contents, schema.Json]:
    """Also gives what `tileroller gemm` has added, if anything."""
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    if not data.startswith(_ELF):
        data = with_plain_line_ends(data)
    if not (found := _LINE.search(data)):
        raise Error(
            f"{path} lacks the last line, which has the formula and says how to launch it: it is cut short, or is bare "
            "assembly. A kernel's save('NAME.s') writes that line, and so does `tileroller gemm generate --asm`"
        )
    try:
        described = json.loads(found[1])
        parsed = description.parse(described)
        launches, texts, main = parsed.launches, described.get("sources"), _main_launch(parsed)
        binary = data[: found.start()] if data.startswith(_ELF) else b""
        if binary and zlib.crc32(binary) != described.get("checksum"):
            raise Error("the binary has been changed; edit and load the assembly instead")
        if not isinstance(texts, list) or [type(text) for text in texts] != [str] * (len(launches) - (not binary)):
            raise Error("its last line is damaged")
        if not binary:
            texts.insert(main, _LINE.sub(b"\n", data).decode("utf-8-sig", "replace"))
        binaries = [binary if number == main else b"" for number in range(len(launches))]
        return description.read(parsed, list(map(_source, launches, texts, binaries))), described.get("gemm")
    except (ValueError, RecursionError):
        raise Error(
            f"the last line of {path} is damaged or cut short; write the file again, and leave that line alone"
        ) from None
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from None


def _main_launch(described: Description) -> int:
    return sum(step.launches for step in described.steps[: described.main + 1]) - 1


def _source(launch: schema.Code, text: str, binary: bytes) -> LaunchSource:
    target = find_target(launch.target)
    if binary or target.language != "ptx":
        return LaunchSource(text, binary)
    starting_registers = launch.registers.vector if "setmaxnreg" in text else None  # waves that trade count on these
    try:
        return LaunchSource(text, assemble(text, target.name, starting_registers)[0])
    except Unfit as error:  # whose first line, if there are more, is advice on schedules
        messages = re.sub(r"ptxas \S*/kernel\.ptx, ", "", str(error).split("\n", 1)[-1])
        raise Error(f"it does not assemble:\n{messages}") from None
