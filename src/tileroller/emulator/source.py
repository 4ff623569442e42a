"""Finds the kernel's code, descriptor and metadata in an assembly text."""

import re
from dataclasses import dataclass
from typing import Any

import yaml  # type: ignore[import-untyped, unused-ignore]

from tileroller.emulator.targets import TARGETS, Feature, Target
from tileroller.errors import EmulatorError

_COMMENT = re.compile(r";|//")
_BLOCK_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_LABEL = re.compile(r"([\w.$]+):\s*")
_METADATA = re.compile(r"^[ \t]*\.amdgpu_metadata\b[^\n]*(.*?)^[ \t]*\.end_amdgpu_metadata\b", re.DOTALL | re.MULTILINE)
_TARGET = re.compile(r'"amdgcn-amd-amdhsa-\w*-(\w+)((?::\w+[+-])*)"')
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_ENDS_CODE = frozenset({".section", ".rodata", ".data", ".size", ".amdhsa_kernel"})
_EMITS_NO_CODE = frozenset({".text", ".p2align", ".globl", ".global", ".protected", ".type", ".set", ".loc", ".file"})


@dataclass(frozen=True)
class Source:
    lines: list[str]
    target: Target
    settings: dict[Feature, bool]  # those that the target's name turns on or off
    name: str
    code: list[tuple[int, str]]  # line number and bare instruction
    labels: dict[str, int]  # to an index into `code`
    descriptor: dict[str, tuple[int, str]]  # directive without ".amdhsa_", to line number and value
    metadata: dict[str, Any]

    def quote(self, line: int) -> str:
        return _quote(self.lines, line)


def _quote(lines: list[str], line: int) -> str:
    return f"line {line} `{' '.join(lines[line - 1].split())}`"


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")


def read_source(assembly: str) -> Source:
    lines = assembly.split("\n")
    text = _BLOCK_COMMENT.sub(_blank, _METADATA.sub(_blank, assembly))
    bare = [(number, _COMMENT.split(line, 1)[0].strip()) for number, line in enumerate(text.split("\n"), 1)]
    bare = [(number, line) for number, line in bare if line]
    directives = [(number, line) for number, line in bare if line[0] == "."]
    target, settings = _read_target(directives)
    name, descriptor = _read_descriptor(directives, lines)
    code, labels = _read_code(bare, name, lines)
    return Source(lines, target, settings, name, code, labels, descriptor, _read_metadata(assembly, name))


def _the_directive(directives: list[tuple[int, str]], name: str) -> tuple[int, str]:
    """The index and the argument of a directive that must appear once."""
    found = [
        (index, line[len(name) :].strip()) for index, (_, line) in enumerate(directives) if line.split()[0] == name
    ]
    if len(found) != 1:
        raise EmulatorError(f"the assembly must have one {name}, and has {len(found)}")
    return found[0]


def _read_target(directives: list[tuple[int, str]]) -> tuple[Target, dict[Feature, bool]]:
    _, argument = _the_directive(directives, ".amdgcn_target")
    found = _TARGET.fullmatch(argument)
    if not found or found[1] not in TARGETS:
        raise EmulatorError(f"the target {argument} is not emulated; these are: {', '.join(TARGETS)}")
    target, settings = TARGETS[found[1]], {}
    for setting in found[2].split(":")[1:]:
        feature = {"xnack": Feature.XNACK, "sramecc": Feature.SRAMECC}.get(setting[:-1])
        if feature is None or feature in settings or not target.has(feature):
            raise EmulatorError(f"the target {argument} has a wrong or repeated setting, {setting}")
        settings[feature] = setting[-1] == "+"
    return target, settings


def _read_descriptor(directives: list[tuple[int, str]], lines: list[str]) -> tuple[str, dict[str, tuple[int, str]]]:
    start, name = _the_directive(directives, ".amdhsa_kernel")
    end, _ = _the_directive(directives, ".end_amdhsa_kernel")
    fields: dict[str, tuple[int, str]] = {}
    for number, line in directives[start + 1 : end]:
        found = re.fullmatch(r"\.amdhsa_(\w+)\s+(.+)", line)
        if not found or found[1] in fields:
            raise EmulatorError(f"{_quote(lines, number)}: a malformed or repeated descriptor field")
        fields[found[1]] = number, found[2]
    return name, fields


def _read_code(
    bare: list[tuple[int, str]], name: str, lines: list[str]
) -> tuple[list[tuple[int, str]], dict[str, int]]:
    start = next((index for index, (_, line) in enumerate(bare) if line.startswith(name + ":")), None)
    if start is None:
        raise EmulatorError(f"the assembly has no label for the kernel {name}")
    code: list[tuple[int, str]] = []
    labels: dict[str, int] = {}
    for number, line in bare[start:]:
        while found := _LABEL.match(line):
            if found[1] in labels:
                raise EmulatorError(f"{_quote(lines, number)}: the label is defined twice")
            labels[found[1]] = len(code)
            line = line[found.end() :]
        if line.startswith("."):
            directive = line.split()[0]
            if directive in _ENDS_CODE:
                break
            if directive not in _EMITS_NO_CODE:
                raise EmulatorError(f"{_quote(lines, number)}: this directive is not supported among code")
        elif line:
            code.append((number, line))
    return code, labels


def _read_metadata(assembly: str, name: str) -> dict[str, Any]:
    found = _METADATA.search(assembly)
    if not found:
        raise EmulatorError("the assembly has no .amdgpu_metadata block")
    try:
        kernels = yaml.load(found[1], _YAML_LOADER)["amdhsa.kernels"]
        return next(dict(kernel) for kernel in kernels if kernel[".name"] == name)
    except yaml.YAMLError as error:
        raise EmulatorError(f"the metadata is not YAML: {error}") from None
    except (KeyError, TypeError, StopIteration):
        raise EmulatorError(f"the metadata has no entry in amdhsa.kernels with the .name {name}") from None
