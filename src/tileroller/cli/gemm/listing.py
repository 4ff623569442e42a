"""The files of --asm and --co. Each ends in a line that says how to launch it, so --load needs nothing else."""

import json
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

from tileroller.api.saved import Contents
from tileroller.api.saved.archive import LARGEST
from tileroller.api.saved.listing import read_listing, write_listing
from tileroller.api.user_files import read_file
from tileroller.cli.gemm import documents
from tileroller.cli.gemm.settings import Settings
from tileroller.errors import Error
from tileroller.expr import Expr


@dataclass(frozen=True)
class Listing:
    settings: dict[str, Any]
    contents: Contents

    def check_sizes(self, settings: Settings) -> None:
        for size in self.contents.interface.sizes:
            if (given := settings[name := size.name[0].upper()]) not in size.allowed:
                raise Error(
                    f"{name} is {given}, and the loaded kernel takes {size.allowed}; generate one for this size"
                )


def with_description(contents: Contents, settings: Settings, *, as_binary: bool) -> bytes:
    gemm = {"problem": documents.problem(settings), "solution": documents.solution(settings)}
    return write_listing(contents, as_binary=as_binary, gemm=gemm | documents.run_parameters(settings))


def read(path: Path) -> Listing:
    contents, gemm = read_listing(read_file(path, LARGEST), path)
    if gemm is None:
        raise Error(f"{path} is not from `tileroller gemm generate`; give it to `tileroller check`")
    try:
        return Listing(documents.parse(json.dumps(gemm).encode(), path), contents)
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from None


def information(listing: Listing) -> str:
    settings, launch = Settings(listing.settings), listing.contents.code.launch
    types = ", ".join(f"{name} {settings[f'type_{name}']}" for name in "ABCD")
    scales = "".join(f", scale_{x} {settings[f'scale_{x}']}" for x in "AB" if not settings.is_default(f"scale_{x}"))
    sizes = (f"{size.name[0].upper()} is {size.allowed}" for size in listing.contents.interface.sizes)
    lines = [
        f"kernel     {launch.symbol}: {settings['trans_A']}{settings['trans_B']}, {types}{scales}",
        str(listing.contents.report),
        *(f"{'' if i else 'sizes':10} {text}" for i, text in enumerate(sizes)),
        f"grid       {shorten(str(launch.grid), 100)}",
        f"arguments  {launch.argument_bytes} bytes",
    ]
    for argument in launch.arguments:
        value = argument.value if isinstance(argument.value, Expr) else f"a tensor map of {argument.value.address}"
        lines.append(f"{argument.slot.offset:>10} {shorten(str(value), 100)}")
    return "\n".join(lines)
