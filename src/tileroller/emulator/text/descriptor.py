"""What a kernel asks of the hardware, from its descriptor and metadata."""

import re
from dataclasses import dataclass
from math import ceil, prod

from tileroller.emulator.hardware.registers import (
    EXEC_SET,
    FIRST_AGPR,
    M0_SET,
    SCC_SET,
    TTMP_SET,
    VCC_SET,
    scalars,
    span,
)
from tileroller.emulator.hardware.targets import Family, Feature, Target
from tileroller.emulator.instruction import Mode
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.source import Source
from tileroller.emulator.text.statement import integer

# User SGPRs in the order in which hardware loads them, with their widths.
_USER_SGPRS = {
    "private_segment_buffer": 4,
    "dispatch_ptr": 2,
    "queue_ptr": 2,
    "kernarg_segment_ptr": 2,
    "dispatch_id": 2,
    "flat_scratch_init": 2,
    "private_segment_size": 1,
}
_MOST_USER_SGPRS = 16
_CODE_SIZE = re.compile(r"\(\(instprefsize\([\w.$]+-[\w.$]+\)<<4\)&\d+\)>>4")
_LEAST_INITIAL_SGPRS = 16  # on targets with the user SGPR bug

# Fields that are emulated at one value only.
_FIXED = {
    "float_round_mode_32": 0,
    "float_round_mode_16_64": 0,
    "dx10_clamp": 1,
    "ieee_mode": 1,
    "fp16_overflow": 0,
    "tg_split": 0,
    "private_segment_fixed_size": 0,
    "uses_dynamic_stack": 0,
    "enable_private_segment": 0,
    "system_sgpr_private_segment_wavefront_offset": 0,
    "system_sgpr_workgroup_info": 0,
    "wavefront_size32": 1,
    "memory_ordered": 1,
    "shared_vgpr_count": 0,
    "named_barrier_count": 0,
    "exception_fp_ieee_invalid_op": 0,
    "exception_fp_denorm_src": 0,
    "exception_fp_ieee_div_zero": 0,
    "exception_fp_ieee_overflow": 0,
    "exception_fp_ieee_underflow": 0,
    "exception_fp_ieee_inexact": 0,
    "exception_int_div_zero": 0,
}

# Fields that change nothing that an emulated instruction can see, with their highest values.
_IGNORED = {
    "reserve_xnack_mask": 1,
    "reserve_flat_scratch": 1,
    "forward_progress": 1,
    "round_robin_scheduling": 1,
}


def _absent_fields(target: Target) -> set[str]:
    scratch = target.has(Feature.SCRATCH_REGISTERS)
    present = {
        "accum_offset tg_split": target.has(Feature.UNIFIED_REGISTERS),
        "user_sgpr_kernarg_preload_length user_sgpr_kernarg_preload_offset": target.has(Feature.PRELOADED_ARGUMENTS),
        "user_sgpr_private_segment_buffer user_sgpr_flat_scratch_init reserve_flat_scratch": scratch,
        "system_sgpr_private_segment_wavefront_offset": scratch,
        "enable_private_segment": not scratch,
        "dx10_clamp ieee_mode": target.generation < 12,
        "wavefront_size32 memory_ordered forward_progress": target.generation > 9,
        "workgroup_processor_mode": target.generation > 9 and target.family is not Family.CDNA5,
        "shared_vgpr_count": target.generation in (10, 11),
        "inst_pref_size": target.generation >= 11,
        "round_robin_scheduling": target.generation == 12,
        "named_barrier_count": target.family is Family.CDNA5,
    }
    return {name for names, has in present.items() if not has for name in names.split()}


@dataclass(frozen=True)
class Descriptor:
    mode: Mode
    registers: int  # the set that the kernel may name
    agprs: int
    lds_bytes: int
    kernarg_bytes: int
    kernarg_sgpr: int | None
    preloaded: dict[int, int]  # SGPR to dword of the arguments
    workgroup_id_sgprs: dict[int, int]  # SGPR to axis
    workitem_axes: int
    shares_cache: bool  # all waves of a workgroup run on one CU
    workgroup_shape: tuple[int, int, int]


