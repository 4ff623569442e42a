"""What each GPU can do, as data."""

from dataclasses import replace
from functools import cache

from tileroller.errors import Error
from tileroller.targets import amd, nvidia
from tileroller.targets.target import Capability, Exchange, MatrixInstruction, Target

__all__ = ["TARGETS", "Capability", "Exchange", "MatrixInstruction", "Target", "find_target", "runs_on"]

TARGETS = {target.name: target for target in (*amd.GPUS, *nvidia.GPUS)}


def find_target(name: object) -> Target:
    """A name may have settings after it, as in `gfx90a:sramecc+:xnack-`. Any NVIDIA GPU gets the nearest."""
    processor, *settings = name.strip().lower().split(":") if isinstance(name, str) else [""]
    processor = next((x.name for x in reversed(nvidia.GPUS) if nvidia.runs_on(x, processor)), processor)
    if processor not in TARGETS:
        raise Error(f"unknown target {name!r}; use one of {', '.join(TARGETS)}")
    target = TARGETS[processor]
    allowed = [feature + sign for feature in target.features for sign in "+-"]
    if not set(settings) <= set(allowed) or len({setting[:-1] for setting in settings}) < len(settings):
        raise Error(f"{name} has a wrong or repeated setting; {processor} takes {', '.join(allowed) or 'none'}")
    return _with_settings(target, tuple(sorted(settings))) if settings else target


def runs_on(target: Target, gpu: str) -> bool:
    """`gpu` is as its driver names it. Code that names no mode, such as xnack-, runs in either."""
    return nvidia.runs_on(target, gpu) or set(target.name.split(":")) <= set(gpu.split(":"))


@cache
def _with_settings(target: Target, settings: tuple[str, ...]) -> Target:
    return replace(target, name=":".join((target.name, *settings)))
