"""Putting the settings together from a loaded kernel, files and flags."""

from collections.abc import Iterable, Mapping
from typing import Any

from tileroller.cli.gemm import documents
from tileroller.cli.gemm.flags import CommandLine
from tileroller.cli.gemm.settings import BY_KEY, HINTS, RUN, SOLUTION, TYPES, Settings, keys
from tileroller.cli.gemm.spellings import overlaid
from tileroller.cli.gemm.translation import Note
from tileroller.errors import Error


def gather(line: CommandLine, loaded: Mapping[str, Any] | None, note: Note) -> Settings:
    """Flags win over files, except for the types. What is compiled into a loaded kernel wins over both."""
    filed = base = Settings(loaded or {})
    for path in line.configs:
        filed = overlaid(filed, documents.read(path))
    if parameters := line.files.get("loadRunParams"):
        if others := (given := documents.read(parameters)).keys() - set(keys(*RUN)):
            raise Error(f"{parameters} has {min(others)}, which is no run parameter; read it with --config")
        filed |= given
    settings = overlaid(filed, line.settings)
    if loaded is None:
        settings = _keeping(keys(*TYPES), filed, settings, "a file's types win over flags", note)
    else:
        settings = _keeping(["arch", *keys(*TYPES, *SOLUTION)], base, settings, "the loaded kernel has it so", note)
    for key in keys(*HINTS):
        if key in line.settings or (not settings.is_default(key) and settings[key] != base[key]):
            note(f"{key} has no meaning here: {BY_KEY[key].help}")
    return settings


def _keeping(names: Iterable[str], earlier: Settings, settings: Settings, reason: str, note: Note) -> Settings:
    for key in names:
        if key in earlier.given and earlier[key] != settings[key]:
            note(f"{key} stays {earlier[key]}: {reason}")
            settings |= {key: earlier[key]}
    return settings
