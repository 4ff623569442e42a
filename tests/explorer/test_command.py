"""`tileroller explore`, and the files that it writes."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from explorer import subjects

from tileroller.cli import main
from tileroller.explorer import graphviz, page

ROOT = Path(__file__).parents[2]
SMALL = "-m 64 -n 64 -k 64"
SOURCE = """
import tileroller as tr

@tr.kernel
def twice(x):
    return 2 * x

k = twice.compile(tr.Tensor((3, 500), tr.f32), target="gfx942")
"""
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("source.py").write_text(SOURCE)


def explore(line):
    return CliRunner().invoke(main, ["explore", *line.split()], catch_exceptions=False)


def data_in(text):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])


def written(line):
    assert explore(line).exit_code == 0
    data = data_in(Path("kernel.html").read_text(encoding="utf-8"))
    return data | data["launches"][data["main"]]


def drawn(text):
    """The lines of each label."""
    picture = subprocess.run(["dot", "-Tsvg"], input=text.encode(), capture_output=True, check=True, timeout=60)
    assert not picture.stderr
    groups = ElementTree.fromstring(picture.stdout).iterfind(".//{*}g")
    return [" ".join(line.text for line in group.iterfind("{*}text")) for group in groups]


def test_flags_describe_the_product():
    data = written("-m 64 -n 96 -k 256 --type-a MXFP4 --type-b bf16 --trans-b --type-out f32 --tile 32x32x128")
    assert data["facts"]["tensors"] == "$a e2m1, $a.scales e8m0, $b bf16, out0 f32"
    assert data["schedule"]["tile"] == "(32, 32, 128)"
    assert data["order"]["shape"] == [1, 2, 3]


def test_a_kernel_from_a_file():
    data = written("source.py:k")
    assert (data["facts"]["m"], data["facts"]["n"]) == ("3", "500")
    assert '.amdgcn_target "amdgcn-amd-amdhsa--gfx942"' in data["assembly"]["lines"]


def test_a_pass_of_ones_own_is_a_stage_and_changes_the_order():
    shutil.copy(ROOT / "examples" / "serpentine.py", "winding.py")
    Path("source.py").write_text(
        "from winding import *\n"
        "a, schedule = tr.Tensor((96, 96), tr.f16), tr.Schedule(tile=(32, 32, 32), xcc=1)\n"
        "k = product.compile(a, a, schedule=schedule, passes={'remap_output_tiles': serpentine})\n"
    )
    data = written("source.py:k")
    assert "remap_output_tiles serpentine" in " ".join(stage["name"] for stage in data["stages"])
    assert [visit[4] for visit in data["order"]["visits"]] == [0, 1, 2, 2, 1, 0, 0, 1, 2]


def test_a_pass_that_does_not_repeat_itself_is_refused():
    Path("source.py").write_text(
        SOURCE + "names = ['first', 'second']\n"
        "def rename(graph): graph.coordinates.update(graph.mapper.one(graph.kernel, 'lane'), name=names.pop())\n"
        "k = twice.compile(tr.Tensor((3, 500), tr.f32), passes={'distribute': rename})\n"
    )
    assert "another graph when it runs again" in explore("source.py:k").output


def test_an_aligning_copy_is_a_launch():
    data = written("--target sm_90a -m 2048 -n 2048 -k 2047")
    assert [launch["summary"] for launch in data["launches"]] == ["aligns an operand", "writes out0"]
    assert [any("wgmma" in line for line in x["assembly"]["lines"]) for x in data["launches"]] == [False, True]
    assert data["launches"][0]["order"]["visits"]


def test_every_launch_is_shown_with_its_nest():
    Path("source.py").write_text(SOURCE.replace("2 * x", "x.sum()").replace("(3, 500)", "(300, 500)"))
    data = written("source.py:k --dot k.dot --launch 2")
    first, second = data["launches"]
    assert "sum(" in data["program"] and "source.py:6" in data["cuts"][0]
    assert "temp0[" in first["nest"].splitlines()[-1] and "out0[" in second["nest"].splitlines()[-1]
    assert data["main"] == 0 and "out0" in Path("k.dot").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("source.py", "names no kernel"),
        ("source.py:twice", "k = twice.compile"),
        ("source.py:other", "it has k"),
        ("missing.py:k", "there is no file missing.py"),
        ("source.py:k --target gfx950", "--target describes a product"),
        ("source.py:k -o source.py", "must be different files"),
        ("source.py:k --after prune", "--dot"),
        ("source.py:k --launch 1", "--dot"),
        ("source.py:k --dot k.dot --launch 2", "there is no launch 2; the kernel has 1"),
        ("source.py:k --dot k.dot --after nothing", "there is no pass 'nothing'"),
        ("source.py:k -o missing/k.html", "cannot write missing/k.html"),
        ("source.py:k --dot missing/k.dot", "cannot write missing/k.dot"),
        ("--target gfx1", "unknown target"),
        ("--tile 3", "Schedule.tile"),
        ("--type-a mxfp4 -k 48", "multiples of 32"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(line, message):
    result = explore(line)
    assert result.exit_code != 0
    assert message in result.output
    assert os.listdir() == ["source.py"]
    assert Path("source.py").read_text() == SOURCE


def test_a_fault_in_the_file_is_reported_with_its_line():
    Path("source.py").write_text("x = 1\nx / 0\n")
    assert "source.py, line 2: ZeroDivisionError" in explore("source.py:k").output


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_write_leaves_the_old_page(monkeypatch, fault):
    def half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise fault

    Path("kernel.html").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", half)
    assert explore("source.py:k").exit_code == 1
    assert Path("kernel.html").read_text() == "old"
    assert sorted(os.listdir()) == ["kernel.html", "source.py"]


def test_a_page_that_is_replaced_keeps_its_permissions_and_links():
    Path("private.html").touch(0o600)
    Path("kernel.html").symlink_to("private.html")
    assert written("source.py:k")["stages"]
    assert Path("kernel.html").is_symlink() and Path("private.html").stat().st_mode & 0o777 == 0o600


def test_names_are_escaped_in_the_page():
    text = page(subjects.oddly_named())
    assert "<i " not in text and "<!--" not in text
    assert text.count("</script>") == 2
    assert subjects.MARKUP in data_in(text)["launches"][0]["facts"]["tensors"]


@needs_dot
def test_names_are_escaped_for_graphviz():
    labels = drawn(graphviz(subjects.oddly_named().main.graph))
    assert subjects.MARKUP in labels
    assert any(f"lane {subjects.MARKUP} %999 < 64" in label for label in labels)


@needs_dot
@pytest.mark.parametrize("make", subjects.ALL)
def test_dot_draws_every_node(make):
    graph = make().main.graph
    starts = {label.partition(" ")[0] for label in drawn(graphviz(graph))}
    assert starts >= {*(f"%{tag}" for tag in graph.coordinates.nodes), *(f"#{tag}" for tag in graph.control.nodes)}


def test_graphviz_nests_only_the_first_of_a_sequence():
    """An edge to each takes `dot` minutes where the epilogue is unrolled."""
    graph = subjects.f16().main.graph
    firsts = re.findall(rf"o{graph.kernel} -> o(\d+)", graphviz(graph))
    assert sorted(map(int, firsts)) == sorted(graph.control.layers(graph.kernel)[0])


def test_after_chooses_the_graph():
    for name, has_lds in (("decode_operands", False), ("add_lds", True)):
        assert explore(f"{SMALL} --dot k.dot --after {name}").output == "wrote kernel.html\nwrote k.dot\n"
        assert ("in LDS" in Path("k.dot").read_text(encoding="utf-8")) is has_lds


def test_a_wheel_has_the_static_files():
    pytest.importorskip("hatchling")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", os.getcwd()]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    static = {path.relative_to(ROOT / "src").as_posix() for path in ROOT.glob("src/tileroller/explorer/static/*")}
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        assert static and static <= set(wheel.namelist())
