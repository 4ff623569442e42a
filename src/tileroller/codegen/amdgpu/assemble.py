"""Assembly to a code object, by LLVM's assembler and linker."""

import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tileroller.errors import Error


def assemble(assembly: str, target: str) -> bytes:
    with TemporaryDirectory() as folder:
        source, unlinked, linked = (Path(folder, f"kernel.{suffix}") for suffix in ("s", "o", "hsaco"))
        source.write_text(assembly)
        _run(
            "clang", "-x", "assembler", "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}", "-c", source, "-o", unlinked
        )
        _run("ld.lld", "-shared", unlinked, "-o", linked)
        return linked.read_bytes()


def find_llvm() -> str | None:
    if folder := os.environ.get("TILEROLLER_LLVM"):
        return shutil.which("clang", path=folder)
    return package.origin if (package := find_spec("ziglang")) else None


def _run(tool: str, *arguments: str | Path) -> None:
    if folder := os.environ.get("TILEROLLER_LLVM"):
        command = [str(Path(folder, tool))]
        if not os.access(command[0], os.X_OK):
            raise Error(f"TILEROLLER_LLVM is {folder}, which has no {tool}; name a folder such as /opt/rocm/llvm/bin")
    elif package := find_llvm():
        command = [str(Path(package).with_name("zig")), tool]  # `python -m ziglang` takes twice as long
    else:
        raise Error("a code object needs LLVM; install tileroller[amd], or set TILEROLLER_LLVM to ROCm's llvm/bin")
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise Error(f"{tool} failed:\n{done.stderr.strip()}")
