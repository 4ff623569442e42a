"""The assembly file: code, kernel descriptor and metadata."""

import yaml

from tileroller.codegen.amdgpu.dialects import Dialect, dialect_of, spell
from tileroller.codegen.amdgpu.instructions import Instruction
from tileroller.codegen.code import Launch, Registers
from tileroller.targets import Capability, Target

_S_NOP, _S_CODE_END = 0xBF800000, 0xBF9F0000


def vector_file_size(registers: Registers, target: Target) -> int:
    return registers.of_a_lane(target) // (2 if target.accumulators_apart else 1)


def line_of(instruction: Instruction, dialect: Dialect) -> str:
    return str(instruction).replace(instruction.opcode, spell(dialect, instruction.opcode), 1)


def assembly_file(code: list[Instruction], launch: Launch, registers: Registers, target: Target) -> str:
    name, dialect = launch.symbol, dialect_of(target)
    descriptor = {
        "group_segment_fixed_size": launch.lds_bytes,
        "private_segment_fixed_size": 0,
        "kernarg_size": launch.argument_bytes,
        "user_sgpr_count": dialect.user_registers,
        "user_sgpr_kernarg_segment_ptr": 1,
        "system_sgpr_workgroup_id_x": 1,
        "system_vgpr_workitem_id": 0,
        "next_free_vgpr": vector_file_size(registers, target),
        "next_free_sgpr": registers.scalar,
        "reserve_vcc": 1,
        "float_denorm_mode_32": 3,
        "float_denorm_mode_16_64": 3,
    }
    if dialect.major > 9:
        descriptor["wavefront_size32"] = 1
    elif not target.accumulators_apart:
        descriptor["accum_offset"] = registers.vector + -registers.vector % 4
    if target.has(Capability.PAIRED_UNITS):  # a workgroup stays on one, and so shares one cache
        descriptor["workgroup_processor_mode"] = 0
    lines = [
        f'.amdgcn_target "amdgcn-amd-amdhsa--{target.name}"',
        ".amdhsa_code_object_version 5",
        ".text",
        f".protected {name}",
        f".globl {name}",
        ".p2align 8",
        f".type {name},@function",
        f"{name}:",
        *(line_of(instruction, dialect) for instruction in code),
        ".Lend:",
        f".size {name}, .Lend-{name}",
        *_padding(dialect),
        ".section .rodata",
        ".p2align 6",
        f".amdhsa_kernel {name}",
        *(f"  .amdhsa_{field} {value}" for field, value in descriptor.items()),
        ".end_amdhsa_kernel",
        ".amdgpu_metadata",
        yaml.safe_dump(_metadata(launch, registers, target), explicit_start=True, explicit_end=True).rstrip(),
        ".end_amdgpu_metadata",
    ]
    return "\n".join(lines) + "\n"


def _padding(dialect: Dialect) -> list[str]:
    """Instructions are fetched ahead of need, so the code must be followed by harmless ones."""
    if not dialect.fetched_ahead:
        return []
    line_bytes, filler = 128 if dialect.major >= 11 else 64, _S_NOP if dialect.major == 9 else _S_CODE_END
    words = dialect.fetched_ahead * line_bytes // 4
    return [f".p2alignl {line_bytes.bit_length() - 1}, {filler:#x}", f".fill {words}, 4, {filler:#x}"]


def _metadata(launch: Launch, registers: Registers, target: Target) -> dict[str, object]:
    is_gfx9 = dialect_of(target).major == 9
    kernel = {
        ".name": launch.symbol,
        ".symbol": f"{launch.symbol}.kd",
        ".args": [
            {".offset": a.slot.offset, ".size": a.slot.size, ".value_kind": "by_value"} for a in launch.arguments
        ],
        ".kernarg_segment_size": launch.argument_bytes,
        ".kernarg_segment_align": 8,
        ".group_segment_fixed_size": launch.lds_bytes,
        ".private_segment_fixed_size": 0,
        ".max_flat_workgroup_size": launch.threads,
        ".reqd_workgroup_size": [launch.threads, 1, 1],
        ".wavefront_size": target.wave_size,
        ".sgpr_count": registers.scalar + (6 if is_gfx9 else 2),  # VCC; on gfx9 also the XNACK mask and flat scratch
        ".vgpr_count": vector_file_size(registers, target),
        **({".agpr_count": registers.accumulator} if is_gfx9 else {}),
        ".sgpr_spill_count": 0,
        ".vgpr_spill_count": 0,
        ".uses_dynamic_stack": False,
        **({".workgroup_processor_mode": 0} if target.has(Capability.PAIRED_UNITS) else {}),
    }
    return {"amdhsa.version": [1, 2], "amdhsa.target": f"amdgcn-amd-amdhsa--{target.name}", "amdhsa.kernels": [kernel]}
