"""The command line."""

import click

from tileroller.cli.batch import build, tune
from tileroller.cli.explore import explore
from tileroller.cli.gemm import gemm
from tileroller.cli.targets import targets

__all__ = ["main"]


@click.group(commands=[build, explore, gemm, targets, tune])
def main() -> None:
    """Generate GPU kernels."""
