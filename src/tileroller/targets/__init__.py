"""What each GPU can do, as data."""

from dataclasses import replace
from functools import cache

from tileroller.errors import Error
from tileroller.targets.amd import GPUS
from tileroller.targets.nvidia import SM_90A
from tileroller.targets.target import Capability, Exchange, MatrixInstruction, Target

__all__ = ["TARGETS", "Capability", "Exchange", "MatrixInstruction", "Target", "find_target"]

TARGETS = {target.name: target for target in (*GPUS, SM_90A)}


def find_target(name: object) -> Target:
    """A name may have settings after it, as in `gfx90a:sramecc+:xnack-`."""
    processor, *settings = name.strip().lower().split(":") if isinstance(name, str) else [""]
    if processor not in TARGETS:
        raise Error(f"unknown target {name!r}; use one of {', '.join(TARGETS)}")
    target = TARGETS[processor]
    allowed = [feature + sign for feature in target.features for sign in "+-"]
    if not set(settings) <= set(allowed) or len({setting[:-1] for setting in settings}) < len(settings):
        raise Error(f"{name} has a wrong or repeated setting; {processor} takes {', '.join(allowed) or 'none'}")
    return _with_settings(target, tuple(sorted(settings))) if settings else target


@cache
def _with_settings(target: Target, settings: tuple[str, ...]) -> Target:
    return replace(target, name=":".join((target.name, *settings)))
