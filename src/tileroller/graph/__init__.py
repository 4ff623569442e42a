"""The kernel graph. These names, and the methods that `docs/passes.md` lists, are for users' own passes."""

from tileroller.expr import equal, maximum, minimum, select
from tileroller.graph import operations
from tileroller.graph.coordinates import Buffer, Kind
from tileroller.graph.kernel_graph import KernelGraph

__all__ = ["Buffer", "KernelGraph", "Kind", "equal", "maximum", "minimum", "operations", "select"]
