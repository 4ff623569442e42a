"""PTX to cubin, by ptxas."""

import os
import re
import shutil
import site
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tileroller.codegen.code import Registers
from tileroller.errors import Error, Unfit

# ptxas mentions these only in passing: it has ignored setmaxnreg, or made every wgmma wait for the one before.
_DAMAGE = re.compile(r"\(C75(08|1[0-5])\).*")


def assemble(ptx: str, target: str, starting_registers: int | None) -> tuple[bytes, Registers]:
    if not (ptxas := find_ptxas()):
        raise Error("a cubin needs ptxas; install tileroller[cuda], or put the CUDA toolkit on PATH")
    with TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        done = subprocess.run([ptxas, "-v", f"-arch={target}", source, "-o", cubin], capture_output=True, text=True)
        if done.returncode or _DAMAGE.search(done.stderr):
            raise Unfit(f"ptxas cannot make a good kernel of this schedule; try a smaller tile:\n{done.stderr.strip()}")
        used, spilled = (
            int(re.findall(p, done.stderr)[0]) for p in (r"Used (\d+) registers", r"(\d+) bytes spill stores")
        )
        if starting_registers not in (None, used):  # a wave would wait for ever for registers that nobody has
            raise Unfit(f"ptxas gave each lane {used} registers, and the kernel counts on {starting_registers}")
        return cubin.read_bytes(), Registers(used, spilled_bytes=spilled)


def find_ptxas() -> str | None:
    wheels = [str(Path(folder, "nvidia", "cu13", "bin")) for folder in site.getsitepackages()]
    return shutil.which("ptxas", path=os.pathsep.join([*wheels, *os.get_exec_path()]))
