"""Where a lane keeps its share of each tile.

A tile that is written once is just an expression for each element. One that is overwritten has fixed words.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, product

from tileroller.codegen.lane.statements import Set, Words
from tileroller.codegen.lane.words import Word, pack, unpack
from tileroller.errors import GraphError
from tileroller.expr import Expr, const, substitute, variable
from tileroller.graph.coordinates import CoordinateGraph, MacroTile, Space
from tileroller.graph.hypergraph import Tag
from tileroller.numerics.types import u32

Key = tuple[int, ...]  # an element: the values of its tile's register dimensions
Digits = Mapping[Tag, int]


class Registers:
    def __init__(self, coordinates: CoordinateGraph) -> None:
        self.coordinates = coordinates
        self._groups = count()
        self._elements: dict[tuple[Tag, Key], Expr] = {}
        self._fixed: dict[Tag, Words] = {}
        self._places: dict[Tag, dict[Key, int]] = {}  # each element's number within its tile's fixed words
        self._spacing: dict[Tag, int] = {}
        self._dimensions = {tile: coordinates.registers(tile) for tile in coordinates.find(MacroTile)}

    def fresh(self, size: int, *, accumulator: bool = False) -> Words:
        group = next(self._groups)
        return tuple(variable(Word(group, position, size, accumulator), u32) for position in range(size))

    def combinations(self, dimensions: Sequence[Tag], bound: Digits) -> Iterator[dict[Tag, int]]:
        """`bound`, with every value of those dimensions that it lacks. The last varies fastest."""
        free = [tag for tag in dimensions if tag not in bound]
        for values in product(*(range(self.coordinates.count([tag])) for tag in free)):
            yield {**bound, **dict(zip(free, values, strict=True))}

    def constants(self, digits: Digits) -> dict[Expr, Expr]:
        return {self.coordinates.value(tag): const(value) for tag, value in digits.items()}

    def key(self, tile: Tag, digits: Digits) -> Key:
        return tuple([digits[tag] for tag in self._dimensions[tile]])

    def is_fixed(self, tile: Tag) -> bool:
        return self._node(tile).space is not Space.VALUE

    def read(self, tile: Tag, key: Key) -> Expr:
        if (tile, key) not in self._elements:
            raise GraphError(f"element {key} of %{tile} is read before it is written")
        return self._elements[tile, key]

    def longest_load(self, tile: Tag, bits: int) -> int:
        """In bits. A tile whose words were first filled in part keeps that layout."""
        spacing = self._spacing.get(tile, 1)
        return bits if spacing == 1 else 32 // spacing

    def destination(self, tile: Tag, keys: Sequence[Key]) -> Words:
        """The words that are to hold these elements, densely packed."""
        node = self._node(tile)
        size = -(-len(keys) * node.dtype.bits // 32)
        words = self._fixed_words(tile, keys, size) if self.is_fixed(tile) else self.fresh(size)
        for number, key in enumerate(keys):
            self._elements[tile, key] = unpack(words, number, node.dtype)
        return words

    def write(self, tile: Tag, key: Key, value: Expr) -> list[Set]:
        if not self.is_fixed(tile):
            self._elements[tile, key] = value
            return []
        return [Set(*pair) for pair in zip(self.destination(tile, [key]), pack([value]), strict=True)]

    def snapshot(self, element: Expr, copies: dict[Expr, Expr]) -> Expr:
        """An element of a fixed tile as it is now. The caller must make the `copies` that this adds."""
        for word in sorted(element.variables, key=lambda word: word.value):
            if word not in copies:
                (copies[word],) = self.fresh(1)
        return substitute(element, copies)

    def _node(self, tile: Tag) -> MacroTile:
        return self.coordinates.get(tile, MacroTile)

    def _fixed_words(self, tile: Tag, keys: Sequence[Key], size: int) -> Words:
        """Words are handed out in the order of the first writes."""
        node, places = self._node(tile), self._places.setdefault(tile, {})
        spacing = self._spacing.setdefault(tile, max(32 // (len(keys) * node.dtype.bits), 1))
        if tile not in self._fixed:
            total = self.coordinates.count(self._dimensions[tile]) * spacing * node.dtype.bits // 32
            self._fixed[tile] = self.fresh(total, accumulator=node.space is Space.ACCUMULATOR)
        first = len(places) * spacing
        numbers = [places.setdefault(key, first + i) for i, key in enumerate(keys)]
        start, bit = divmod(numbers[0] * node.dtype.bits, 32)
        if bit or numbers != list(range(numbers[0], numbers[0] + len(keys))):
            raise GraphError(f"the writes to %{tile} do not agree on the order of its elements")
        return self._fixed[tile][start : start + size]
