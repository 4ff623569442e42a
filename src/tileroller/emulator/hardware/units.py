"""The units that run instructions, and the counters that a wave waits on."""

from enum import Enum, IntEnum, auto


class Unit(Enum):
    CONTROL = auto()
    SALU = auto()
    SMEM = auto()
    VALU = auto()
    MATRIX = auto()
    LDS = auto()
    VMEM = auto()


VECTOR_ALUS = (Unit.VALU, Unit.MATRIX)
MEMORY_UNITS = (Unit.SMEM, Unit.LDS, Unit.VMEM)


class Counter(IntEnum):
    """What a wave can wait for. Which of these share a counter in hardware depends on the generation."""

    LOAD = auto()
    STORE = auto()
    LDS = auto()
    SCALAR = auto()
    TENSOR = auto()
    # These matter only to hazards.
    TRANSLATION = auto()
    SALU_SGPR_WRITE = auto()
    VALU_SGPR_WRITE = auto()
    VALU_VCC_WRITE = auto()
    VALU_VGPR_WRITE = auto()
    MEMORY_SOURCE_READ = auto()
