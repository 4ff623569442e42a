"""Every setting of rocRoller's client, under its name in the newer client's files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tileroller.cli.gemm.value_types import (
    ARCHITECTURE,
    BOOLEAN,
    INITIALISATION,
    MAPPING,
    REAL,
    TEXT,
    Initialisation,
    ValueType,
    count_or,
    letters,
    numbers,
    one_of,
    switch_or,
    whole,
)


@dataclass(frozen=True)
class Setting:
    """In `names`, _X stands for _A and _B. A default of None leaves the choice to the generator."""

    names: str
    kind: ValueType
    default: Any = None
    help: str = ""

    @property
    def keys(self) -> list[str]:
        pairs = ([name[:-1] + side for side in "AB"] if name.endswith("_X") else [name] for name in self.names.split())
        return [key for pair in pairs for key in pair]


_OPEN = count_or(-1)
_RESULT = one_of("float", "half", "bf16", "fp8", "bf8", f32="float", fp32="float", f16="half", fp16="half")
_OPERAND = one_of(
    "float", "xf32", "half", "bf16", "fp8", "bf8", "fp6", "bf6", "fp4",
    f32="float", fp32="float", tf32="xf32", f16="half", fp16="half",
)  # fmt: skip
_LOAD = one_of("BufferToLDSViaVGPR", "BufferToLDS", "TDMToLDS", "BufferToVGPR", "GlobalToVGPR", "GlobalToLDSViaVGPR")
_STORE = one_of(*(f"VGPRToGlobalMemory{way}With{means}" for way in ("ViaLDS", "") for means in ("Buffer", "Global")))

PROBLEM = (
    Setting("M", whole(0), 3072),
    Setting("N", whole(0), 4096),
    Setting("K", whole(0), 4096),
    Setting("alpha", REAL, 2.0),
    Setting("beta", REAL, 0.5),
    Setting("scaleValue_X", REAL, 1.0, "for SingleScale"),
    Setting("initMode_A initMode_B initMode_C", INITIALISATION, Initialisation("Bounded")),
)
TYPES = (
    Setting("type_X", _OPERAND, "float"),
    Setting("type_C type_D", _RESULT, "float"),
    Setting("type_acc", one_of("float", "half", "bf16"), "float"),
    Setting("trans_X", one_of("N", "T"), "N", "N is column-major and T row-major"),
    Setting("scale_X", one_of("None", "Separate", "SingleScale"), "None"),
    Setting("scaleType_X", one_of("None", "E8M0", "E4M3", "E5M3"), "None"),
    Setting("scaleBlockSize", whole(-1), -1),
    Setting("scaleSkipPermlane", switch_or("None", "PreSwizzleScale", "PreSwizzleScaleGFX950"), "None"),
)
SOLUTION = (
    Setting("mac_m mac_n mac_k", _OPEN, help="the workgroup's tile; if one side is given, the others are 64"),
    Setting("wave_m wave_n wave_k wave_b", _OPEN, help="the matrix instruction"),
    Setting("workgroup_size_x workgroup_size_y", _OPEN, help="threads along M, and waves along N"),
    Setting("workgroup_cluster_size_x workgroup_cluster_size_y workgroup_cluster_size_z", count_or(0, -1)),
    Setting("workgroupMappingDim", whole(-1, 1), -1, "visit tiles in groups along M (0) or N (1)"),
    Setting("workgroupRemapXCC", BOOLEAN, help="renumber workgroups for chiplets"),
    Setting("workgroupRemapXCCValue", _OPEN, help="the number of chiplets"),
    Setting("load_X", _LOAD),
    Setting("loadScale_X", _LOAD),
    Setting("store", _STORE),
    Setting("prefetch", BOOLEAN, help="keep several tiles of K in LDS"),
    Setting("prefetchInFlight", whole(0, 16), 0, "how many"),
    Setting("streamK", switch_or("None", "Standard", "TwoTile", "TwoTileDPFirst", "Split")),
    Setting("scheduler", one_of("Priority", "Sequential", "RoundRobin", "Cooperative", "Random")),
)
RUN = (
    Setting("workgroupMappingValue", _OPEN, help="tiles in a group"),
    Setting("numWGs", count_or(0), help="workgroups for Stream-K"),
)
BENCHMARK = (
    Setting("device", whole(0), 0),
    Setting("numWarmUp", whole(0, 10**6), 3),
    Setting("numOuter", whole(1, 10**4), 5, "samples"),
    Setting("numInner", whole(1, 10**4), 2, "launches in a sample"),
    Setting("rotating_buff_size", whole(0), 32_000_000, "bytes of inputs that launches take turns with"),
    Setting("noCheck", BOOLEAN, False, "do not check the result of benchmark"),
)
SPELLINGS = (
    Setting("hgemm", BOOLEAN, help="A, B, C and D are half"),
    Setting("wgts", numbers("MxNxK", 3), help="for mac_*"),
    Setting("mi", numbers("MxNxKxB", 3, 4), help="for wave_*"),
    Setting("wgs", numbers("XxY", 2), help="for workgroup_size_*"),
    Setting("workgroupMapping", MAPPING, help="for workgroupMappingDim and workgroupMappingValue"),
    Setting("lds", letters("ABD"), help="what goes through LDS"),
    Setting("d2lds", letters("AB"), help="what goes straight to LDS"),
    Setting("mxlds mxd2lds", letters("AB"), help="the same for scales"),
    Setting("loadLDS_X direct2LDS_X loadLDSScale_X loadScaleLDS_X storeLDS_D", BOOLEAN),
    Setting("streamKTwoTile streamKTwoTileDPFirst", BOOLEAN),
)
_LAYOUT = "operands are read where they are"
_SCALE_LAYOUT = "scaleSkipPermlane alone decides the layout of scales, whose tiles are 32 rows by 8"
# These have no meaning here, and `help` says why.
HINTS = (
    Setting("prefetchLDSFactor", whole(0), 0, "the scheduler places the reads of LDS"),
    Setting("prefetchMixMemOps", BOOLEAN, False, "the scheduler always mixes memory operations with products"),
    Setting("prefetchScale", BOOLEAN, False, "scales are always fetched ahead"),
    Setting("swizzleScale", BOOLEAN, False, "each lane loads its own scales"),
    Setting("swizzleTileSize", numbers("MxK/NxL", 4, least=0), (0, 0, 0, 0), "each lane loads its own scales"),
    Setting("betaInFma", BOOLEAN, True, "the epilogue is compiled like any arithmetic"),
    Setting("schedulerCost", TEXT, "LinearWeighted", "the scheduler has one model of cost"),
    Setting("padLDS_X", numbers("BYTES,PAD", 1, 2, least=-1), (0, 0), "LDS is laid out to avoid bank conflicts"),
    Setting("tailLoops", BOOLEAN, True, "every kernel takes any K"),
    Setting("unroll_x unroll_y", whole(0), 0, "every loop over a tile is unrolled"),
    Setting("matchMemoryAccess", BOOLEAN, True, "lanes always follow the order of memory"),
    Setting("pretileA pretileB", numbers("KxN", 0, 2, least=0), (), _LAYOUT),
    Setting("pretileScale", BOOLEAN, False, _SCALE_LAYOUT),
    Setting("scalePreTileA scalePreTileB", numbers("KxN", 0, 2, least=0), (), _SCALE_LAYOUT),
    Setting("scaleShuffleTileA scaleShuffleTileB", numbers("MxKxS", 0, 3, least=0), (), _SCALE_LAYOUT),
    Setting("AsicRevisionId", whole(-1), -1, "a target has one revision"),
    Setting("visualize", BOOLEAN, False, "`tileroller explore` draws a kernel"),
)
GROUPS = {
    "Problem": PROBLEM,
    "Types": TYPES,
    "Solution": (Setting("arch", ARCHITECTURE, help="by default the local GPU, or else gfx950"), *SOLUTION, *RUN),
    "Benchmark": BENCHMARK,
    "Shorthands and older spellings": SPELLINGS,
    "Accepted, with no meaning here": HINTS,
}


def keys(*settings: Setting) -> list[str]:
    return [key for setting in settings for key in setting.keys]


BY_KEY = {key: setting for group in GROUPS.values() for setting in group for key in setting.keys}


@dataclass(frozen=True)
class Settings:
    given: Mapping[str, Any]

    def __getitem__(self, key: str) -> Any:
        return self.given.get(key, BY_KEY[key].default)

    def __or__(self, more: Mapping[str, Any]) -> "Settings":
        return Settings({**self.given, **more})

    def is_default(self, key: str) -> bool:
        return bool(self[key] == BY_KEY[key].default)
