"""`tileroller check` without a file."""

import getpass
import os
import re
import signal
import socket
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import pytest
from cli.check_support import InProcess, Troubled, check, pretend_gpu
from machines import GPU_MARKS

from tileroller.api.workers.isolated import TimedOut
from tileroller.cli.check import report, suite
from tileroller.cli.check.facts import checks_for
from tileroller.cli.check.machine import CheckMachine
from tileroller.cli.check.subject import Status
from tileroller.targets import TARGETS

command = import_module("tileroller.cli.check.command")
pytestmark = pytest.mark.usefixtures("folder")


def living_workers(folder):
    def state(pid):
        return subprocess.run(["ps", "-o", "state=", "-p", pid], capture_output=True, text=True).stdout.strip()

    return [path.stem for path in folder.glob("*.pid") if state(path.stem) not in ("", "Z")]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_without_a_gpu_it_says_so_and_times_nothing(folder, without_pytorch):
    (mine := folder / "tileroller-check.md").write_text("my notes")
    output = check("--target", "sm_90a", "--only", "SOFTMAX")
    text = (folder / "tileroller-check-2.md").read_text()
    assert mine.read_text() == "my notes"
    assert "[1/1] whole formulas, with default schedules: softmax, f16, 8×4096 ... ok\n" in output
    for each in (output, text):
        assert "on the interpreter" in each and "PyTorch is not installed" in each and "1 ok" in each
        assert "µs" not in each
    assert "| tileroller |" in text and "| numpy |" in text


def test_a_failure_costs_one_check(folder, without_pytorch, monkeypatch):
    monkeypatch.setattr(command, "Suite", Troubled)
    output = check("--timeout", 2, "-o", "report.md", code=1)
    assert re.findall(r"\.\.\. (.*)", output) == ["WRONG", "FAULT", "FAULT", "HANG", "ok, 12.5 µs"]
    text = (folder / "report.md").read_text()
    assert "**1 ok, 1 WRONG, 2 FAULT, 1 HANG.**" in text
    assert "wrong in 1 of 64 elements: [5] is 10, not 11" in text
    assert "s_trap" in text and "no result after 2 s" in text
    assert "signal 6 (Aborted)\nMemory access fault in …/x.so on HOST" in text
    assert "it could not be timed beside matmul: the process ended with status 3" in text
    assert len(list(folder.glob("*.pid"))) == 5 and not living_workers(folder)


def test_a_gpu_that_does_not_recover_still_gives_a_report(folder, monkeypatch):
    class Wedged(InProcess):
        def close(self):
            def refuse():
                raise TimedOut("no result after 600 s")

            self._make, self._held = refuse, None

    monkeypatch.setattr(command, "Suite", Troubled)
    monkeypatch.setattr(command, "Isolated", Wedged)
    monkeypatch.setattr(suite, "find_machine", lambda target: CheckMachine(TARGETS["gfx950"], None, "", {}))
    assert "no new worker starts" in check(code=1)
    assert "**1 WRONG, 1 FAULT, 1 ERROR, 2 skipped.**" in (folder / "tileroller-check.md").read_text()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_nothing_is_left_when_it_is_stopped(number, code, folder, without_pytorch):
    script = (
        "import signal, sys; from cli.check_support import Troubled, main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "sys.modules['tileroller.cli.check.command'].Suite = Troubled; main(['check', '--only', 'hang'])"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(folder)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.DEVNULL) as process:
        wait_until((folder / "hanging").exists)
        assert living_workers(folder)
        process.send_signal(number)
    assert process.returncode == code
    wait_until(lambda: not living_workers(folder))
    assert not list(folder.glob("*.md"))


def test_usage_errors(folder, without_pytorch, monkeypatch):
    (folder / "mine.md").write_text("my notes")
    assert "mine.md exists already" in check("-o", "mine.md", code=2)
    assert "its folder does not exist" in check("-o", "no/report.md", code=2)
    assert "leave one out" in check("k.s", "--only", "softmax", code=2)
    assert "unknown target 'gfx9'" in check("--target", "gfx9", code=2)
    monkeypatch.setattr(command, "Isolated", InProcess)
    monkeypatch.setattr(suite, "find_machine", lambda target: CheckMachine(TARGETS["gfx950"], None, "", {}))
    assert "layouts of block scales" in check("--only", "no such words", code=2)
    assert [path.name for path in folder.iterdir()] == ["mine.md"]


def test_the_report_names_neither_user_nor_machine(monkeypatch):
    monkeypatch.setenv("HOME", "/users/Ada L")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "engine.example.org")
    words = "ada@engine: '/users/Ada L/x/k.s' on engine.example.org, /opt/ada/lib.so; 1 / x, adapter"
    assert report._anonymous(words) == "USER@HOST: '…/k.s' on HOST, …/lib.so; 1 / x, adapter"


@pytest.mark.parametrize("on_gpu", [False, True])
def test_each_target_has_a_check_of_each_instruction(on_gpu):
    for target in TARGETS.values():
        lines = [f"{x.fact}: {x.name}" for x in checks_for(target, on_gpu=on_gpu)]
        assert len(set(lines)) == len(lines)
        names = {re.sub(r"m64n\d+", "m64n64", row.opcode) for row in target.instructions}
        assert [name for name in names if not any(name in line for line in lines)] == []


def first_of_each_fact():
    """On the first of these targets that has it."""
    found = {}
    for name in ("gfx942", "gfx950", "sm_90a", *TARGETS):
        for number, each in enumerate(checks_for(TARGETS[name], on_gpu=False)):
            if not each.needs_gpu:
                found.setdefault(each.fact, pytest.param(name, number, id=f"{name}, {each.fact}"))
    return list(found.values())


@pytest.mark.parametrize(("target", "number"), first_of_each_fact())
def test_a_check_of_each_fact_passes(target, number, monkeypatch):
    monkeypatch.setattr(suite, "find_machine", lambda target: CheckMachine(target, None, "", {}))
    subject = suite.Suite(target)
    assert (subject.prepare(number) or subject.check(number)) == (Status.RIGHT, "", None)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_checks_of_transposing_get_the_kernels_that_they_need(target, monkeypatch):
    monkeypatch.setattr(suite, "find_machine", lambda target: CheckMachine(target, None, "", {}))
    subject = suite.Suite(target)
    numbers = [number for number, title in enumerate(subject.setting().titles) if "transpos" in title.fact]
    assert numbers and not any(map(subject.prepare, numbers))


@pytest.mark.parametrize(
    ("only", "wanted"),
    [
        ("layer norm", "| 2.0 | layer_norm | 3.0 | 1.50 |"),
        ("graph: several", "| device | Pretend, gfx950, 4 compute units |"),
        ("over 4 GiB", "total_memory 1073741824"),
        ("bf16 by e2m1", "| PyTorch |"),
    ],
)
def test_on_a_stand_in_for_a_gpu(only, wanted, folder, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("ziglang")
    pretend_gpu(monkeypatch, "gfx950")
    monkeypatch.setattr(command, "Isolated", InProcess)
    assert "Checking gfx950 on the GPU" in check("--only", only)
    text = (folder / "tileroller-check.md").read_text()
    assert "**1 ok.**" in text and wanted in text


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    def test_the_whole_command(self, folder):
        output = check()
        assert " on the GPU, " in output and "skipped" not in output and "could not be timed" not in output
        text = (folder / "tileroller-check.md").read_text()
        assert "| scaled_dot_product_attention |" in text and f"{Path.home()}/" not in text
