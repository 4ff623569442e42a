"""How to compute: the choices that a user may make, as plain data."""

import re
from dataclasses import dataclass, fields
from math import prod
from numbers import Integral

from tileroller.errors import Error

_CHOICES = {
    "load_a": ("registers", "direct", "tma", "tdm"),
    "load_b": ("registers", "direct", "tma", "tdm"),
    "scales": ("registers", "lds"),
    "accumulation": ("f32", "fast", "tf32", "f16", "bf16"),
    "store": ("registers", "lds", "tma"),
    "stream_k": ("none", "standard", "two_tile", "two_tile_dp_first", "split"),
    "scheduler": ("priority", "sequential", "round_robin", "cooperative", "random"),
}
_LENGTHS = {"tile": (2, 3), "waves": (2, 3), "instruction": (3,)}
_LARGEST = {
    "tile": 65536,
    "waves": 32,
    "instruction": 256,
    "stages": 16,
    "workgroups": 2**20,
    "xcc": 64,
    "cluster": 8,
    "launches": 1,
}


@dataclass(frozen=True, repr=False)
class Schedule:
    """A field that is left out is chosen for the target and the problem. One that is given is obeyed or refused."""

    tile: tuple[int, ...] | None = None  # M, N and, with a product, K
    waves: tuple[int, ...] | None = None  # along M, N and, if they share it out, K
    instruction: tuple[int, int, int] | None = None
    stages: int | None = None  # LDS buffers for each operand
    load_a: str | None = None
    load_b: str | None = None
    store: str | None = None
    tile_order: tuple[str, int] | None = None  # an axis, and how many tiles along it form a group
    xcc: int | None = None  # chiplets to renumber workgroups for; 1 for no renumbering
    persistent: bool | None = None
    workgroups: int | None = None
    stream_k: str | None = None
    cluster: int | tuple[int, int] | None = None  # workgroups that fetch operands together: how many, or along M and N
    scheduler: str | None = None
    scales: str | None = None  # how block scales reach the lanes
    accumulation: str | None = None  # all but "f32" give up precision for speed or registers
    ping_pong: bool | None = None  # two teams of `waves` take tiles in turn, to hide the epilogue
    launches: int | None = None  # 1 to fuse all, even where a cut would be faster
    batch_invariant: bool | None = None  # a row's bits do not depend on how many rows there are

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            object.__setattr__(self, name, _checked(name, value))

    def __repr__(self) -> str:
        return f"Schedule({', '.join(f'{name}={value!r}' for name, value in self.given().items())})"

    @property
    def cluster_size(self) -> int:
        return prod(self.cluster) if isinstance(self.cluster, tuple) else self.cluster or 1

    def given(self) -> dict[str, object]:
        """The fields that are set."""
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}


def _checked(name: str, value: object) -> object:
    if name == "scheduler" and isinstance(value, str) and re.fullmatch("random:[0-9]{1,18}", value.lower()):
        return value.lower()  # with a seed
    if name in _CHOICES:
        if isinstance(value, str) and value.lower() in _CHOICES[name]:
            return value.lower()
        raise Error(f"Schedule.{name} is {value!r}; use {' or '.join(map(repr, _CHOICES[name]))}")
    if name in _LENGTHS:
        if isinstance(value, tuple | list) and len(value) in _LENGTHS[name]:
            return tuple(_count(name, part, _LARGEST[name]) for part in value)
        raise Error(f"Schedule.{name} is {value!r}; give {' or '.join(map(str, _LENGTHS[name]))} whole numbers")
    if name == "cluster" and isinstance(value, tuple | list):
        if len(value) == 2 and prod(shape := tuple(_count(name, x, _LARGEST[name]) for x in value)) <= _LARGEST[name]:
            return shape
        raise Error(f"Schedule.cluster is {value!r}; give workgroups along M and N, at most {_LARGEST[name]} in all")
    if name == "tile_order":
        match value:
            case [str(axis), group] if axis.lower() in ("m", "n"):
                return axis.lower(), _count(name, group, 2**20)
        raise Error(f"Schedule.tile_order is {value!r}; give an axis and a group size, such as ('m', 8)")
    if name in ("persistent", "ping_pong", "batch_invariant"):
        if isinstance(value, bool):
            return value
        raise Error(f"Schedule.{name} is {value!r}; use True or False")
    return _count(name, value, _LARGEST[name])


def _count(name: str, value: object, largest: int) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= largest:
        return int(value)
    raise Error(f"Schedule.{name} has {value!r}; use whole numbers from 1 to {largest}")
