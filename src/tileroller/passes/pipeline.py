"""The passes, in order."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from tileroller.command.problem import Problem
from tileroller.errors import Error
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.rewrite import apply_pass
from tileroller.graph.verify import verify
from tileroller.passes.add_direct_loads import add_direct_loads
from tileroller.passes.add_generators import add_generators
from tileroller.passes.add_lds import add_lds
from tileroller.passes.add_tensor_copies import add_queued_copies, add_tensor_copies
from tileroller.passes.allocate_lds import allocate_lds
from tileroller.passes.avoid_bank_conflicts import avoid_bank_conflicts
from tileroller.passes.build import build
from tileroller.passes.connect_workgroups import connect_workgroups
from tileroller.passes.decode_operands import decode_fragments, decode_operands
from tileroller.passes.distribute import distribute
from tileroller.passes.form_clusters import form_clusters
from tileroller.passes.keep_neighbours import keep_neighbours
from tileroller.passes.loop_over_tiles import loop_over_tiles
from tileroller.passes.lower_contraction import lower_contraction
from tileroller.passes.narrow_sums import narrow_sums
from tileroller.passes.order_epilogue import order_epilogue
from tileroller.passes.pad_fp6 import pad_fp6
from tileroller.passes.ping_pong import ping_pong
from tileroller.passes.plan import Plan
from tileroller.passes.prefetch import prefetch
from tileroller.passes.promote_sums import promote_sums
from tileroller.passes.prune import prune
from tileroller.passes.remap_output_tiles import remap_output_tiles
from tileroller.passes.specialise_waves import specialise_waves
from tileroller.passes.stage_stores import stage_stores
from tileroller.passes.stream_k import stream_k
from tileroller.passes.sum_over_waves import sum_over_waves
from tileroller.passes.swizzle_lds import swizzle_lds
from tileroller.passes.tile_outputs import tile_outputs
from tileroller.passes.unroll_epilogue import unroll_epilogue

UserPass = Callable[[KernelGraph], KernelGraph | None]

PASSES: tuple[Callable[[KernelGraph, Plan], KernelGraph | None], ...] = (
    # Which workgroup computes what
    lower_contraction,
    tile_outputs,
    form_clusters,
    remap_output_tiles,
    loop_over_tiles,
    connect_workgroups,
    # Where the data lives
    decode_operands,
    add_lds,
    decode_fragments,
    swizzle_lds,
    pad_fp6,
    add_tensor_copies,
    distribute,
    avoid_bank_conflicts,
    add_direct_loads,
    add_queued_copies,
    # What overlaps with what
    stream_k,
    sum_over_waves,
    promote_sums,
    narrow_sums,
    prefetch,
    specialise_waves,
    ping_pong,
    keep_neighbours,
    unroll_epilogue,
    order_epilogue,
    add_generators,
    stage_stores,
    # Tidying up
    allocate_lds,
    prune,
)


def check_user_passes(passes: object) -> dict[str, UserPass]:
    names = [step.__name__ for step in PASSES]
    if not isinstance(passes, Mapping) or not all(map(callable, passes.values())):
        raise Error(f"passes= is {passes!r}; give a dictionary from a pass's name to the function to run after it")
    for name in passes:
        if name not in names:
            raise Error(f"there is no pass {name!r}; the passes are {', '.join(names)}")
    return dict(passes)


def lower(problem: Problem, plan: Plan, after: Mapping[str, UserPass]) -> Iterator[KernelGraph]:
    """The first graph, and the graph after each pass."""
    yield (graph := build(problem))
    for step in PASSES:
        yield (graph := apply_pass(graph, step.__name__, partial(_run, step, plan)))
        if own := after.get(step.__name__):
            graph = apply_pass(graph, getattr(own, "__name__", "your own"), own)
            verify(graph)
            yield graph


def _run(step: Callable[[KernelGraph, Plan], KernelGraph | None], plan: Plan, graph: KernelGraph) -> KernelGraph | None:
    return step(graph, plan)