class _Fields:
    """The descriptor's fields. Each is taken once, so that those left over are the unknown ones."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.left = dict(source.descriptor)
        self.absent = _absent_fields(source.target)

    def take(self, name: str, default: int | None, low: int, high: int) -> int:
        if name not in self.left or name in self.absent:
            if default is None:
                raise self.source.error(self.source.descriptor_line, f"the descriptor lacks .amdhsa_{name}")
            return default
        line, text = self.left.pop(name)
        if text == f".amdgcn.{name}" or (
            name == "inst_pref_size" and _CODE_SIZE.fullmatch(text)
        ):  # left to the assembler
            return high
        try:
            value = integer(text)
        except Objection as objection:
            raise self.source.error(line, objection) from None
        if not low <= value <= high:
            allowed = f"from {low} to {high}" if low < high else f"{low}, as nothing else is emulated"
            raise self.source.error(line, f"the value must be {allowed}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.take(name, int(default), 0, 1))


def read_descriptor(source: Source) -> Descriptor:
    fields, target = _Fields(source), source.target
    for name, value in _FIXED.items():
        fields.take(name, value, value, value)
    for name, highest in _IGNORED.items():
        fields.take(name, 0, 0, highest)
    fields.take("inst_pref_size", 0, 0, 63 if target.generation == 11 else 255)

    vgprs, agprs, requested = _vector_registers(fields, target)
    registers = span(0, vgprs) | span(FIRST_AGPR, agprs) | M0_SET | EXEC_SET | SCC_SET | TTMP_SET
    registers |= scalars(0, fields.take("next_free_sgpr", None, 0, target.sgprs))
    if fields.flag("reserve_vcc", default=True):
        registers |= VCC_SET

    kernarg_sgpr, preloaded, user_sgprs = _user_sgprs(fields)
    axes = [axis for axis, name in enumerate("xyz") if fields.flag(f"system_sgpr_workgroup_id_{name}", name == "x")]
    if target.has(Feature.USER_SGPR_BUG) and user_sgprs + len(axes) < _LEAST_INITIAL_SGPRS:
        raise source.error(
            source.descriptor_line,
            f"{target.name} initialises a wave of 32 correctly only if its user SGPRs and workgroup ids fill "
            f"{_LEAST_INITIAL_SGPRS} registers; set .amdhsa_user_sgpr_count {_LEAST_INITIAL_SGPRS - len(axes)}",
        )

    stated_bytes = _stated(source, ".kernarg_segment_size")
    two_cus = "workgroup_processor_mode" not in fields.absent and fields.flag("workgroup_processor_mode", default=True)
    descriptor = Descriptor(
        mode=Mode(
            target,
            fields.take("float_denorm_mode_32", 0, 0, 3),
            fields.take("float_denorm_mode_16_64", 3, 0, 3),
            replays=source.settings.get(Feature.XNACK, False),
            ecc=source.settings.get(Feature.SRAMECC, target.has(Feature.SRAMECC)),
        ),
        registers=registers,
        agprs=agprs,
        lds_bytes=fields.take("group_segment_fixed_size", 0, 0, target.lds_bytes),
        kernarg_bytes=fields.take("kernarg_size", 0, 0, 1 << 20) or stated_bytes,  # zero means "not given"
        kernarg_sgpr=kernarg_sgpr,
        preloaded=preloaded,
        workgroup_id_sgprs=dict(enumerate(axes, user_sgprs)),
        workitem_axes=fields.take("system_vgpr_workitem_id", 0, 0, 2) + 1,
        shares_cache=not two_cus,
        workgroup_shape=_workgroup_shape(source),
    )
    for line, _ in fields.left.values():
        raise source.error(line, f"{target.name} has no such descriptor field")
    if any(4 * dword >= descriptor.kernarg_bytes for dword in preloaded.values()):
        raise source.error(source.descriptor_line, "the descriptor preloads more arguments than the kernel has")
    _check_metadata_agrees(source, descriptor)
    _check_workgroup_fits(source, descriptor, requested)
    return descriptor


def _user_sgprs(fields: _Fields) -> tuple[int | None, dict[int, int], int]:
    """The SGPR that points to the arguments, those that hold preloaded ones, and the count of them all."""
    used, kernarg_sgpr = 0, None
    for name, width in _USER_SGPRS.items():
        if fields.flag(f"user_sgpr_{name}"):
            if name == "kernarg_segment_ptr":
                kernarg_sgpr = used
            used += width
    length = fields.take("user_sgpr_kernarg_preload_length", 0, 0, _MOST_USER_SGPRS - used)
    offset = fields.take("user_sgpr_kernarg_preload_offset", 0, 0, 511)
    preloaded = {used + n: offset + n for n in range(length)}
    return kernarg_sgpr, preloaded, fields.take("user_sgpr_count", used + length, used + length, _MOST_USER_SGPRS)


def _check_metadata_agrees(source: Source, descriptor: Descriptor) -> None:
    for key, value in (
        (".kernarg_segment_size", descriptor.kernarg_bytes),
        (".group_segment_fixed_size", descriptor.lds_bytes),
        (".wavefront_size", source.target.lanes),
    ):
        if _stated(source, key) != value:
            raise source.error(source.line_of_key(key), f"the descriptor implies {value}")


def _check_workgroup_fits(source: Source, descriptor: Descriptor, requested: int) -> None:
    """All waves of a workgroup are resident at once, spread over the SIMDs of one CU or of two."""
    target, file = source.target, source.target.register_file
    simds = target.simds_per_cu * (1 if descriptor.shares_cache else 2)
    waves = ceil(prod(descriptor.workgroup_shape) / target.lanes)
    sharing, allotted = ceil(waves / simds), ceil(requested / file.granule) * file.granule
    if sharing * allotted > file.size:
        line, _ = source.descriptor["next_free_vgpr"]
        raise source.error(
            line,
            f"a workgroup of {waves} waves on {simds} SIMDs cannot be resident: {sharing} waves of {allotted} vector "
            f"registers, in granules of {file.granule}, need {sharing * allotted} of a SIMD's {file.size}",
        )


def _vector_registers(fields: _Fields, target: Target) -> tuple[int, int, int]:
    """How many VGPRs and AGPRs the kernel may name, and how many registers it asks for, where it gives a number."""
    total = fields.take("next_free_vgpr", None, 0, target.vector_registers)
    requested = 0 if fields.source.descriptor["next_free_vgpr"][1] == ".amdgcn.next_free_vgpr" else total
    if not target.has(Feature.UNIFIED_REGISTERS):
        return min(total, FIRST_AGPR), total if target.has(Feature.MFMA) else 0, requested
    accum_offset = fields.take("accum_offset", None, 4, FIRST_AGPR)
    if accum_offset % 4 or accum_offset > max(total, 1) + 3:
        line, _ = fields.source.descriptor["accum_offset"]
        raise fields.source.error(line, "the value must be a multiple of 4 within the vector registers")
    return min(total, accum_offset), min(max(total - accum_offset, 0), FIRST_AGPR), requested


def _stated(source: Source, key: str) -> int:
    value = source.metadata.get(key)
    if not isinstance(value, int) or not 0 <= value < 1 << 32:
        raise source.error(source.line_of_key(key), f"the metadata needs a 32-bit count for {key}")
    return value


def _workgroup_shape(source: Source) -> tuple[int, int, int]:
    most = _stated(source, ".max_flat_workgroup_size")
    match source.metadata.get(".reqd_workgroup_size", [most, 1, 1]):
        case [int(x), int(y), int(z)] if min(x, y, z) > 0 and prod((x, y, z)) <= most <= 1024:
            return x, y, z
    key = ".reqd_workgroup_size" if 0 < most <= 1024 else ".max_flat_workgroup_size"
    raise source.error(
        source.line_of_key(key),
        "a workgroup is three counts with a product within .max_flat_workgroup_size, at most 1024",
    )
