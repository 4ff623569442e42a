"""Schedules near a good one, in the fields that the model does not rank."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tileroller.schedule import Schedule

_MOST_STAGES, _LARGEST_SIDE = 16, 16384


def neighbours(schedule: Schedule, given: Schedule, sizes: Mapping[str, int]) -> Iterator[Schedule]:
    """Some of them may not fit."""
    assert schedule.tile
    if schedule.stages and not given.stages:
        near = (schedule.stages - 1, schedule.stages + 1)
        yield from (replace(schedule, stages=stages) for stages in near if 1 <= stages <= _MOST_STAGES)
    if schedule.tile_order and not given.tile_order:
        yield from (replace(schedule, tile_order=order) for order in _orders(schedule, sizes))
    if len(schedule.tile) == 2 and not given.tile:
        m, n = schedule.tile
        near_tiles = ((2 * m, n), (m, 2 * n), (m, 4 * n), (m // 2, n), (m, n // 2))
        fitting = (tile for tile in near_tiles if min(tile) >= 1 and max(tile) <= _LARGEST_SIDE)
        yield from (replace(given, tile=tile) for tile in fitting)


def _orders(schedule: Schedule, sizes: Mapping[str, int]) -> list[tuple[str, int]]:
    """Groups of half and twice the size, and groups along the other axis."""
    assert schedule.tile and schedule.tile_order
    extents = dict(zip("mn", schedule.tile, strict=False))
    tiles = {axis: -(-sizes[axis] // extent) for axis, extent in extents.items()}
    if min(tiles.values()) < 2:
        return []
    axis, group = schedule.tile_order
    other, group = "n" if axis == "m" else "m", min(group, tiles[axis])
    near = (axis, group // 2), (axis, 2 * group), (other, group * extents[axis] // extents[other])
    orders = dict.fromkeys((along, min(max(size, 1), tiles[along], 2**20)) for along, size in near)
    return [order for order in orders if order != (axis, group)]
