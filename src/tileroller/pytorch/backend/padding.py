"""Room after each row of a stored matrix, so that the products which read it need no aligning copy."""

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from tileroller.plan.plan import PANEL_BYTES
from tileroller.plan.problem import VECTOR_BYTES
from tileroller.program.walking import postorder
from tileroller.pytorch.backend.nodes import is_item, value
from tileroller.pytorch.backend.placement import StoragePlan
from tileroller.pytorch.backend.rules import OpKind

_SHORTEST_BYTES = 16 * PANEL_BYTES  # of a row, which then grows by little


def pad_rows(placement: StoragePlan) -> None:
    """It changes the strides that were traced, for values that only kernels ever see."""
    for node in placement.nodes:
        if node in placement.stored and node not in placement.mutation.destinations and _is_ragged(node):
            views = postorder([node], lambda x: [y for y in x.users if placement.kinds.get(y) is OpKind.VIEW])[::-1]
            kinds = {placement.kinds.get(user) for view in views for user in view.users}
            if OpKind.PRODUCT in kinds and kinds.isdisjoint({None, OpKind.UPDATE}):
                for view, seen in _padded(node, views[1:]).items():
                    view.meta = view.meta | {"val": seen}


def _is_ragged(node: Node) -> bool:
    seen = value(node)
    if is_item(node) or seen.ndim < 2 or type(seen.shape[-1]) is not int or type(seen.stride(-1)) is not int:
        return False
    row = seen.shape[-1] * seen.element_size()
    return bool(seen.stride(-1) == 1 and row % VECTOR_BYTES and row >= _SHORTEST_BYTES)


def _padded(node: Node, views: list[Node]) -> dict[Node, torch.Tensor]:
    """Nothing if one of the views runs across the ends of rows."""
    *rows, length = (seen := value(node)).shape
    with seen.fake_mode:
        found = {node: seen.new_empty([*rows, length + -length % (PANEL_BYTES // seen.element_size())])[..., :length]}
        for view in views:
            args, kwargs = map_arg((view.args, view.kwargs), lambda x: found.get(x, value(x)))
            try:
                found[view] = view.target(*args, **kwargs)
            except (RuntimeError, ValueError):
                return {}
    return found
