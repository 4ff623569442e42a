"""Assembly says what its parts are, and where in Python they come from."""

import re
import runpy

import numpy as np
import pytest
from machines import F16, assert_same, exact, integers, on_both_vendors, run

import tileroller as tr
from tileroller.codegen import comments
from tileroller.codegen.amdgpu.assemble import assemble as assemble_for_amd
from tileroller.codegen.ptx.ptxas import required_ptxas
from tileroller.codegen.tools import run_tool

A = tr.Tensor((512, 512), tr.f16)


@tr.kernel
def layer(x, w):
    h = x @ w.T
    return tr.maximum(h, 0)


def machine_code(elf):
    start, (size, count, names) = int.from_bytes(elf[0x28:0x30], "little"), np.frombuffer(elf, "u2", 3, 0x3A).tolist()
    sections = [np.frombuffer(elf, "u4, u4, u8, u8, u8, u8", 1, start + i * size)[0].tolist() for i in range(count)]
    return next(elf[x[4] : x[4] + x[5]] for x in sections if elf[sections[names][4] + x[0] :].startswith(b".text"))


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_arguments_loops_and_lines_are_named(target):
    text, line = layer.compile(A, A, target=target).assembly, layer.__wrapped__.__code__.co_firstlineno
    assert re.search(r"(?m)^(;|//) +\d+ +\d+  .*\$x", text) and re.search(r"(?m)^[.$]L_k0_loop:", text)
    product = text.index(f"test_comments.py:{line + 2}: h = x @ w.T", text.index("k0 loop =="))
    assert product < text.index(f"test_comments.py:{line + 3}: return tr.maximum(h, 0)", text.index("epilogue =="))


def test_a_library_kernel_names_its_own_lines():
    q = tr.Tensor((1, 1, 64, 64), tr.f16)
    assert re.search(r"tileroller/library/attention.py:\d+: scores = ", tr.attention.compile(q, q, q).assembly)


def test_they_leave_the_machine_code_alone():
    k = layer.compile(A, A, target="sm_90a")
    bare = "\n".join(comments.bare_ptx(k.assembly)).encode()
    plain = run_tool([required_ptxas(), "-arch=sm_90a", "-o", "/dev/stdout"], "kernel.ptx", bare).output
    assert machine_code(k.binary) == machine_code(plain)
    assert b"test_comments.py" in k.binary and __file__.encode() not in k.binary
    k = layer.compile(A, A, target="gfx942")
    assert machine_code(k.binary) == machine_code(assemble_for_amd(re.sub(";.*", "", k.assembly), "gfx942"))


@on_both_vendors
def test_a_users_text_stays_text(target, tmp_path):
    path = tmp_path / 'ö "quoted" \\ ;.py'
    remark = "# é \x0c /* .amdgpu_metadata \u2028 s_endpgm \\"
    path.write_text(f"def product(a, b):\n    return a @ b  {remark}\n", "utf-8")
    kernel, a = tr.kernel(runpy.run_path(str(path))["product"]), integers(np.random.default_rng(0), (16, 16), F16)
    assert_same(run(kernel, target, a, a), exact(a) @ exact(a))
    compiled = kernel.compile(a, a, target=target)
    assert compiled.assembly.isascii() and "return a @ b" in compiled.assembly and compiled.binary
