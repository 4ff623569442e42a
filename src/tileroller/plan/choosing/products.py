"""Schedules for a product whose operands the copy engine loads, in the order that the model gives them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from tileroller.expr.watched import coarsely
from tileroller.plan.choosing.candidates import Array, Candidate, Traits, candidates
from tileroller.plan.choosing.menu import Menu, height
from tileroller.plan.choosing.model import Fit, Sizes, current_fit, estimate
from tileroller.program.stages import HEIGHT_STEP
from tileroller.schedule import Schedule
from tileroller.targets import Target

_UNEVEN = np.array([0.3, 0.6, 0.8, 0.95, 1.1, 1.3, 1.9])  # groups, beside their mean
_BY_CHANCE = np.array([-0.7, -0.4, -0.2, 0, 0.2, 0.4, 0.7])  # and what chance adds to the square root of a count
_LARGE_GROUP, _CLUSTER_DOUBT = 512, 1.02  # the model is not fitted to such groups, and they gain nothing by clusters


def modelled_schedules(
    traits: Traits, target: Target, given: Schedule, m: int, n: int, k: int, batch: int
) -> Iterator[Schedule]:
    """Many M have the same best, and who takes that one needs to know no more of M."""
    options, menu = _menu(traits, target, current_fit(), given, n, k, batch)
    if menu:
        yield options[coarsely(menu.best, m)].schedule(traits, given)
        for number in islice(menu.ranking(coarsely(height, m)), 1, None):
            yield options[number].schedule(traits, given)


@lru_cache(maxsize=256)
def _menu(
    traits: Traits, target: Target, fit: Fit, given: Schedule, n: int, k: int, batch: int
) -> tuple[list[Candidate], Menu | None]:
    options = candidates(traits, target, n, given)

    def times(numbers: Sequence[int], ms: Array) -> Array:
        return estimate(traits, fit, [options[number] for number in numbers], Sizes(ms, n, k, batch))

    return options, Menu(times, len(options)) if options else None


def grouped_schedules(
    traits: Traits, target: Target, given: Schedule, m: int, n: int, k: int, batch: int
) -> Iterator[Schedule]:
    """For groups of about m rows. While memory is the limit all tiles seem alike, but those that suit them are faster.

    If one tile can hold a usual group, the group's matrix is read just once, with no need to keep tiles in step.
    """
    if not (options := candidates(traits, target, n, given)):
        return
    ms = np.ceil((np.sqrt(m) + _BY_CHANCE) ** 2 * _UNEVEN).astype(int)
    times = estimate(traits, current_fit(), options, Sizes(ms, n, k, batch)).mean(1)
    times *= np.array([_CLUSTER_DOUBT if way.cluster_n > 1 and m >= _LARGE_GROUP else 1 for way in options])
    heights = np.array([way.columns if way.swapped else way.rows for way in options])
    areas = np.array([way.rows * way.columns for way in options])
    suits = (heights <= max(2 * ms.max(), heights.min(), 2 * HEIGHT_STEP)) & (np.bitwise_count(areas) == 1)
    is_short = (heights < m) & (m <= heights.max())
    for number in sorted(range(len(options)), key=lambda i: (not suits[i], options[i].teams, is_short[i], times[i])):
        yield options[number].schedule(traits, given)
