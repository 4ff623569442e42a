import shlex

from click.testing import CliRunner

from tileroller.cli import main

SMALL = "--arch gfx950 -M 64 -N 32 -K 64"


def gemm(line, code=0):
    result = CliRunner().invoke(main, ["gemm", *shlex.split(line)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result
