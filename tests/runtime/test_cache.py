import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from machines import F16, assert_same

import tileroller as tr
from tileroller.api import building
from tileroller.runtime import cache

X = np.arange(64, dtype=F16).reshape(8, 8)


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEROLLER_CACHE", str(tmp_path))
    forget()
    yield tmp_path / "kernels"
    forget()


def forget():
    """As a new process would have."""
    building._code.cache_clear()
    building._shared.cache_clear()


def times(factor):
    return tr.kernel(lambda x: factor * x)


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
def test_a_stored_kernel_is_not_generated_again(kernels, monkeypatch, target):
    product = tr.kernel(lambda x: x @ x)
    first = product.compile(X, target=target)
    forget()
    monkeypatch.setattr(building, "generate", None)
    second = product.compile(X, target=target)
    assert (second.assembly, second.binary, second.report) == (first.assembly, first.binary, first.report)
    assert str(second.graph) == str(first.graph)


def test_captured_constants_are_part_of_the_key(kernels):
    for factor in (2, 3, 0.0, -0.0):
        forget()
        assert times(factor)(X).tobytes() == (factor * X).tobytes()
    assert len(list(kernels.iterdir())) == 4


def test_so_is_what_a_users_pass_reads(kernels):
    settings = {}

    def rename(graph):
        graph.name = settings["name"]

    for settings["name"] in ("first", "second"):
        assert settings["name"].encode() in times(2).compile(X, passes={"prune": rename}).binary


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"v_mul", b"v_add"), bytes.swapcase]
)
def test_a_damaged_entry_is_rebuilt(kernels, damage):
    times(3)(X)
    (entry,) = kernels.iterdir()
    entry.write_bytes(damage(whole := entry.read_bytes()))
    assert entry.read_bytes() != whole
    forget()
    assert_same(times(3)(X), 3 * X)
    assert entry.read_bytes() == whole


def test_an_unwritable_cache_costs_only_time(kernels):
    kernels.write_text("in the way")
    assert_same(times(3)(X), 3 * X)


def test_ctrl_c_leaves_no_half_written_entry(kernels, monkeypatch):
    def interrupted(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "write_bytes", interrupted)
        times(3)(X)
    assert not any(kernels.iterdir())
    assert_same(times(3)(X), 3 * X)


def test_the_least_recently_used_go_first(kernels, monkeypatch):
    entries = []
    for factor in (3, 5):
        times(factor)(X)
        entries += set(kernels.iterdir()) - set(entries)
        os.utime(entries[-1], (factor, factor))
    forget()
    times(3)(X)
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * entries[0].stat().st_size)
    times(7)(X)
    assert [entry.exists() for entry in entries] == [True, False]
    assert len(list(kernels.iterdir())) == 2


def test_a_running_process_does_not_file_its_code_under_a_newer_release(kernels, tmp_path):
    package = shutil.copytree(Path(tr.__file__).parent, tmp_path / "tileroller")
    script = (
        "import sys, tileroller.runtime.cache as cache\n"
        "open(sys.argv[1], 'a').write('# upgraded')\n"
        "print(cache.entry('kernel'))"
    )
    run = [sys.executable, "-c", script, package / "errors.py"]
    old, new = (subprocess.check_output(run, cwd=tmp_path, text=True).strip() for _ in range(2))
    assert Path(old).name == cache.entry("kernel").name != Path(new).name
