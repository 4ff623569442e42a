"""Between rocRoller's solution and a `Schedule`, both ways."""

from collections.abc import Callable
from math import prod
from typing import Any

from tileroller.cli.gemm.settings import Settings
from tileroller.errors import Error
from tileroller.numerics.types import bf16, e2m1, e2m3, e3m2, e4m3, e5m2, f16, f32
from tileroller.schedule import Schedule
from tileroller.targets import Capability, Target

Note = Callable[[str], None]

ELEMENT_TYPES = {"float": f32, "xf32": f32, "half": f16, "bf16": bf16}
ELEMENT_TYPES |= {"fp8": e4m3, "bf8": e5m2, "fp6": e2m3, "bf6": e3m2, "fp4": e2m1}
_TILE = ("mac_m", "mac_n", "mac_k")
_INSTRUCTION = ("wave_m", "wave_n", "wave_k")
_CLUSTER = ("workgroup_cluster_size_x", "workgroup_cluster_size_y", "workgroup_cluster_size_z")
_STREAM_K = {
    "None": "none",
    "Standard": "standard",
    "TwoTile": "two_tile",
    "TwoTileDPFirst": "two_tile_dp_first",
    "Split": "split",
}
_SCHEDULERS = {
    "Priority": "priority",
    "Sequential": "sequential",
    "RoundRobin": "round_robin",
    "Cooperative": "cooperative",
    "Random": "random",
}
_LOADS = {"registers": "BufferToLDSViaVGPR", "direct": "BufferToLDS", "tdm": "TDMToLDS", "tma": "TDMToLDS"}
_STORES = {
    "registers": "VGPRToGlobalMemoryWithBuffer",
    "lds": "VGPRToGlobalMemoryViaLDSWithGlobal",
    "tma": "VGPRToGlobalMemoryViaLDSWithBuffer",
}
_NARROW_SUMS = {"half": "f16", "bf16": "bf16"}
_SIDE, _WAVES, _GROUP = 64, 2, 8  # for what is left out of a tile, a workgroup and a mapping


class Unsupported(Error):
    """The architecture lacks what a solution asks for."""


def to_schedule(settings: Settings, target: Target, note: Note) -> Schedule:
    """`note` hears of each setting that has no effect."""
    tile, stream_k = [settings[key] for key in _TILE], _STREAM_K.get(settings["streamK"])
    load_a, load_b = (_load(settings, side, target, note) for side in "AB")
    workgroups = None if stream_k in (None, "none") else settings["numWGs"]
    if settings["numWGs"] and not workgroups:
        note("numWGs has no meaning without streamK")
    return Schedule(
        tile=tuple(side or _SIDE for side in tile) if any(tile) else None,
        waves=_waves(settings, target),
        instruction=_instruction(settings),
        stages=_stages(settings, {load_a, load_b}, note),
        load_a=load_a,
        load_b=load_b,
        scales=_scales(settings, target, note),
        store=_store(settings, target, note),
        tile_order=_tile_order(settings, note),
        xcc=_chiplets(settings, target, note),
        stream_k=stream_k,
        workgroups=workgroups,
        cluster=_cluster(settings, target),
        scheduler=_scheduler(settings, target, note),
        accumulation=_noted_accumulation(settings, target, note),
    )


def accumulation(settings: Settings, target: Target) -> str | None:
    """Where the target has no such instruction, f32 serves, and is only more precise."""
    if (settings["scale_A"], settings["scale_B"]) != ("None", "None"):
        return None
    is_tf32 = settings["type_A"] == settings["type_B"] == "xf32"
    wanted = _NARROW_SUMS.get(settings["type_acc"], "tf32" if is_tf32 else None)
    inputs = ELEMENT_TYPES[settings["type_A"]], ELEMENT_TYPES[settings["type_B"]]
    return wanted if any(row.opt_in == wanted and row.inputs == inputs for row in target.instructions) else None


