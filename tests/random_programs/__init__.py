"""Seeded random programs, checked against NumPy in every element. Each module's `fault(seed, target)` runs one."""

TARGETS = ["gfx942", "gfx950", "gfx1201", "sm_90a", "gfx1100", "sm_80"]


def target_of(seed):
    return TARGETS[seed % len(TARGETS)]
