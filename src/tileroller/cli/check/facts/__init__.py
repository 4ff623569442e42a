"""Kernels that cover what the compiler assumes of a GPU. A target's data choose them, and never its name."""

from tileroller.cli.check.case import Check
from tileroller.cli.check.facts import arithmetic, launches, matrix, memory, speed
from tileroller.targets import Target


def checks_for(target: Target, *, on_gpu: bool) -> list[Check]:
    """Each as far as possible after those whose facts it needs, so that the first failure points at the cause."""
    return [
        *launches.first_checks(),
        *memory.range_checks(),
        *arithmetic.checks(target),
        *matrix.checks(target),
        *memory.lds_checks(target),
        *launches.checks(target, on_gpu=on_gpu),
        *speed.checks(on_gpu=on_gpu),
    ]
