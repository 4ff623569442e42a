"""Compiles a Triton kernel for an AMD GPU, which needs none, and runs the assembly on the emulator."""

import struct
import tempfile

import ml_dtypes
import numpy as np
import pytest
import triton
from emulator.support import lanes_of
from triton.backends.compiler import GPUTarget

from tileroller.emulator import Memory, Program

_ELEMENTS = {
    np.dtype(dtype): name
    for dtype, name in {
        np.float64: "fp64",
        np.float32: "fp32",
        np.float16: "fp16",
        ml_dtypes.bfloat16: "bf16",
        ml_dtypes.float8_e4m3fn: "fp8e4nv",
        ml_dtypes.float8_e4m3fnuz: "fp8e4b8",
        ml_dtypes.float8_e5m2: "fp8e5",
        np.int64: "i64",
        np.int32: "i32",
        np.int16: "i16",
        np.int8: "i8",
        np.uint8: "u8",
    }.items()
}


def _type_and_facts(argument, buffers):
    """What Triton's launcher would tell its compiler. Only arrays below 2 GiB are reached by buffer instructions."""
    aligned = [["tt.divisibility", 16]]
    if isinstance(argument, np.ndarray):
        assert argument.ctypes.data % 16 == 0
        return f"*{_ELEMENTS[argument.dtype]}", aligned + ([["tt.pointer_range", 32]] if buffers else [])
    return ("fp32", []) if isinstance(argument, float) else ("i32", aligned if argument % 16 == 0 else [])


def _compile(kernel, target, arguments, *, buffers=True, **settings):
    """`settings` are the kernel's constants, which come after its other arguments, and the compiler's options."""
    constants = {name: settings.pop(name) for name in kernel.arg_names[len(arguments) :]}
    types, facts = zip(*(_type_and_facts(argument, buffers) for argument in arguments), strict=True)
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants, {(n,): fact for n, fact in enumerate(facts)})
    gpu = GPUTarget("hip", target, lanes_of(target))
    with tempfile.TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", cache)
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # its default, of which it warns
        compiled = triton.compile(source, gpu, settings)
        return compiled.asm["amdgcn"], compiled.metadata.shared


def _run(assembly, lds, grid, arguments):
    """Triton's own arguments follow the kernel's. They point to scratch memory, which these kernels do not use."""
    program, memory = Program(assembly), Memory()
    segment = bytearray(program.metadata[".kernarg_segment_size"])
    for n, (argument, entry) in enumerate(zip(arguments, program.metadata[".args"], strict=False)):
        if isinstance(argument, np.ndarray):
            address = memory.map(argument.reshape(-1).view(np.uint8), writable=True, name=f"array {n}")
            struct.pack_into("<Q", segment, entry[".offset"], address)
        else:
            struct.pack_into("<f" if isinstance(argument, float) else "<i", segment, entry[".offset"], argument)
    program.run((*grid, 1, 1)[:3], bytes(segment), memory, dynamic_lds=lds)


def launch(kernel, target, grid, *arguments, **settings):
    assembly, lds = _compile(kernel, target, arguments, **settings)
    _run(assembly, lds, grid, arguments)
