"""The files that a command line asks for. They are named and checked before any work starts."""

import os
from collections.abc import Mapping
from pathlib import Path

import click

from tileroller.api.saved.archive import LARGEST
from tileroller.api.user_files import check_destination, read_file, write_file
from tileroller.cli.gemm.flags import CommandLine
from tileroller.cli.gemm.listing import MARK
from tileroller.cli.gemm.problem import GemmProblem
from tileroller.cli.gemm.translation import Note
from tileroller.codegen import assembler
from tileroller.errors import Error

_NEEDS = {
    "asm": ("generate",),
    "co": ("generate",),
    "graph": ("generate",),
    "yaml": ("validate", "benchmark"),
    "load": ("validate", "benchmark"),
}
_BESIDE = {"co": ".co", "solution": ".yaml", "parameters": "_runParameters.yaml"}
_HEADING = b"# tileroller gemm generate has written this, and will write over it.\n"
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
        if kernel := self._paths.get("co", self._paths.get("asm")):
            for role, ending in _BESIDE.items():
                if role in self._paths or (role == "co" and not assembler(problem.target)):
                    continue
                path = kernel.with_name(kernel.stem + ending)
                if os.path.realpath(path) in taken or not _is_replaceable(path):
                    note(f"{path} is in use or was not written by generate, so it is left as it is")
                else:
                    self._paths[role] = path

    def __contains__(self, role: str) -> bool:
        return role in self._paths

    def write(self, role: str, data: bytes) -> None:
        """If that file is wanted."""
        if role in self._paths:
            write_file(self._paths[role], _HEADING + data if role in ("solution", "parameters") else data)
            click.echo(f"wrote      {click.format_filename(self._paths[role])}")


def _stem(problem: GemmProblem) -> str:
    settings = problem.settings
    types = [settings[f"type_{name}"] for name in "ABCD"]
    return "_".join(["GEMM", settings["trans_A"] + settings["trans_B"], *types, problem.target.processor])


def _is_replaceable(path: Path) -> bool:
    """A file that nobody has named takes the place only of one like itself."""
    if not os.path.isfile(path):
        return not os.path.lexists(path)
    data = read_file(path, LARGEST)
    return MARK in data if path.suffix == ".co" else data.startswith(_HEADING)
