"""Layouts: how a tile's positions are shared among lanes and registers, as a recipe for coordinate edges."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import prod

from tileroller.graph.coordinates import CoordinateGraph, Kind
from tileroller.graph.edges import Flatten, Tile
from tileroller.graph.hypergraph import Tag


@dataclass(frozen=True)
class Digit:
    """Part of a lane or register number. One more of it is `stride` further along `axis`.

    Lanes that differ only in a digit with no axis hold the same elements. Digits with one `name` are one
    dimension in all the tiles of a product.
    """

    axis: str | None
    size: int
    stride: int = 1
    kind: Kind = Kind.ELEMENT
    name: str | None = None


@dataclass(frozen=True)
class Layout:
    """The digits of the thread number and of the register number, slowest first."""

    threads: tuple[Digit, ...]
    registers: tuple[Digit, ...]

    @property
    def per_thread(self) -> int:
        return prod(digit.size for digit in self.registers)

    def renamed(self, axes: Mapping[str, str]) -> "Layout":
        def rename(digits: Iterable[Digit]) -> tuple[Digit, ...]:
            return tuple(digit if digit.axis is None else replace(digit, axis=axes[digit.axis]) for digit in digits)

        return Layout(rename(self.threads), rename(self.registers))

    def attach(
        self, coordinates: CoordinateGraph, shape: Mapping[str, Tag], thread: Tag, named: dict[str, Tag]
    ) -> tuple[list[Tag], list[Tag]]:
        """Define the dimensions of `shape` by `thread` and by new register dimensions; return both sets of digits.

        position --Tile-> its digits;   the thread's digits --Flatten-> thread
        """

        def dimension(digit: Digit, kind: Kind) -> Tag:
            if digit.name in named:
                return named[digit.name]
            tag = coordinates.dimension(
                kind, digit.size, digit.name or f"{digit.stride}{digit.axis or 'x'}", digit.axis
            )
            if digit.name:
                named[digit.name] = tag
            return tag

        threads = [dimension(digit, Kind.LINEAR) for digit in self.threads]
        registers = [dimension(digit, digit.kind) for digit in self.registers]
        coordinates.define(threads, Flatten(), thread)
        digits = sorted(
            zip(self.threads + self.registers, threads + registers, strict=True), key=lambda d: -d[0].stride
        )
        for axis, position in shape.items():
            coordinates.define(position, Tile(), [tag for digit, tag in digits if digit.axis == axis])
        return threads, registers