def to_settings(schedule: Schedule, settings: Settings, target: Target) -> Settings:
    """With what the generator has chosen filled in, so that they give the same kernel again."""
    assert schedule.tile and schedule.waves and schedule.instruction and schedule.stages
    axis, group = schedule.tile_order or (None, None)
    chiplets = schedule.xcc or 1
    chosen: dict[str, Any] = {
        "arch": target.name,
        "workgroupMappingDim": "mn".index(axis) if axis else -1,
        "workgroupMappingValue": group,
        "workgroupRemapXCC": chiplets > 1,
        "workgroupRemapXCCValue": chiplets if chiplets > 1 else None,
        "prefetch": schedule.stages > 1,
        "prefetchInFlight": schedule.stages if schedule.stages > 1 else 0,
        "store": _STORES[schedule.store or "registers"],
        "streamK": next(name for name, mode in _STREAM_K.items() if mode == (schedule.stream_k or "none")),
        "scheduler": settings["scheduler"] or "Priority",
    }
    if isinstance(schedule.cluster, tuple) and not any(settings[key] for key in _CLUSTER):
        chosen |= dict(zip(_CLUSTER, schedule.cluster, strict=False))
    for side, path in (("A", schedule.load_a), ("B", schedule.load_b)):
        chosen[f"load_{side}"] = _LOADS[path or "registers"]
        chosen[f"loadScale_{side}"] = "BufferToLDSViaVGPR" if schedule.scales == "lds" else "BufferToVGPR"
    if prod(schedule.waves[2:]) == 1 and not schedule.ping_pong:  # a solution cannot say either, so they stay open
        x, y = schedule.waves[0] * _lanes(settings, target), schedule.waves[1]
        chosen |= dict(zip((*_TILE, *_INSTRUCTION), (*schedule.tile, *schedule.instruction), strict=True))
        chosen |= {"wave_b": 1, "workgroup_size_x": x, "workgroup_size_y": y}
    return settings | chosen


def _lanes(settings: Settings, target: Target) -> int:
    """On Hopper four warps act as one wave, except in a product of floats that keep all their bits."""
    is_plain = {"float", "xf32"} & {settings["type_A"], settings["type_B"]}
    has_tf32 = accumulation(settings, target) == "tf32"
    return target.wave_size if is_plain and not has_tf32 else target.instructions[0].lanes


