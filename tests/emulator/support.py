"""Builds and runs small kernels for the emulator's tests."""

import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tileroller.emulator import Memory, Program

TARGETS = ("gfx942", "gfx950")
both_targets = pytest.mark.parametrize("target", TARGETS)
EVERY_FAMILY = ("gfx908", "gfx90a", "gfx950", "gfx1012", "gfx1030", "gfx1100", "gfx1201", "gfx1250")
every_target = pytest.mark.parametrize("target", [*EVERY_FAMILY, "gfx942"])

_PRELUDE = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define THREAD __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define KERNEL(threads) __attribute__((reqd_work_group_size(threads, 1, 1))) kernel void k
#define VECTOR(type, n) typedef type type##n __attribute__((ext_vector_type(n)))
VECTOR(half, 2); VECTOR(half, 4); VECTOR(half, 8); VECTOR(float, 2); VECTOR(float, 4); VECTOR(float, 16);
#define BARRIER __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); __builtin_amdgcn_s_barrier(); \\
                __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")
"""


@cache
def compile_opencl(source, target):
    pytest.importorskip("ziglang")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "k.cl")
        path.write_text(_PRELUDE + source)
        flags = f"-target amdgcn-amd-amdhsa -mcpu={target} -nogpulib -cl-no-stdinc -cl-std=CL2.0 -O2 -S -o -"
        flags += " -cl-fp32-correctly-rounded-divide-sqrt"
        command = [sys.executable, "-m", "ziglang", "clang", *flags.split(), str(path)]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def without_each(pattern, assembly):
    """The assembly without each one in turn of the kernel's instructions that start with `pattern`."""
    places = list(re.finditer(rf"\t{pattern}.*", assembly[: assembly.index(".amdhsa_kernel")]))
    assert places
    return [assembly[: place.start()] + assembly[place.end() :] for place in places]


def lanes_of(target):
    return 32 if target.startswith("gfx1") else 64


def only(lanes, target):
    """Sets EXEC, after the wait that gfx1012 needs."""
    wait = "s_waitcnt_depctr 0xffe3 / " * (target == "gfx1012")
    high = f" / s_mov_b32 exec_hi, {lanes >> 32}" * (lanes_of(target) == 64)
    return f"{wait}s_mov_b32 exec_lo, {lanes & 0xFFFFFFFF}{high}"


def wrap(body, target="gfx950", *, threads=None, lds=0, pointers=0, **fields):
    """A whole kernel. Instructions may be separated by " / ". The pointer arguments arrive in s[4:5], s[6:7], ..."""
    threads, wait = threads or lanes_of(target), "s_wait_kmcnt 0" if "gfx12" in target else "s_waitcnt lgkmcnt(0)"
    loads = [f"s_load_dwordx2 s[{4 + 2 * n}:{5 + 2 * n}], s[0:1], {8 * n}" for n in range(pointers)]
    code = "\n".join([*loads, wait, body.replace(" / ", "\n"), "s_endpgm"])
    defaults = {
        "next_free_vgpr": 128,
        **({"accum_offset": 64} if target.startswith(("gfx90a", "gfx94", "gfx95")) else {}),
        **({"user_sgpr_count": 15} if target in ("gfx1100", "gfx1102") else {}),
        "next_free_sgpr": 32,
        "group_segment_fixed_size": lds,
        "kernarg_size": 8 * pointers,
        "user_sgpr_kernarg_segment_ptr": 1,
        "float_denorm_mode_32": 3,
    }
    descriptor = "\n".join(f".amdhsa_{name} {value}" for name, value in (defaults | fields).items())
    return f""".amdgcn_target "amdgcn-amd-amdhsa--{target}"
.text
k:
{code}
.section .rodata
.amdhsa_kernel k
{descriptor}
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.kernels:
  - .name: k
    .kernarg_segment_size: {8 * pointers}
    .group_segment_fixed_size: {lds}
    .max_flat_workgroup_size: {threads}
    .wavefront_size: {lanes_of(target)}
...
.end_amdgpu_metadata
"""


def launch(assembly, *arguments, grid=1, **options):
    """Arrays are passed as pointers, read-only if the array is; integers follow as 32-bit values."""
    memory, packed = Memory(), b""
    for n, argument in enumerate(arguments):
        if isinstance(argument, int):
            packed += argument.to_bytes(4, "little")
        else:
            data = argument.reshape(-1).view(np.uint8)
            packed += memory.map(data, writable=data.flags.writeable, name=f"array {n}").to_bytes(8, "little")
    return Program(assembly).run((grid, 1, 1) if isinstance(grid, int) else grid, packed, memory, **options)


def run(body, *arrays, target="gfx950", grid=1, seed=0, resident=None, workgroups=None, **shape):
    assembly = wrap(body, target, pointers=len(arrays), **shape)
    return launch(assembly, *arrays, grid=grid, seed=seed, resident=resident, workgroups=workgroups)


def evaluate(body, inputs=(), outputs=1, target="gfx950", first_output=40, **options):
    """Runs `body` with the rows of dwords `inputs` in v1, v2, ..., and returns v40, v41, ... as rows of uint32."""
    lanes = lanes_of(target)
    given = np.zeros((max(len(inputs), 1), lanes), np.uint32)
    for n, row in enumerate(inputs):
        row = np.asarray(row)
        given[n] = row.astype(np.float32).view(np.uint32) if row.dtype.kind == "f" else row.astype(np.uint32)
    result = np.zeros((outputs, lanes), np.uint32)

    loads = [f"global_load_dword v{1 + n}, v63, s[4:5]" for n in range(len(inputs))]
    stores = [f"global_store_dword v63, v{first_output + n}, s[6:7]" for n in range(outputs)]
    wait = "s_wait_loadcnt_dscnt 0 / s_wait_storecnt 0" if "gfx12" in target else "s_waitcnt vmcnt(0) lgkmcnt(0)"

    def rows(accesses):
        return [
            f"v_lshlrev_b32 v63, 2, v0 / v_or_b32 v63, {4 * lanes * n}, v63 / {x} / {wait}"
            for n, x in enumerate(accesses)
        ]

    drain = "s_nop 15 / s_nop 15 / s_mov_b64 exec, -1" if lanes == 64 else "v_nop / " * 8 + "s_mov_b32 exec_lo, -1"
    run(" / ".join([*rows(loads), drain, body, wait, drain, *rows(stores)]), given, result, target=target, **options)
    return result
