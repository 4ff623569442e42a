"""The command line."""

import click

from tileroller.cli.gemm import gemm
from tileroller.cli.targets import targets

__all__ = ["main"]


@click.group(commands=[gemm, targets])
def main() -> None:
    """Generate GPU kernels."""
