"""What each GPU can do, as data."""

from tileroller.errors import Error
from tileroller.targets.amd import GFX942, GFX950
from tileroller.targets.nvidia import SM_90A
from tileroller.targets.target import Capability, Exchange, MatrixInstruction, Target

__all__ = ["TARGETS", "Capability", "Exchange", "MatrixInstruction", "Target", "find_target"]

TARGETS = {target.name: target for target in (GFX942, GFX950, SM_90A)}


def find_target(name: object) -> Target:
    if isinstance(name, str) and name.lower() in TARGETS:
        return TARGETS[name.lower()]
    raise Error(f"unknown target {name!r}; use one of {', '.join(TARGETS)}")
