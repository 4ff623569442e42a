"""`tileroller gemm`, with the flags, files, conventions and exit codes of rocRoller's client."""

from tileroller.cli.gemm.command import gemm

__all__ = ["gemm"]
