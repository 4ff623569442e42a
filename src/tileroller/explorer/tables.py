"""Index expressions as tables of numbers, and those tables in few bytes."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tileroller.expr import Expr, Stage, evaluate
from tileroller.graph.hypergraph import Tag

Json = dict[str, object]
Table = NDArray[np.int64]

_ANY_STRIDE = 2**14  # stands for launch-time values, and keeps the rows of any tile apart


def tabulate(values: Sequence[Expr], sizes: Mapping[Tag, int]) -> list[Table]:
    """Each value, with one axis for each variable in `sizes`. Other coordinates are 0: the first stage or turn."""
    others = (var for value in values for var in value.variables)
    known: dict[Hashable, int | Table] = {x.value: _ANY_STRIDE if x.stage is Stage.LAUNCH else 0 for x in others}
    known |= zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True)
    return [np.broadcast_to(evaluate(value, known), tuple(sizes.values())).astype(np.int64) for value in values]


def packed(table: Table) -> Json:
    """Row i is `starts[i]` plus `patterns[uses[i]]`. The rows of a layout have few patterns between them."""
    patterns: dict[tuple[int, ...], int] = {}
    uses = [patterns.setdefault(tuple(row), len(patterns)) for row in (table - table[:, :1]).tolist()]
    return {"starts": table[:, 0].tolist(), "uses": uses, "patterns": list(patterns)}
