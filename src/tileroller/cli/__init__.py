"""The command line."""

import errno
import signal
from typing import Any

import click

from tileroller.api.workers.signals import repeating
from tileroller.cli.batch import build, tune
from tileroller.cli.check import check
from tileroller.cli.explore import explore
from tileroller.cli.gemm import gemm
from tileroller.cli.targets import targets

__all__ = ["main"]


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """Standard output may be a file on a full disk."""
        try:
            with repeating(signal.SIGINT, KeyboardInterrupt):
                return super().invoke(context)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise click.ClickException(f"cannot write the output: {error.strerror}") from None


@click.group(cls=_Commands, commands=[build, check, explore, gemm, targets, tune])
def main() -> None:
    """Generate GPU kernels."""
