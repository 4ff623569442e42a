"""`tileroller check FILE`."""

import json
import re
from codecs import BOM_UTF8
from importlib import import_module
from pathlib import Path

import pytest
from cli.check_support import InProcess, check, pretend_gpu
from client import SMALL, gemm
from machines import GPU_MARKS, gpu_target

import tileroller as tr
from tileroller.cli.check import saved
from tileroller.cli.check.machine import CheckMachine
from tileroller.cli.stand_ins import stand_in

command = import_module("tileroller.cli.check.command")
pytestmark = pytest.mark.usefixtures("folder")
RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(command, "Isolated", InProcess)
    monkeypatch.setattr(saved, "find_machine", lambda target: CheckMachine(target, None, "the emulator", {}))


@tr.kernel
def centred(x, rows, factor):
    """Several launches. The one with the most work is neither first nor last."""
    y = (x - x.max(axis=0) - x.max(axis=1, keepdims=True))[rows] * factor
    return y, y[:3].sum(axis=0)


def write(name, target="gfx942", rows=40):
    centred.compile(tr.Tensor((2048, 24), tr.f32), tr.Tensor((rows,), tr.i32), 3.0, target=target).save(name)
    return Path(name)


def scaled(name, target="gfx942", shape=(8, 100)):
    tr.kernel(lambda x, y: x * y).compile(*[tr.Tensor(shape, tr.f32)] * 2, target=target).save(name)
    return Path(name)


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count
    path.write_text(text)


def test_edited_assembly_is_checked_by_a_worker(folder, without_pytorch):
    path = scaled("k.s")
    edit(path, "s_endpgm", "s_nop 0 // mine\n  s_endpgm")
    output = check(path, "--target", "gfx942")
    assert "on the emulator" in output and "right in all 800 elements" in output and "µs" not in output
    edit(path, "v_mul_f32", "v_add_f32")
    assert re.search(r"WRONG\n +wrong in \d+ of 800 elements: out0\[0, 0\] is", check(path, "-o", "bug.md", code=1))
    assert "**WRONG** k.s: <lambda>(x f32[8, 100], y f32[8, 100])" in (folder / "bug.md").read_text()
    assert not list(folder.glob("tileroller-check*"))


@pytest.mark.parametrize(
    ("replacement", "words"),
    [("s_trap 2\n  s_endpgm", "FAULT\n    line"), ("again:\n  s_branch again\n  s_endpgm", "HANG\n    line")],
)
def test_a_fault_or_a_hang_on_the_emulator(replacement, words, in_process):
    edit(path := scaled("k.s"), "s_endpgm", replacement)
    assert words in check(path, code=1)


def h(*shape):
    return tr.Tensor(shape, tr.f16)


def b(*shape):
    return tr.Tensor(shape, tr.bf16)


def norm_project(x, gain, w):
    return (x * tr.rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * gain).astype(w.dtype) @ w.T


def paged(q, k, table, lengths):
    return tr.attention(q, k, k, page_table=table, lengths=lengths)


