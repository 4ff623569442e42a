"""Reading the command line. As in rocRoller's client, flags and commands come in any order."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from tileroller.cli.gemm.settings import BY_KEY, GROUPS, HINTS, Setting
from tileroller.cli.gemm.value_types import TEXT, ValueType, folded, suggestion
from tileroller.errors import Error

COMMANDS = {
    "generate": "Generate the kernel, and print its schedule and registers.",
    "validate": "Run it once, and check every element against float64.",
    "benchmark": "Time it on a GPU, and check the result.",
    "info FILE": "Describe a file from --asm or --co.",
    "example FILE": "Write a solution file.",
    "exampleProblem FILE": "Write a problem file.",
}
_FILE = ValueType("FILE", TEXT.parse, "a file")
_OPTIONAL_FILE = ValueType("[FILE]", TEXT.parse, "a file", bare="")
_FILES = (
    Setting("config", _FILE, help="read a solution, problem or result file; may be repeated"),
    Setting("asm", _OPTIONAL_FILE, help="save the assembly or PTX"),
    Setting("co", _OPTIONAL_FILE, help="save the code object or cubin"),
    Setting("graph", _OPTIONAL_FILE, help="save the kernel graph for Graphviz"),
    Setting("load", _FILE, help="run a file from --asm, which may have been edited, or from --co"),
    Setting("loadRunParams", _FILE, help="read workgroupMappingValue and numWGs"),
    Setting("yaml", _FILE, help="write the result"),
    Setting("timers", _FILE, help="write how long each step took, as CSV"),
)
_FLAGS = BY_KEY | {setting.names: setting for setting in _FILES}
_SPELLED = {"swizzleTileSize": "sts", "numWarmUp": "num_warmup", "numOuter": "num_outer", "numInner": "num_inner"}
_KEYS = {folded(key): key for key in _FLAGS} | {folded(flag): key for key, flag in _SPELLED.items()}
_NAMES = {folded(usage.split()[0]): usage.split()[0] for usage in COMMANDS}
# A flag is --name, -name or a letter such as -M, whose value may follow at once.
_FLAG = re.compile(r"(--[^=]*|-[a-zA-Z]\w+(?<!\d)(?==|$)|-[a-zA-Z])(=?)(.*)", re.DOTALL)


@dataclass
class CommandLine:
    commands: dict[str, Path | None] = field(default_factory=dict)  # each with its file, if it takes one
    settings: dict[str, Any] = field(default_factory=dict)
    configs: list[Path] = field(default_factory=list)
    files: dict[str, Path | None] = field(default_factory=dict)  # None asks for a name to be made up


def parse(arguments: Sequence[str]) -> CommandLine:
    line, words = CommandLine(), deque(arguments)
    while words:
        word = words.popleft()
        if flag := _FLAG.fullmatch(word):
            _take_flag(line, *flag.groups(), words=words)
        elif name := _NAMES.get(folded(word)):
            line.commands.setdefault(name)
        elif waiting := _lacking_files(line):
            line.commands[waiting[0]] = Path(word)
        else:
            raise Error(f"there is no command {word!r:.60}{suggestion(word, _NAMES.values())}")
    if waiting := _lacking_files(line):
        raise Error(f"{waiting[0]} needs a file")
    return line


def _lacking_files(line: CommandLine) -> list[str]:
    return [name for name, path in line.commands.items() if path is None and f"{name} FILE" in COMMANDS]


def _take_flag(line: CommandLine, flag: str, equals: str, text: str, *, words: deque[str]) -> None:
    if (key := _KEYS.get(folded(flag))) is None:
        raise Error(f"there is no flag {flag!r:.60}{suggestion(flag, map(_as_flag, _FLAGS))}")
    kind = _FLAGS[key].kind
    if not equals and not text:
        if words and not _FLAG.fullmatch(words[0]) and folded(words[0]) not in _NAMES:
            text = words.popleft()
        elif kind.bare is None:
            raise Error(f"{flag} needs a value: {kind.advice}")
        else:
            text = kind.bare
    if key in BY_KEY:
        line.settings[key] = kind.read(text, flag)
    elif not text and kind.bare is None:
        raise Error(f"{flag} needs a file")
    elif key == "config":
        line.configs.append(Path(text))
    else:
        line.files[key] = Path(text) if text else None


def _as_flag(key: str) -> str:
    return f"--{_SPELLED.get(key, key)}"


def write_help(formatter: click.HelpFormatter) -> None:
    with formatter.section("Commands, which can be chained (by default, generate benchmark)"):
        formatter.write_dl(list(COMMANDS.items()))
    for title, settings in {"Files": _FILES, **GROUPS}.items():
        with formatter.section(title):
            formatter.write_dl(list(map(_help_row, settings)), col_max=36)


def _help_row(setting: Setting) -> tuple[str, str]:
    flags, form = ", ".join(map(_as_flag, setting.keys)), setting.kind.form
    choices = form.replace("|", ", ") if "|" in form else ""
    default = "" if setting in HINTS or setting.default in (None, False, -1) else f"default {setting.default}"
    described = "; ".join(filter(None, (choices, setting.help, default)))
    return f"{flags} {'NAME' if choices else form}".strip(), described
