"""rocRoller's YAML files. Solutions, problems and results are read in both forms, and written in the newer one."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from tileroller.api.user_files import read_file
from tileroller.cli.gemm.settings import BY_KEY, PROBLEM, RUN, SOLUTION, TYPES, Settings, keys
from tileroller.cli.gemm.value_types import BOOLEAN, Initialisation, folded, suggestion
from tileroller.cli.yaml_nodes import root_of
from tileroller.errors import Error
from tileroller.targets import find_target

_LARGEST = 2**20
_SECTIONS = ("problem", "solution", "benchmark", "types", "architecture")
_MODES = ("Sramecc", "Xnack")
# What a file records about a run that is over.
_RECORDS = (
    "resultType", "client", "version", "kernelGenerate", "kernelAssemble", "kernelExecute", "checked", "correct",
    "rnorm", "sgprCount", "vgprCount", "agprCount", "ldsBytes",
)  # fmt: skip
_KEYS = {folded(key): key for key in (*BY_KEY, *_SECTIONS, *_MODES, *_RECORDS, "ArchString")}
_TYPE_HINTS = ("scaleShuffleTileA", "scaleShuffleTileB", "scalePreTileA", "scalePreTileB", "pretileA", "pretileB")
_SOLUTION_HINTS = (
    "padLDS_A", "padLDS_B", "prefetchLDSFactor", "prefetchMixMemOps", "betaInFma", "schedulerCost", "tailLoops",
    "swizzleScale", "swizzleTileSize", "prefetchScale",
)  # fmt: skip
_OPEN = {"numWGs": 0} | {f"workgroup_cluster_size_{axis}": 0 for axis in "xyz"}  # elsewhere -1 leaves a choice open


def read(path: Path) -> dict[str, Any]:
    """The settings that a file gives."""
    return parse(read_file(path, _LARGEST), path)


def parse(data: bytes, path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    lines: dict[str, int] = {}
    try:
        for key, text, line in _entries(root_of(data, path), path, ()):
            kind = BOOLEAN if key in _MODES else BY_KEY[key].kind
            value = kind.read(text, f"{path}, line {line}: {key}")
            if values.setdefault(key, value) != value:
                raise Error(f"{path} gives {key} different values, on lines {lines[key]} and {line}; keep one")
            lines[key] = line
    except RecursionError:
        raise Error(f"{path} is nested too deeply") from None
    modes = [f"{mode.lower()}+" for mode in _MODES if values.pop(mode, False)]
    if arch := values.pop("arch", None):
        values["arch"] = find_target(":".join(dict.fromkeys([*arch.split(":"), *modes]))).name
    return values


def _entries(node: yaml.Node, path: Path, within: tuple[str, ...]) -> Iterator[tuple[str, str, int]]:
    """The key, text and line of each setting. A key means the same in whichever section it stands."""
    if not isinstance(node, yaml.MappingNode):
        raise Error(f"{path}, line {node.start_mark.line + 1}: expected lines of `key: value`, such as `mac_m: 64`")
    sections = set(within)
    for name, value in node.value:
        line, text = name.start_mark.line + 1, name.value if isinstance(name, yaml.ScalarNode) else "..."
        where = f"{path}, line {line}"
        if (key := _KEYS.get(folded(text.strip()))) is None:
            raise Error(f"{where}: there is no key {text!r:.60}{suggestion(text, _KEYS.values())}")
        if key == "ArchString" or (key == "architecture" and isinstance(value, yaml.ScalarNode) and value.value):
            key = "arch"
        if key in _SECTIONS:
            if key in sections:
                raise Error(f"{where}: {key} appears twice; keep one")
            sections.add(key)
            yield from _entries(value, path, (*within, key)) if value.value else ()
        elif key not in _RECORDS:
            yield key, _text(value, key, where), line


def _text(node: yaml.Node, key: str, where: str) -> str:
    """As it would be given to the flag."""
    if isinstance(node, yaml.ScalarNode):
        return str(node.value)
    items = node.value
    if isinstance(node, yaml.MappingNode):
        sides = {name.value.lower(): item for name, item in node.value if isinstance(name, yaml.ScalarNode)}
        items = [sides[side] for side in "mknl"] if key == "swizzleTileSize" and set(sides) == set("mknl") else [node]
    if not all(isinstance(item, yaml.ScalarNode) for item in items):
        raise Error(f"{where}: {key} should be {BY_KEY[key].kind.advice if key in BY_KEY else BOOLEAN.advice}")
    return ",".join(item.value for item in items)


def dump(document: Mapping[str, Any]) -> bytes:
    return yaml.safe_dump(document, sort_keys=False, explicit_start=True, explicit_end=True).encode()


def solution(settings: Settings) -> dict[str, Any]:
    processor, *modes = settings["arch"].split(":")
    architecture = {"ArchString": processor, **{mode: f"{mode.lower()}+" in modes for mode in _MODES[::-1]}}
    return {
        "architecture": architecture | _section(settings, "AsicRevisionId"),
        **_section(settings, *keys(*SOLUTION), *_SOLUTION_HINTS),
        "types": _types(settings),
        "version": "tileroller",
    }


def problem(settings: Settings) -> dict[str, Any]:
    return {**_section(settings, *keys(*PROBLEM), "workgroupMappingDim"), "types": _types(settings)}


def run_parameters(settings: Settings) -> dict[str, Any]:
    return _section(settings, *keys(*RUN))


def result(settings: Settings, measured: Mapping[str, Any]) -> dict[str, Any]:
    benchmark = {**_section(settings, "device", "numWarmUp", "numOuter", "numInner", *keys(*RUN)), **measured}
    return {"resultType": "GEMM", "problem": problem(settings), "solution": solution(settings), "benchmark": benchmark}


def _types(settings: Settings) -> dict[str, Any]:
    return _section(settings, *keys(*TYPES), *_TYPE_HINTS)


def _section(settings: Settings, *names: str) -> dict[str, Any]:
    return {key: _written(key, settings[key]) for key in names}


def _written(key: str, value: Any) -> Any:
    match value:
        case None:
            return _OPEN.get(key, -1)
        case Initialisation():
            return str(value)
        case tuple():
            return dict(zip("mknl", value, strict=True)) if key == "swizzleTileSize" else list(value)
    return value