def _waves(settings: Settings, target: Target) -> tuple[int, int] | None:
    x, y, lanes = settings["workgroup_size_x"], settings["workgroup_size_y"], _lanes(settings, target)
    if x and x % lanes:
        raise Error(f"workgroup_size_x is {x}; use a multiple of {lanes}, the threads in a wave of {target}")
    return (x // lanes if x else _WAVES, y or _WAVES) if x or y else None


def _instruction(settings: Settings) -> tuple[int, int, int] | None:
    shape = m, n, k = tuple(settings[key] for key in _INSTRUCTION)
    if settings["wave_b"] not in (None, 1):
        raise Unsupported(f"wave_b is {settings['wave_b']}; only instructions of one block are used, so give 1")
    if not any(shape):
        return None
    if not all(shape):
        raise Error("give all of wave_m, wave_n and wave_k, or none")
    return m, n, k


def _load(settings: Settings, side: str, target: Target, note: Note) -> str | None:
    key = f"load_{side}"
    match settings[key]:
        case None:
            return None
        case "BufferToLDS":
            if not target.direct_bytes:
                raise Unsupported(f"{target} cannot load straight into LDS; use {key}=BufferToLDSViaVGPR")
            return "direct"
        case "TDMToLDS":
            if not target.has(Capability.TENSOR_COPY) and not target.has(Capability.QUEUED_TENSOR_COPY):
                raise Unsupported(f"{target} has no engine that copies tensors; use {key}=BufferToLDSViaVGPR")
            return "tma" if target.has(Capability.TENSOR_COPY) else "tdm"
        case "BufferToVGPR" | "GlobalToVGPR":
            note(f"{key}={settings[key]} has no meaning here: operands always go through LDS")
        case "GlobalToLDSViaVGPR":
            note(f"{key}={settings[key]} has no meaning here: the generator picks between buffer and global loads")
    return "registers"


def _stages(settings: Settings, loads: set[str | None], note: Note) -> int | None:
    if settings["prefetch"]:
        return max(int(settings["prefetchInFlight"]), 2)
    if settings["prefetchInFlight"]:
        note("prefetchInFlight has no meaning without prefetch")
    if settings["prefetch"] is None:
        return None
    if loads & {"direct", "tdm"}:
        note("prefetch=false has no meaning here for loads straight into LDS, which take two buffers")
        return 2
    return 1


def _scales(settings: Settings, target: Target, note: Note) -> str | None:
    paths = set()
    for side in "AB":
        if (path := settings[f"loadScale_{side}"]) and settings[f"scale_{side}"] == "Separate":
            paths.add(path)
        elif path and "LDS" in path and "Separate" not in (settings["scale_A"], settings["scale_B"]):
            note(f"loadScale_{side} has no meaning without scale_{side}=Separate")
    if not paths:
        return None
    uses_lds = any("LDS" in path for path in paths) and any(row.scaled_name for row in target.instructions)
    if paths != {taken := "BufferToLDSViaVGPR" if uses_lds else "BufferToVGPR"}:
        note(f"loadScale={min(paths - {taken})} has no meaning here: all scales of this kernel take {taken}")
    return "lds" if uses_lds else "registers"


def _store(settings: Settings, target: Target, note: Note) -> str | None:
    if (path := settings["store"]) is None:
        return None
    if "ViaLDS" in path and target.has(Capability.TENSOR_COPY):
        return next(store for store, name in _STORES.items() if name == path)
    if "ViaLDS" in path:
        note(f"store={path} has no meaning here: {target} stores its result from registers")
    elif path.endswith("Global"):
        note(f"store={path} has no meaning here: the generator picks between buffer and global stores")
    return "registers"


def _tile_order(settings: Settings, note: Note) -> tuple[str, int] | None:
    dimension, group = settings["workgroupMappingDim"], settings["workgroupMappingValue"]
    if dimension < 0 and group:
        note("workgroupMappingValue has no meaning without workgroupMappingDim")
    return None if dimension < 0 else ("mn"[dimension], group or _GROUP)


def _chiplets(settings: Settings, target: Target, note: Note) -> int | None:
    remaps, count = settings["workgroupRemapXCC"], settings["workgroupRemapXCCValue"]
    if remaps and target.chiplets == 1:
        raise Unsupported(f"{target} is not made of chiplets; leave workgroupRemapXCC out")
    if count and not remaps:
        note("workgroupRemapXCCValue has no meaning without workgroupRemapXCC")
    return None if remaps is None else (count or target.chiplets) if remaps else 1


def _cluster(settings: Settings, target: Target) -> int | tuple[int, int] | None:
    sizes = [settings[key] for key in _CLUSTER if settings[key]]
    if prod(sizes) > 1 and not target.has(Capability.CLUSTERS):
        raise Unsupported(f"kernels for {target} have no clusters of workgroups; leave workgroup_cluster_size out")
    x, y, z = (settings[key] for key in _CLUSTER)
    return (x, y) if x and y and (z or 1) == 1 else prod(sizes) if sizes else None


def _noted_accumulation(settings: Settings, target: Target, note: Note) -> str | None:
    found = accumulation(settings, target)
    if settings["type_acc"] in _NARROW_SUMS and not found:
        note(f"type_acc={settings['type_acc']} has no meaning for {target} with these types: sums are kept in float")
    if "xf32" in (settings["type_A"], settings["type_B"]) and found != "tf32":
        note(f"xf32 has no meaning for {target} with these types: products keep all the bits of a float")
    return found


def _scheduler(settings: Settings, target: Target, note: Note) -> str | None:
    name = settings["scheduler"]
    if target.language == "ptx" and name not in (None, "Priority"):
        note(f"scheduler has no meaning for {target}: ptxas orders the instructions")
    return None if target.language == "ptx" else _SCHEDULERS.get(name)
