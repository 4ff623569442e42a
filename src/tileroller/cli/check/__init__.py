"""`tileroller check`. Its own process never touches a GPU: a worker holds a `Subject`, and runs the checks."""

from tileroller.cli.check.command import check

__all__ = ["check"]
