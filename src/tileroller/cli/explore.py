"""`tileroller explore`."""

import os
from pathlib import Path
from typing import TypedDict, Unpack

import click
from click.core import ParameterSource

from tileroller.api.user_files import check_destination, write_file
from tileroller.autotune.spelling import FIELDS, read_field
from tileroller.cli.stand_ins import is_only_a_format, stand_in
from tileroller.errors import Error
from tileroller.explorer import Subject, examine, examine_file, graphviz, page
from tileroller.library.matmul import gemm
from tileroller.library.quantized import Quantized
from tileroller.numerics.types import as_dtype
from tileroller.program.tensor import Tensor
from tileroller.schedule import Schedule

_FILE = click.Path(dir_okay=False, path_type=Path)
_SIZE = click.IntRange(min=1)


class _ProductFlags(TypedDict):
    """Beside these, each field of `Schedule` has one, with text or None."""

    target: str
    m: int
    n: int
    k: int
    type_a: str
    type_b: str | None
    type_out: str | None
    trans_a: bool
    trans_b: bool


@click.command(context_settings={"show_default": True})
@click.argument("source", metavar="[FILE.py:NAME]", required=False)
@click.option("-o", "--output", type=_FILE, default="kernel.html", help="The page.")
@click.option("--dot", type=_FILE, help="Also write the coordinate and control graphs for Graphviz.")
@click.option("--after", metavar="PASS", help="The pass whose graphs --dot writes.  [default: the last]")
@click.option("--launch", type=_SIZE, help="The launch whose graphs --dot writes, from 1.  [default: the main one]")
@click.option("--target", default="gfx950")
@click.option("-m", type=_SIZE, default=4096)
@click.option("-n", type=_SIZE, default=4096)
@click.option("-k", type=_SIZE, default=4096)
@click.option("--type-a", default="f16", help="An element type, or a format such as mxfp4, nvfp4 or int4.")
@click.option("--type-b", help="[default: as --type-a]")
@click.option("--type-out", help="[default: as for matmul]")
@click.option("--trans-a", is_flag=True, help="A is stored as K×M, not M×K. Storage is row-major.")
@click.option("--trans-b", is_flag=True, help="B is stored as N×K, not K×N.")
@click.pass_context
def explore(
    context: click.Context,
    /,
    source: str | None,
    output: Path,
    dot: Path | None,
    after: str | None,
    launch: int | None,
    **flags: Unpack[_ProductFlags],
) -> None:
    """Write one HTML page that shows how a kernel is made.

    The kernel is the product that the flags describe, or the compiled kernel NAME in FILE.py, which is run.
    """
    given = [name for name in flags if context.get_parameter_source(name) is not ParameterSource.DEFAULT]
    if source is not None and given:
        flag = next(param.opts[0] for param in context.command.params if param.name == given[0])
        raise click.UsageError(f"{flag} describes a product, and {source} is compiled already; leave one out")
    if (after, launch) != (None, None) and dot is None:
        raise click.UsageError("--after and --launch choose the graphs for --dot; give that too")
    file, _, name = (source or "").rpartition(":")
    if source is not None and not (file and name):
        raise click.UsageError(f"{source!r} names no kernel; give a file and a variable, as in layer.py:k")
    paths = [os.path.realpath(path) for path in (output, dot, file) if path]
    if len(set(paths)) < len(paths):
        raise click.UsageError("--output, --dot and the kernel's source must be different files")
    try:
        for path in filter(None, (output, dot)):
            check_destination(path)
        subject = _product(flags) if source is None else examine_file(Path(file), name)
        chosen = subject.launch(launch)
        texts = {dot: graphviz(chosen.graph if after is None else chosen.after(after))} if dot else {}
        for path, text in {output: page(subject), **texts}.items():
            write_file(path, text.encode(errors="replace"))
            click.echo(f"wrote {path}")
    except Error as error:
        raise click.ClickException(str(error)) from None


_EXAMPLES = {
    "tile": "128,128,64",
    "waves": "2,2",
    "tile_order": "m,8",
    "persistent": "true",
    "ping_pong": "true",
    "stream_k": "two_tile",
    "batch_invariant": "true",
}
explore.params += [
    click.Option(
        [f"--{name.replace('_', '-')}"],
        metavar="VALUE",
        help=f"Schedule.{name}" + (f", such as {_EXAMPLES[name]}." if name in _EXAMPLES else "."),
    )
    for name in FIELDS
]


def _product(flags: _ProductFlags) -> Subject:
    type_a, type_b = flags["type_a"], flags["type_a"] if flags["type_b"] is None else flags["type_b"]
    a = _operand(type_a, flags["m"], flags["k"], is_k_last=not flags["trans_a"])
    b = _operand(type_b, flags["n"], flags["k"], is_k_last=flags["trans_b"]).T
    dtype = None if flags["type_out"] is None else as_dtype(flags["type_out"])
    fields = {name: read_field(text) for name, text in flags.items() if name in FIELDS and isinstance(text, str)}
    schedule = Schedule(**fields)
    return examine(gemm, a, b, dtype=dtype, target=flags["target"], schedule=schedule)


def _operand(type_name: str, side: int, depth: int, *, is_k_last: bool) -> Tensor | Quantized:
    """A matrix of `side` by `depth`. Blocks run along the depth."""
    if is_k_last:
        return stand_in(type_name, (side, depth))
    return stand_in(type_name, (depth, side), -2 if is_only_a_format(type_name) else -1).T
