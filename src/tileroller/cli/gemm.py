"""`tileroller gemm`, with the flags, conventions and exit codes of rocRoller's client."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from tileroller.cli.problem import GemmProblem, local_target
from tileroller.cli.validation import validate as run_and_compare
from tileroller.errors import Error
from tileroller.numerics.types import bf16, f16, f32
from tileroller.schedule import Schedule

FAILED, WRONG = 1, 2
_TYPES = {"float": f32, "half": f16, "bf16": bf16}
_TYPE = click.Choice(list(_TYPES), case_sensitive=False)
_TRANSPOSE = click.Choice(["N", "T"], case_sensitive=False)
_SIZE = click.IntRange(min=0)
_DEFAULT_TILE = 64


class _Client(click.Group):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _failing():
            return super().make_context(*args, **kwargs)

    def invoke(self, context: click.Context) -> Any:
        with _failing():
            return super().invoke(context)


@contextmanager
def _failing() -> Iterator[None]:
    """Exit with 1. Click's own code for a bad flag is 2, which here means a wrong result."""
    try:
        yield
    except click.UsageError as error:
        error.show()
        raise SystemExit(FAILED) from None
    except (Error, OSError, MemoryError) as error:
        raise click.ClickException(str(error)) from None


@click.group(cls=_Client, chain=True, context_settings={"token_normalize_func": str.lower, "show_default": True})
@click.option("--arch", help="The target.  [default: the local GPU, or else gfx950]")
@click.option("-m", "--m", type=_SIZE, default=3072)
@click.option("-n", "--n", type=_SIZE, default=4096)
@click.option("-k", "--k", type=_SIZE, default=4096)
@click.option("--alpha", default=2.0)
@click.option("--beta", default=0.5)
@click.option("--type_a", type=_TYPE, default="float")
@click.option("--type_b", type=_TYPE, default="float")
@click.option("--type_c", type=_TYPE, default="float")
@click.option("--type_d", type=_TYPE, default="float")
@click.option("--trans_a", type=_TRANSPOSE, default="N", help="N is column-major and T row-major.")
@click.option("--trans_b", type=_TRANSPOSE, default="N")
@click.option("--mac_m", type=int, help="The workgroup's tile. If any side is given, the others default to 64.")
@click.option("--mac_n", type=int)
@click.option("--mac_k", type=int)
@click.pass_context
def gemm(context: click.Context, /, **flags: Any) -> None:
    """D = alpha·A·B + beta·C, where C and D are column-major. Commands can be chained."""
    tile = [flags[f"mac_{axis}"] for axis in "mnk"]
    context.obj = GemmProblem(
        (flags["m"], flags["n"], flags["k"]),
        (flags["alpha"], flags["beta"]),
        {name: _TYPES[flags[f"type_{name}"]] for name in "abcd"},
        {name for name in "ab" if flags[f"trans_{name}"] == "T"},
        flags["arch"] or local_target(),
        Schedule(tile=None if tile == [None] * 3 else tuple(_DEFAULT_TILE if x is None else x for x in tile)),
    )


@gemm.command()
@click.option("--asm", type=click.Path(dir_okay=False, path_type=Path), help="Save the assembly or PTX here.")
@click.pass_obj
def generate(problem: GemmProblem, asm: Path | None) -> None:
    """Generate the kernel, and print its schedule and registers."""
    click.echo(problem.kernel.report)
    if asm:
        with click.open_file(asm, "w", atomic=True) as file:
            file.write(problem.kernel.assembly)


@gemm.command()
@click.pass_obj
def validate(problem: GemmProblem) -> None:
    """Run the kernel once, and compare every element with float64."""
    verdict = run_and_compare(problem)
    click.echo(verdict)
    if verdict.wrong:
        raise SystemExit(WRONG)
