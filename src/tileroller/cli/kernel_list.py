"""The list of kernels that `tune` and `build` read. `docs/tuning.md` gives its form."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from unicodedata import normalize

import yaml

from tileroller.api.user_files import read_file
from tileroller.autotune.spelling import FIELDS, read_field
from tileroller.cli.stand_ins import stand_in
from tileroller.cli.yaml_nodes import is_null, root_of, value_of
from tileroller.errors import Error
from tileroller.library.quantized_layouts import LAYOUTS
from tileroller.numerics.types import as_dtype
from tileroller.schedule import Schedule

VERSION = "1"
MOST_KERNELS = 4096
_LARGEST = 2**20
_KEYS = ("name", "kernel", "sizes", "arguments", "out", "schedule")
_LETTERS = "abcdefghijklmnopqrstuvwyz"  # for sizes; x stands between them
_SIZE = "[0-9]{1,13}|[A-WYZ]"
_WORD = r"[\w.]+(?:=[\w×-]+)?"
_ARRAY = re.compile(rf"(\w+) ((?:(?:{_SIZE}) ?[x×] ?)*(?:{_SIZE}))((?: {_WORD})*)", re.IGNORECASE | re.ASCII)
_SWITCHES = ("transposed", "column_blocks", "zeros", "order")
_ARRAY_ADVICE = "give a type and sizes, as in `bf16 128x4096` or `mxfp4 NxK transposed`"


@dataclass(frozen=True)
class Entry:
    name: str
    source: tuple[Path, str] | None  # a file and a variable, unless it is `matmul`
    arguments: Mapping[str, Any]
    out: tuple[Any, ...]
    schedule: Schedule


def read_list(path: Path) -> list[Entry]:
    return _Reader(path).entries(root_of(read_file(path, _LARGEST), path))


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path

    def entries(self, root: yaml.Node) -> list[Entry]:
        if "version" in (top := self._mapping(root)) and (version := self._text(top["version"])) != VERSION:
            raise self._error(top["version"], f"version is {version!r:.20}, and this tileroller reads {VERSION}")
        listed = self._mapping(root, ("version", "kernels")).get("kernels")
        if not isinstance(listed, yaml.SequenceNode) or not listed.value:
            raise self._error(listed or root, "expected `kernels:`, and under it an item `- name: ...` for each")
        entries: dict[str, Entry] = {}
        for node in listed.value:
            for entry in self._expanded(node, MOST_KERNELS - len(entries)):
                if entries.setdefault(_as_in_a_folder(entry.name), entry) is not entry:
                    raise self._error(node, f"the name {entry.name} is taken; give each kernel its own")
        return list(entries.values())

    def _expanded(self, node: yaml.Node, room: int) -> Iterator[Entry]:
        """One for each combination of sizes."""
        keys = self._mapping(node, _KEYS)
        if missing := [key for key in ("name", "arguments") if key not in keys]:
            raise self._error(node, f"this kernel has no `{missing[0]}:`")
        if not _is_word(name := self._text(keys["name"])) or len(name) > 100:
            raise self._error(keys["name"], f"{name!r:.60} names a file, so use up to 100 letters, digits, _ . and -")
        letters = self._mapping(keys.get("sizes"), _LETTERS)
        sizes = {letter.upper(): self._sizes(letter.upper(), value) for letter, value in letters.items()}
        if prod(map(len, sizes.values())) > room:
            raise self._error(node, f"the list has more than {MOST_KERNELS} kernels; split it")
        source, schedule = self._source(keys.get("kernel")), self._schedule(keys.get("schedule"))
        given = self._mapping(keys["arguments"], None if source else ("a", "b", "c", "alpha", "beta", "out_dtype"))
        for combination in product(*sizes.values()):
            chosen = dict(zip(sizes, combination, strict=True))
            suffix = "".join(f"-{letter}{size}" for letter, size in chosen.items() if len(sizes[letter]) > 1)
            arguments = {parameter: self._argument(value, chosen) for parameter, value in given.items()}
            out = tuple(self._argument(value, chosen) for value in self._items(keys.get("out")))
            yield Entry(name + suffix, source, arguments, out, schedule)
        arrays = [_ARRAY.fullmatch(self._text(value)) for value in (*given.values(), *self._items(keys.get("out")))]
        if unused := sizes.keys() - set("".join(array[2].upper() for array in arrays if array)):
            raise self._error(keys["sizes"], f"no array has the size {min(unused)}; use it, or leave it out")

    def _sizes(self, letter: str, node: yaml.Node) -> list[int]:
        texts = [str(self._value(item)) for item in self._items(node)]
        if not texts or not all(re.fullmatch("[0-9]{1,13}", text) for text in texts):
            raise self._error(node, f"{letter} should be a whole number, or a list such as [1, 16, 128]")
        return list(dict.fromkeys(map(int, texts)))

    def _source(self, node: yaml.Node | None) -> tuple[Path, str] | None:
        if node is None or is_null(node) or (text := self._text(node)).lower() == "matmul":
            return None
        file, _, variable = text.rpartition(":")
        if not (file and variable):
            raise self._error(node, f"kernel is {text!r:.60}; give matmul, or a file and a name, as in layers.py:mlp")
        return self._path.parent / file.strip(), _as_in_python(variable.strip())

    def _schedule(self, node: yaml.Node | None) -> Schedule:
        fields = {name: value for name, value in self._mapping(node, FIELDS).items() if not is_null(value)}
        texts = {name: ",".join(str(self._value(item)) for item in self._items(x)) for name, x in fields.items()}
        with self._at(node):
            return Schedule(**{name: read_field(text) for name, text in texts.items()})

    def _argument(self, node: yaml.Node, sizes: Mapping[str, int]) -> Any:
        value, is_quoted = self._value(node), getattr(node, "style", None) is not None
        with self._at(node):
            return _from_text(value, sizes, is_quoted=is_quoted) if isinstance(value, str) else value

    def _mapping(self, node: yaml.Node | None, allowed: Sequence[str] | None = None) -> dict[str, yaml.Node]:
        """Keys that are `allowed` may be in any letter case."""
        if node is None or is_null(node) or not node.value:
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "expected lines of `key: value`")
        found: dict[str, yaml.Node] = {}
        for name, value in node.value:
            key = self._text(name).lower().replace("-", "_") if allowed else _as_in_python(self._text(name))
            if allowed and key not in allowed:
                raise self._error(name, f"there is no key {name.value!r:.60} here; use {', '.join(allowed)}")
            if key in found:
                raise self._error(name, f"{key} appears twice; keep one")
            found[key] = value
        return found

    def _items(self, node: yaml.Node | None) -> list[yaml.Node]:
        if node is None or is_null(node):
            return []
        return node.value if isinstance(node, yaml.SequenceNode) else [node]

    def _text(self, node: yaml.Node) -> str:
        """As it was typed, so that a kernel or a parameter may be called `on`."""
        return " ".join(self._scalar(node).value.split())

    def _value(self, node: yaml.Node) -> str | int | float | bool | None:
        scalar = self._scalar(node)
        with self._at(node):
            return value_of(scalar)

    def _scalar(self, node: yaml.Node) -> yaml.ScalarNode:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, "expected a single value")
        return node

    def _error(self, node: yaml.Node | None, message: object) -> Error:
        return Error(f"{self._path}, line {node.start_mark.line + 1 if node else 1}: {message}")

    @contextmanager
    def _at(self, node: yaml.Node | None) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise self._error(node, error) from None


def _is_word(text: str) -> bool:
    """Letters and digits of any script and `_`, with `.` and `-` after the first."""
    return text[:1] not in ("", ".", "-") and f"_{re.sub('[.-]', '_', text)}".isidentifier()


def _as_in_a_folder(name: str) -> str:
    """Some file systems tell neither letter cases apart, nor the two ways to encode an accent."""
    return normalize("NFC", name).casefold()


def _as_in_python(name: str) -> str:
    """Python reads the identifier µ, the micro sign, as the Greek letter."""
    return normalize("NFKC", name) if name.isidentifier() else name


def _from_text(text: str, sizes: Mapping[str, int], *, is_quoted: bool) -> Any:
    """An array, an element type, or else the string. One without quotes may be a mistyped array or number."""
    if len(text) > 200:
        raise Error(f"the value is too long; {_ARRAY_ADVICE}")
    spaced = " ".join(text.split())
    is_string = is_quoted or (_is_word(text) and not text[0].isdigit())
    if _ARRAY.fullmatch(spaced) or not is_string:
        return _array(spaced, sizes)
    try:
        return as_dtype(text)
    except Error:
        return text


def _array(text: str, sizes: Mapping[str, int]) -> Any:
    if not (match := _ARRAY.fullmatch(text)):
        raise Error(f"{text!r:.60} is no number and no array; {_ARRAY_ADVICE}")
    extents, words = re.findall(_SIZE, match[2].upper()), match[3].lower().split()
    if unknown := [extent for extent in extents if not extent.isdigit() and extent not in sizes]:
        raise Error(f"{unknown[0]} has no value; give it one under `sizes:`")
    settings = dict(word.split("=") for word in words if word.startswith(("block=", "scales=")))
    layouts, switches = [word for word in words if word in LAYOUTS], set(words) & set(_SWITCHES)
    if len(layouts) > 1 or len(settings) + len(layouts) + len(switches) < len(words):
        allowed = f"{', '.join(_SWITCHES)}, block=, scales= and one of {', '.join(LAYOUTS)}"
        raise Error(f"after the sizes may come {allowed}")
    shape = tuple(int(extent) if extent.isdigit() else sizes[extent] for extent in extents)
    array = stand_in(
        match[1],
        shape,
        -2 if "column_blocks" in words else -1,
        *layouts,
        block=_block(settings["block"]) if "block" in settings else None,
        scales=settings.get("scales"),
        zeros="zeros" in words,
        order="order" in words,
    )
    return array.T if "transposed" in words else array


def _block(text: str) -> int | tuple[int, int]:
    if not (match := re.fullmatch("(?:(-?[0-9]{1,13})[x×])?(-?[0-9]{1,13})", text)):
        raise Error(f"block is {text!r:.60}; give a length, or rows and columns as in block=128x128")
    return (int(match[1]), int(match[2])) if match[1] else int(match[2])
