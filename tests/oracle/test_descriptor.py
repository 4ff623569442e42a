"""Our kernel descriptor and metadata against clang's, for a kernel with the same signature, registers and LDS."""

import re
import subprocess
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml
from machines import EVERY_AMD
from oracle import mir

import tileroller as tr

pytestmark = mir.needs_llvm
ziglang = pytest.importorskip("ziglang")

# The width in bits of each field of the descriptor, in order. Some are reserved on some targets.
_FIELDS = """
    group_segment_fixed_size:32 private_segment_fixed_size:32 kernarg_size:32 reserved_0:32 entry_offset:64
    reserved_1:160 accum_offset_or_prefetch:12 other_rsrc3:20
    vgpr_granules:6 sgpr_granules:4 priority:2 round_modes:4 denorm_modes:4 priv:1 dx10_clamp:1 debug_mode:1
    ieee_mode:1 bulky:1 cdbg_user:1 fp16_overflow:1 reserved_2:2 wgp_mode:1 memory_ordered:1 forward_progress:1
    private_segment:1 user_sgpr_count:5 trap_handler:1 workgroup_ids:3 workgroup_info:1 workitem_ids:2 other_rsrc2:19
    private_segment_buffer:1 dispatch_ptr:1 queue_ptr:1 kernarg_segment_ptr:1 dispatch_id:1 flat_scratch_init:1
    private_segment_size:1 reserved_3:3 wavefront_size32:1 uses_dynamic_stack:1 reserved_4:4 kernarg_preload:16
    reserved_5:32
"""


def _gemm(target):
    a = tr.Tensor((512, 512), tr.f16)
    schedule = tr.Schedule(tile=(64, 64, 32), waves=(2, 2))
    return tr.kernel(lambda a, b: a @ b).compile(a, a.T, target=target, schedule=schedule)


def _quotient(target):
    schedule = tr.Schedule(tile=(1, 64), waves=(1, 1))
    return tr.kernel(lambda x, y: x / y).compile(tr.Tensor((512,), tr.f32), 3.0, target=target, schedule=schedule)


def _section(text, name):
    dump = re.search(rf"section '{name}':\n((?:0x.*\n)+)", text)[1]
    return bytes.fromhex("".join(re.findall(r"(?m)^0x\w+ (.{35})", dump)))


def _read(binary):
    """The fields of the descriptor, the metadata and the ELF header, and the cache lines that follow the code."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "k")).write_bytes(binary)
        text = subprocess.check_output(["llvm-readelf-22", "-h", "-n", "-x.rodata", "-x.text", path], text=True)
    data, code = _section(text, ".rodata"), _section(text, ".text")
    assert len(data) == 64
    bits, fields = int.from_bytes(data, "little"), dict(re.findall(r"(Flags|OS/ABI|ABI Version): +(.*)", text))
    for name, width in re.findall(r"(\w+):(\d+)", _FIELDS):
        bits, fields[name] = divmod(bits, 2 ** int(width))
    assert bits == 0
    metadata = yaml.safe_load(re.search(r"(?s)---\n.*?\n\.\.\.", text)[0])
    (kernel,) = metadata.pop("amdhsa.kernels")
    padding = re.search(rb"(\0\0[\x80\x9f]\xbf)*\Z", code)[0]  # s_nop or s_code_end
    line = 128 if re.search("gfx1[12]", metadata["amdhsa.target"]) else 64
    return fields | metadata | kernel | {"padding": padding[: len(padding) // line * line]}


def _twin(kernel, fields, lds_bytes):
    """OpenCL that claims the highest register of each file that our code names, whatever we say that we use."""
    code = "\n".join(mir.code_of(kernel.assembly))
    named = re.findall(r"\b([sva])(?:\[\d+:)?(\d+)\b", code)
    clobbers = {file: f'"{file}{number}"' for file, number in sorted(named, key=lambda name: int(name[1]))}
    types = {4: "unsigned", 8: "unsigned long"}
    parameters = ", ".join(f"{types[argument['.size']]} p{n}" for n, argument in enumerate(fields[".args"]))
    lds = f'local char lds[{lds_bytes}]; __asm volatile("" :: "v"(lds));' * bool(lds_bytes)
    reserved = '"vcc", "flat_scratch"' if fields[".wavefront_size"] == 64 else '"vcc"'
    return f"""
        __attribute__((reqd_work_group_size({kernel.report.threads}, 1, 1)))
        kernel void {fields[".name"]}({parameters}) {{
            {lds}
            __asm volatile("" :: "s"(p0), "s"(__builtin_amdgcn_workgroup_id_x()));
            __asm volatile("" :: "v"(__builtin_amdgcn_workitem_id_x()));
            __asm volatile("" ::: {reserved}, {", ".join(clobbers.values())});
        }}"""


def _clang(source, target):
    with TemporaryDirectory() as folder:
        (path := Path(folder, "k.cl")).write_text(source)
        flags = f"-target amdgcn-amd-amdhsa -mcpu={target} -mcode-object-version=5 -mcumode -nogpulib -cl-no-stdinc"
        command = [Path(ziglang.__file__).with_name("zig"), "clang", *flags.split(), "-cl-std=CL2.0", "-O2", "-w", "-c"]
        subprocess.run([*command, path, "-o", path.with_suffix(".o")], check=True)
        return path.with_suffix(".o").read_bytes()


def _with_intended_differences(theirs, ours):
    wanted = dict(theirs)
    # The linker fills this in.
    wanted["entry_offset"] = ours["entry_offset"]
    # From gfx11 on this is a hint that follows the length of the code. We give none.
    if ours[".wavefront_size"] == 32:
        wanted["accum_offset_or_prefetch"] &= 0xF
    # Ours is no OpenCL kernel, and its arguments have no types.
    del wanted[".language"], wanted[".language_version"]
    wanted[".args"] = [{key: a[key] for key in a if key != ".type_name"} for a in theirs[".args"]]
    # Our block of arguments is padded to its alignment.
    for name in ("kernarg_size", ".kernarg_segment_size"):
        wanted[name] += -wanted[name] % 8
    # Without scratch there is no use for the four registers that describe it, which clang always asks for.
    wanted["user_sgpr_count"] -= 4 * theirs["private_segment_buffer"]
    wanted["private_segment_buffer"] = 0
    return wanted


@pytest.mark.parametrize(
    ("target", "make"),
    [
        *product(EVERY_AMD, [_gemm]),
        *product(["gfx90a:xnack-", "gfx942:sramecc+:xnack+", "gfx1012:xnack+", "gfx1250"], [_quotient]),
    ],
)
def test_every_field_is_clangs(target, make):
    kernel = make(target)
    ours = _read(kernel.binary)
    theirs = _read(_clang(_twin(kernel, ours, kernel.report.lds_bytes), target))
    if kernel.report.lds_bytes:  # where LDS limits the number of waves, clang claims the registers that are left over
        without_lds = _read(_clang(_twin(kernel, ours, 0), target))
        theirs |= {name: without_lds[name] for name in ("vgpr_granules", "sgpr_granules")}
    assert ours == _with_intended_differences(theirs, ours)
