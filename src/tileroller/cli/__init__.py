"""The command line."""

import click

from tileroller.cli.gemm import gemm

__all__ = ["main"]


@click.group(commands=[gemm])
def main() -> None:
    """Generate GPU kernels."""
