"""The files that a command line asks for. They are named and checked before any work starts."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

import click

from tileroller.api.saved.archive import LARGEST
from tileroller.api.saved.listing import is_unedited
from tileroller.api.user_files import check_destination, read_file, write_file
from tileroller.cli.gemm.flags import CommandLine
from tileroller.cli.gemm.problem import GemmProblem
from tileroller.cli.gemm.translation import Note
from tileroller.codegen import assembler
from tileroller.errors import Error
from tileroller.files import is_read_only

_NEEDS = {
    "asm": ("generate",),
    "co": ("generate",),
    "graph": ("generate",),
    "yaml": ("validate", "benchmark"),
    "load": ("validate", "benchmark"),
}
_BESIDE = {"co": ".co", "solution": ".yaml", "parameters": "_runParameters.yaml"}
_HEADING = b"# tileroller gemm generate has written this, and will write over it"
_HEADED = re.compile(re.escape(_HEADING) + rb"(?: while its checksum is (\d+))?\.\n(.*)", re.DOTALL)
_INPUTS = ("load", "loadRunParams")


class Outputs:
    """Each has a role: a flag, a command, or "solution" and "parameters" for the two that go beside a kernel."""

    def __init__(
        self, line: CommandLine, commands: Mapping[str, Path | None], problem: GemmProblem, note: Note
    ) -> None:
        for flag, needed in _NEEDS.items():
            if flag in line.files and not commands.keys() & set(needed):
                raise Error(f"--{flag} belongs to {' or '.join(needed)}; add that command")
        suffixes = {"asm": ".ptx" if problem.target.language == "ptx" else ".s", "co": ".co", "graph": ".dot"}
        asked = {flag: path or Path(_stem(problem) + suffixes[flag]) for flag, path in line.files.items()}
        asked |= {name: path for name, path in commands.items() if path and name != "info"}
        self._paths = {role: path for role, path in asked.items() if role not in _INPUTS}
        taken = {os.path.realpath(path): "config" for path in line.configs}
        taken |= {os.path.realpath(path): role for role, path in asked.items() if role in _INPUTS}
        for role, path in self._paths.items():
            if (other := taken.setdefault(os.path.realpath(path), role)) != role:
                raise Error(f"{path} is given for both {other} and {role}; use different files")
            check_destination(path)
            if role in ("asm", "co") and line.files[role] is None and not _is_replaceable(path, role):
                raise Error(f"{path} is not as generate wrote it; to write over it, give its name after --{role}")
        if kernel := self._paths.get("co", self._paths.get("asm")):
            for role, ending in _BESIDE.items():
                if role in self._paths or (role == "co" and not assembler(problem.target)):
                    continue
                path = kernel.with_name(kernel.stem + ending)
                if os.path.realpath(path) in taken or not _is_replaceable(path, role):
                    note(f"{path} is in use, is read-only or is not as generate wrote it, so it is left as it is")
                else:
                    self._paths[role] = path

    def __contains__(self, role: str) -> bool:
        return role in self._paths

    def write(self, role: str, data: bytes) -> None:
        """If that file is wanted."""
        if role in self._paths:
            if role in ("solution", "parameters"):
                data = b"%s while its checksum is %d.\n%s" % (_HEADING, zlib.crc32(data), data)
            write_file(self._paths[role], data)
            click.echo(f"wrote      {click.format_filename(self._paths[role])}")


def _stem(problem: GemmProblem) -> str:
    settings = problem.settings
    types = [settings[f"type_{name}"] for name in "ABCD"]
    return "_".join(["GEMM", settings["trans_A"] + settings["trans_B"], *types, problem.target.processor])


def _is_replaceable(path: Path, role: str) -> bool:
    """A file that nobody has named takes the place only of one like itself, which nobody has edited."""
    if not os.path.isfile(path):
        return not os.path.lexists(path)
    if is_read_only(path):
        return False
    data = read_file(path, LARGEST)
    if role in ("asm", "co"):
        return is_unedited(data)
    headed = _HEADED.fullmatch(data)
    return headed is not None and headed[1] in (None, b"%d" % zlib.crc32(headed[2]))
