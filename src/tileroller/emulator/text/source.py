"""Finds the kernel's code, descriptor and metadata in an assembly text."""

import re
from dataclasses import dataclass
from typing import Any

from tileroller.emulator.hardware.targets import TARGETS, Feature, Target
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.metadata import read_metadata
from tileroller.errors import EmulatorError

_COMMENT = re.compile(r"(?:;|//)[^\n]*|/\*.*?(?:\*/|(\Z))", re.DOTALL)
_LABEL = re.compile(r"([\w.$]+):\s*")
_TARGET = re.compile(r'"(?:amdgcn|amdgpu[\w.]+)-amd-amdhsa-\w*-(\w+)((?::\w+[+-])*)"')
_LONGEST_CODE_LINE = 2000
_LONGEST_QUOTE = 200
_LONGEST_MESSAGE = 600

_ENDS_CODE = frozenset({".section", ".rodata", ".data", ".size", ".amdhsa_kernel"})
_EMITS_NO_CODE = frozenset({".text", ".p2align", ".globl", ".global", ".protected", ".type", ".set", ".loc", ".file"})

Line = tuple[int, str]  # with its number


@dataclass(frozen=True)
class Source:
    lines: list[str]
    target: Target
    settings: dict[Feature, bool]  # those that the target's name turns on or off
    name: str
    code: list[Line]  # bare instructions
    labels: dict[str, int]  # to an index into `code`
    descriptor_line: int
    descriptor: dict[str, Line]  # directive without ".amdhsa_", to its value
    metadata_line: int
    metadata: dict[str, Any]

    def quote(self, line: int) -> str:
        return _quote(self.lines, line)

    def error(self, line: int, message: object) -> EmulatorError:
        return _error(self.lines, line, message)

    def line_of_key(self, key: str) -> int:
        """The first line of the metadata that has a key, or else the line that opens the metadata."""
        later = range(self.metadata_line, len(self.lines) + 1)
        return next((number for number in later if f"{key}:" in self.lines[number - 1]), self.metadata_line)


def _clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}...{text[-longest // 2 :]}"


def _quote(lines: list[str], line: int) -> str:
    return f"line {line} `{_clipped(' '.join(lines[line - 1].split()), _LONGEST_QUOTE)}`"


def _error(lines: list[str], line: int, message: object) -> EmulatorError:
    return EmulatorError(f"{_quote(lines, line)}: {_clipped(str(message), _LONGEST_MESSAGE)}")


def read_source(assembly: str) -> Source:
    lines = assembly.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    try:
        return _read(lines)
    except Objection as objection:
        raise _error(lines, objection.line, objection) if objection.line else EmulatorError(str(objection)) from None


def _read(lines: list[str]) -> Source:
    numbered = list(enumerate(lines, 1))
    start, end, _ = _block(numbered, "amdgpu_metadata")
    bare = _without_comments([*lines[:start], *[""] * (end + 1 - start), *lines[end + 1 :]])
    target, settings = _read_target(bare)
    first, last, name = _block(bare, "amdhsa_kernel")
    code, labels = _read_code(bare, name, bare[first][0])
    descriptor = _descriptor_fields(bare[first + 1 : last])
    metadata = read_metadata("\n".join(lines[start + 1 : end]), name, start + 1)
    return Source(lines, target, settings, name, code, labels, bare[first][0], descriptor, start + 1, metadata)


def _without_comments(lines: list[str]) -> list[Line]:
    text = "\n".join(lines)

    def blank(found: re.Match[str]) -> str:
        if found[1] is not None:
            raise Objection("the comment is never closed", text.count("\n", 0, found.start()) + 1)
        return "\n" * found[0].count("\n")

    stripped = (line.strip() for line in _COMMENT.sub(blank, text).split("\n"))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def _the_directive(lines: list[Line], name: str, needed_by: int | None = None) -> tuple[int, str]:
    """The index and the argument of a directive that must appear once. Its absence is blamed on line `needed_by`."""
    found = [index for index, (_, line) in enumerate(lines) if name in line and line.split(None, 1)[0] == name]
    if len(found) != 1:
        raise Objection(
            f"the assembly must have one {name}, and has {len(found)}", lines[found[1]][0] if found else needed_by
        )
    return found[0], lines[found[0]][1].replace(name, "", 1).strip()


def _block(lines: list[Line], name: str) -> tuple[int, int, str]:
    """The indices of the directives that open and close a block, and the argument of the first."""
    start, argument = _the_directive(lines, f".{name}")
    end, _ = _the_directive(lines, f".end_{name}", needed_by=lines[start][0])
    if end < start:
        raise Objection(f"this comes before .{name}", lines[end][0])
    return start, end, argument


def _read_target(bare: list[Line]) -> tuple[Target, dict[Feature, bool]]:
    index, argument = _the_directive(bare, ".amdgcn_target")
    found = _TARGET.fullmatch(argument)
    if not found or found[1] not in TARGETS:
        raise Objection(f"this target is not emulated; these are: {', '.join(TARGETS)}", bare[index][0])
    target, settings = TARGETS[found[1]], {}
    for setting in found[2].split(":")[1:]:
        feature = {"xnack": Feature.XNACK, "sramecc": Feature.SRAMECC}.get(setting[:-1])
        if feature is None or feature in settings or not target.has(feature):
            raise Objection(f"{setting} is a wrong or repeated setting for {target.name}", bare[index][0])
        settings[feature] = setting[-1] == "+"
    return target, settings


def _descriptor_fields(block: list[Line]) -> dict[str, Line]:
    fields: dict[str, Line] = {}
    for number, line in block:
        found = re.fullmatch(r"\.amdhsa_(\w+)\s+(\S.*)", line)
        if not found or found[1] in fields:
            raise Objection("a malformed or repeated descriptor field", number)
        fields[found[1]] = number, found[2]
    return fields


def _read_code(bare: list[Line], name: str, descriptor_line: int) -> tuple[list[Line], dict[str, int]]:
    start = next((index for index, (_, line) in enumerate(bare) if line.startswith(name + ":")), None)
    if start is None:
        raise Objection("the assembly has no label for this kernel", descriptor_line)
    code: list[Line] = []
    labels: dict[str, int] = {}
    for number, line in bare[start:]:
        if len(line) > _LONGEST_CODE_LINE:
            raise Objection(f"a line of code has at most {_LONGEST_CODE_LINE} characters before its comment", number)
        while ":" in line and (found := _LABEL.match(line)):
            if found[1] in labels:
                raise Objection("the label is defined twice", number)
            labels[found[1]] = len(code)
            line = line[found.end() :]
        if line.startswith("."):
            directive = line.split()[0]
            if directive in _ENDS_CODE:
                break
            if directive not in _EMITS_NO_CODE and not directive.startswith(".cfi_"):
                raise Objection("this directive is not supported among code", number)
        elif not line.isascii():
            stray = next(character for character in line if not character.isascii())
            raise Objection(f"the character U+{ord(stray):04X} is not ASCII", number)
        elif line:
            code.append((number, line))
    if not code:
        raise Objection("the kernel has no instructions", bare[start][0])
    return code, labels
