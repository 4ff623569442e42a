import pytest
from click.testing import CliRunner
from machines import everywhere

from tileroller.cli import main
from tileroller.cli.gemm import command, validation


def gemm(line):
    return CliRunner().invoke(main, ["gemm", *line.split()])


@everywhere
def test_generate_and_validate(target, tmp_path):
    result = gemm(
        f"--arch {target} -M 70 -N 33 -K 50 --type_A half --TYPE_B=Half generate --asm {tmp_path}/k.s validate"
    )
    assert result.exit_code == 0
    for part in (
        f"target     {target}",
        "schedule   Schedule(tile=",
        "registers ",
        "device ",
        "correct in all 2310 elements",
    ):
        assert part in result.output
    assert target in (tmp_path / "k.s").read_text()


def test_a_large_problem_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(validation, "_EMULATED_PRODUCTS", 1)
    result = gemm("--arch gfx950 -M 640 -N 640 -K 16 --mac_k 16 validate")
    assert "correct in all 8192 elements of a sample of 2 workgroups out of 100" in result.output


def test_an_all_zero_result_is_wrong(monkeypatch):
    monkeypatch.setattr(command, "run_on", lambda device, kernel, args, out: out.fill(0))
    result = gemm("--arch gfx950 -M 16 -N 16 -K 4096 --type_D bf16 validate")
    assert result.exit_code == 2
    assert "WRONG" in result.output


@pytest.mark.parametrize(
    "line", ["--arch gfx1 generate", "--mac_m 3 generate", "--type_A int generate", "generate --nope"]
)
def test_errors_go_to_standard_error(line):
    result = gemm(line)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Error: " in result.stderr