FORMULAS = {
    "a factor that moves across a rounding": (norm_project, b(16, 64), b(64), b(24, 64)),
    "quantised operands": (lambda x, w: x @ w.T, stand_in("mxfp6_e2m3", (32, 128)), stand_in("mxfp4", (32, 128))),
    "a quantised result": (lambda x: tr.quantize(x, "mxfp4"), h(4, 64)),
    "an update": (lambda x, rows, y: x.at[2 * rows].add(y), h(20, 8), tr.Tensor((5,), tr.i32), h(5, 8)),
    "numbers": (lambda x, unread, p, seed: tr.dropout(x, p, seed), h(4, 32), h(3), 0.25, 2**63 + 1),
    "pages": (paged, h(2, 2, 1, 16), h(6, 1, 8, 16), tr.Tensor((2, 3), tr.i32), tr.Tensor((2,), tr.i32)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_any_formula(name, in_process):
    function, *arguments = FORMULAS[name]
    tr.kernel(function).compile(*arguments, target="gfx950").save("k.tr")
    assert "right in all" in check("k.tr")


def test_sums_in_16_bits(in_process):
    schedule = tr.Schedule(accumulation="bf16")
    tr.kernel(lambda x, w: x @ w.T).compile(b(16, 1024), b(16, 1024), target="gfx1201", schedule=schedule).save("k.s")
    assert "right in all 256 elements" in check("k.s")


def test_the_main_launch_of_several_is_edited(in_process):
    tr.load(write("k.tr", rows=4000)).save("k.s")
    assert tr.load("k.s").report.launches > 1
    assert "right in all 96024 elements" in check("k.s")
    edit(Path("k.s"), "v_mul_f32", "v_add_f32")
    tr.load("k.s").save("edited.tr")
    assert "WRONG" in check("edited.tr", code=1)


def test_a_large_kernel_is_checked_at_smaller_sizes(in_process, monkeypatch):
    monkeypatch.setattr(saved, "_FOR_THE_EMULATOR", (2**17, 128))
    tr.kernel(lambda a, b: a @ b).compile(h(9, 4096, 4104), h(4104, 4096), target="gfx950").save("k.tr")
    assert "at the smaller sizes a f16[1, 128, 136], b f16[136, 128]" in check("k.tr")


def test_a_file_of_the_gemm_client(in_process):
    gemm(f"{SMALL} generate --asm k.s")
    assert "right in all 2048 elements" in check("k.s")
    assert "give it to `tileroller check`" in gemm(f"validate --load {scaled('other.s')}", code=1).stderr


@pytest.mark.parametrize(
    "change",
    [lambda data: BOM_UTF8 + data.replace(b"\n", b"\r\n"), lambda data: data.decode().encode("utf-16")],
    ids=["BOM and CRLF", "UTF-16"],
)
def test_what_editors_do_is_harmless(change, in_process):
    path = scaled("k.s")
    path.write_bytes(change(path.read_bytes()))
    assert "right in all" in check(path)


def test_ptx_is_interpreted_only_as_it_was_generated(in_process):
    pytest.importorskip("nvidia")
    assert "right in all 984 elements" in check(write("k.tr", "sm_90a"))
    edit(path := scaled("k.ptx", "sm_90a"), r"mul\.(rn\.)?f32", "add.f32")
    assert "only a GPU that runs sm_90a can check it" in check(path, code=2)
    edit(path, r"add\.f32", "nonsense")
    assert re.search(r"does not assemble:\nline \d+", check(path, code=2))


def test_bad_files(folder, in_process):
    text, archive = scaled("k.s").read_bytes(), scaled("k.tr").read_bytes()
    body, mark, line = text.partition(b"reads this line: ")

    def with_formula(**changes):
        described = json.loads(line)
        return body + mark + json.dumps(described | {"formula": described["formula"] | changes}).encode()

    for name, data, words in [
        ("empty.s", b"", "lacks the last line"),
        ("half.s", body[:500], "it is cut short, or is bare assembly"),
        ("short.s", text[:-100], "is damaged or cut short"),
        ("short.tr", archive[:-100], "is damaged, or is no saved kernel"),
        ("later.s", with_formula(version=2), "not of a version that this release reads"),
        ("damaged.s", with_formula(arguments=[999]), "its formula is damaged"),
        ("arrays.s", with_formula(arrays={}), "its formula is damaged"),
    ]:
        (folder / name).write_bytes(data)
        assert re.search(f"Error: .*{name}.*{words}", check(name, code=2))
    assert "cannot read missing.s: No such file" in check("missing.s", code=2)
    assert "cannot read .: Is a directory" in check(".", code=2)
    assert "has code for gfx942, not for gfx950" in check("k.tr", "--target", "gfx950", code=2)
    for old in ("layer.gfx950.tr", "gemm.gfx942.s"):
        assert "has no formula to check it against" in check(RELEASED / old, code=2)


def test_assembly_that_does_not_assemble(in_process):
    pytest.importorskip("ziglang")
    edit(path := scaled("k.s"), "s_endpgm", "s_nonsense")
    number = path.read_text().splitlines().index("  s_nonsense") + 1
    assert re.search(f"does not assemble.*\nline {number}:.*invalid instruction", check(path, code=2))


def test_results_that_cannot_be_told_are_not_called_right(in_process):
    tr.kernel(lambda x, seed: x + tr.Generator(seed).next()).compile(tr.Tensor((8,), tr.u32), 1).save("k.tr")
    assert "follow from a Generator's numbers" in check("k.tr", code=2)


def test_on_a_stand_in_for_a_gpu(monkeypatch):
    """It is timed at the sizes that it was compiled for."""
    pytest.importorskip("torch")
    pytest.importorskip("ziglang")
    pretend_gpu(monkeypatch, "gfx942")
    monkeypatch.setattr(command, "Isolated", InProcess)
    monkeypatch.setattr(saved, "_FOR_THE_HOST", (2**15, 1))
    assert re.search(r"\[2048, 24\].* ok, 2.0 µs\n.* at the smaller sizes", check(write("k.s")))


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    def test_right_wrong_and_stopped(self):
        is_ptx = gpu_target().startswith("sm_")
        assert re.search(r"ok, [\d.]+ µs\n +right in all", check(write("k.tr", gpu_target())))
        edit(
            path := scaled("k.s", gpu_target()),
            *((r"mul\.(rn\.)?f32", "add.f32") if is_ptx else ("v_mul_f32", "v_add_f32")),
        )
        assert "WRONG" in check(path, code=1)
        edit(path, *((r"\n  ret;\n}", "\n  trap;\n}") if is_ptx else ("s_endpgm", "s_trap 2\n  s_endpgm")))
        assert "FAULT" in check(path, code=1)


@pytest.mark.parametrize(
    ("function", "weight"),
    [
        (lambda x, w: x @ w.T, stand_in("int4", (2, 24, 128), block=32, zeros=True, order=True)),
        (lambda x, w: x @ w.T, stand_in("nvfp4", (24, 128))),
        (lambda x, w: tr.quantize(x, "int8", block=32) @ w.T, stand_in("e4m3", (24, 128), block=(8, 64))),
        (lambda x, w: tr.quantize(x, "e4m3", block=64) @ w.T, stand_in("e4m3", (24, 128), block=(8, 64))),
    ],
)
def test_quantized_operands(in_process, function, weight):
    kernel = tr.kernel(lambda x, w: function(x, w).astype(tr.f32))
    kernel.compile(tr.Tensor((5, 128), tr.bf16), weight, target="gfx942").save("k.tr")
    assert "right in all" in check("k.tr")
