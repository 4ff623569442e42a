"""Builds and runs small kernels for the emulator's tests."""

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


def wrap(body, target="gfx950", *, threads=64, lds=0, pointers=0, **fields):
    """A whole kernel. Instructions may be separated by " / ". The pointer arguments arrive in s[4:5], s[6:7], ..."""
    loads = [f"s_load_dwordx2 s[{4 + 2 * n}:{5 + 2 * n}], s[0:1], {8 * n}" for n in range(pointers)]
    code = "\n".join([*loads, "s_waitcnt lgkmcnt(0)", body.replace(" / ", "\n"), "s_endpgm"])
    defaults = {
        "next_free_vgpr": 128,
        "accum_offset": 64,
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
    .wavefront_size: 64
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


def evaluate(body, inputs=(), outputs=1, **options):
    """Runs `body` with the rows of dwords `inputs` in v1, v2, ..., and returns v40, v41, ... as rows of uint32."""
    given = np.zeros((max(len(inputs), 1), 64), np.uint32)
    for n, row in enumerate(inputs):
        row = np.asarray(row)
        given[n] = row.astype(np.float32).view(np.uint32) if row.dtype.kind == "f" else row.astype(np.uint32)
    result = np.zeros((outputs, 64), np.uint32)

    def rows(count, access):
        return [f"v_lshlrev_b32 v63, 2, v0 / v_add_u32 v63, {256 * n}, v63 / {access(n)}" for n in range(count)]

    loads = rows(len(inputs), lambda n: f"global_load_dword v{1 + n}, v63, s[4:5]")
    stores = rows(outputs, lambda n: f"global_store_dword v63, v{40 + n}, s[6:7]")
    settle = "s_waitcnt vmcnt(0) lgkmcnt(0) / s_nop 15 / s_nop 15 / s_mov_b64 exec, -1"
    run(" / ".join([*loads, settle, body, settle, *stores]), given, result, **options)
    return result
