"""What an operand's layout costs the copy engine. A `side` is 0 for the operands along m, and 1 for those along n."""

from typing import Any

import numpy as np

from tileroller.plan.choosing.candidates import Array, Traits
from tileroller.plan.choosing.model.fit import Constants
from tileroller.plan.plan import PANEL_BYTES
from tileroller.plan.problem import VECTOR_BYTES


def box_width(traits: Traits, c: Any, side: int) -> Any:
    """In elements. Across k, a box must divide an instruction."""
    panel = int(PANEL_BYTES / traits.element_bytes[side])
    if traits.runs_along_k[side]:
        return np.minimum(c.depth, panel)
    return np.where(c.swapped == side, panel, np.gcd(c.width.astype(int), panel)).astype(np.float32)


def slowness(traits: Traits, fitted: Constants, side: int, width: Array) -> Array | int:
    """For each byte. The engine takes nearly as long for a short row as for a whole panel's."""
    if traits.runs_along_k[side]:
        return 1
    return 1 + fitted.narrow * (PANEL_BYTES / traits.element_bytes[side] / width - 1)


def clipping(traits: Traits, fitted: Constants, side: int, width: Array, extent: Any) -> Array | int:
    """What the last box along an operand costs at each k, beside one whose rows end in zeros after several vectors."""
    if traits.runs_along_k[side]:
        return 0
    rest = extent % width * traits.element_bytes[side]
    return np.asarray(np.where(rest <= VECTOR_BYTES, fitted.one_vector, 1) * (rest > 0), np.float32)


def straddling(traits: Traits, side: int, extent: Any, k: Any) -> Array:
    """The part of a dense operand's rows that do not start on a cache line. An aligning copy leaves none."""
    pitch = np.asarray((k if traits.runs_along_k[side] else extent) * traits.element_bytes[side], int)
    part = 1 - np.gcd(pitch, PANEL_BYTES) / np.clip(pitch, 1, PANEL_BYTES)
    return np.asarray(part * (pitch % VECTOR_BYTES == 0), np.float32)
