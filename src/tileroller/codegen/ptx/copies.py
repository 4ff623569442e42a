"""PTX for the copy engine.

The engine takes several times longer to make a row of zeros than to fetch one. So where the zeros are not needed,
a box that is wholly outside the tensor is left out, and one that is partly outside goes by a second map, whose box
has just the rows that are there. The bytes that are never sent are paid to the barrier directly.
"""

from dataclasses import replace
from math import prod

from tileroller.codegen.lane.statements import TensorCopy, TensorMap
from tileroller.codegen.ptx.values import Values
from tileroller.expr import TRUE, ZERO, Expr, maximum, minimum, select
from tileroller.numerics.types import f16, i64

_ROWS = 1  # the dimension


def maps_of(copy: TensorCopy) -> tuple[TensorMap, ...]:
    """For whole boxes, and then for the one at the edge."""
    if copy.unfilled != _ROWS:
        return (copy.tensor,)
    size, height = copy.tensor.sizes[_ROWS], copy.tensor.box[_ROWS]
    return replace(copy.tensor, rows=select(size < height, 0, height)), replace(copy.tensor, rows=size % height)


class Copies(Values):
    def place_of(self, tensor: TensorMap) -> str:
        return self.result(i64, "cvta.param.u64", f"arguments+{self.lower.arguments.tensor_map(tensor)}")

    def copy(self, copy: TensorCopy) -> None:
        places, opcode = list(map(self.place_of, maps_of(copy))), f"cp.async.bulk.tensor.{len(copy.tensor.box)}d"
        for offset, coordinates in copy.boxes:
            place, is_sent = (places[0], TRUE) if copy.unfilled is None else self._shortened(copy, coordinates, places)
            start = self.only_if(copy.guard & is_sent) + opcode
            box = f"[{place}, {{{', '.join(self.value(self.lower(x)) for x in coordinates)}}}]"
            if copy.barrier is None:
                self.line(f"{start}.global.shared::cta.bulk_group", box, self.in_lds(offset))
            else:
                direction = "shared::cluster.global.mbarrier::complete_tx::bytes"
                operands = [self.in_lds(offset), box, self.in_lds(copy.barrier)]
                if copy.receivers:
                    direction += ".multicast::cluster"
                    operands.append(self._mask(copy.receivers))
                self.line(f"{start}.{direction}", *operands)
        if copy.barrier is None:
            self.line("cp.async.bulk.commit_group")

    def _mask(self, ranks: tuple[Expr, ...]) -> str:
        """Sixteen bits, one for each rank."""
        pattern = sum(1 << int(rank - ranks[0]) for rank in ranks)
        if ranks[0] is ZERO:
            return str(pattern)
        return self.result(f16, "shl.b16", pattern, self.value(self.lower(ranks[0])))

    def _shortened(self, copy: TensorCopy, coordinates: tuple[Expr, ...], places: list[str]) -> tuple[str, Expr]:
        """Pays for what a box leaves out. Returns its map, and whether it has anything to send."""
        assert copy.unfilled is not None and copy.barrier is not None
        tensor, extent = copy.tensor, copy.tensor.box[copy.unfilled]
        left = tensor.sizes[copy.unfilled] - coordinates[copy.unfilled]
        sent = minimum(maximum(left, 0), extent) if copy.unfilled == _ROWS else select(left > 0, extent, 0)
        owed = self.value(self.lower((extent - sent) * (prod(tensor.box) // extent * tensor.element_bytes)))
        pay = f"{self.only_if(copy.guard & (sent < extent))}mbarrier.complete_tx.relaxed"
        if not copy.receivers:
            self.line(f"{pay}.cta.shared::cta.b64", self.in_lds(copy.barrier), owed)
        for rank in copy.receivers:
            barrier = self.in_cluster(copy.barrier, self.value(self.lower(rank)))
            self.line(f"{pay}.cluster.shared::cluster.b64", barrier, owed)
        if len(places) == 1:
            return places[0], left > 0
        return self.result(i64, "selp.b64", *places, self.value(self.lower(left >= extent))), left > 0
