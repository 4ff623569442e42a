"""The passes, in order."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType

from tileroller.errors import Error
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.rewrite import apply_pass
from tileroller.graph.verify import verify
from tileroller.passes.build import build
from tileroller.passes.layout.add_generators import add_generators
from tileroller.passes.layout.distribute import distribute
from tileroller.passes.memory.add_direct_loads import add_direct_loads
from tileroller.passes.memory.add_lds import add_lds
from tileroller.passes.memory.add_tensor_copies import add_queued_copies, add_tensor_copies
from tileroller.passes.memory.allocate_lds import allocate_lds
from tileroller.passes.memory.avoid_bank_conflicts import avoid_bank_conflicts
from tileroller.passes.memory.decode_operands import decode_fragments, decode_operands
from tileroller.passes.memory.exchanges import exchange_lanes
from tileroller.passes.memory.guard_copies import guard_copies
from tileroller.passes.memory.pad_fp6 import pad_fp6
from tileroller.passes.memory.reuse_cached_rows import reuse_cached_rows
from tileroller.passes.memory.stage_stores import stage_stores
from tileroller.passes.memory.stage_tables import stage_tables
from tileroller.passes.memory.swizzle_lds import swizzle_lds
from tileroller.passes.own import UserPass, blame, blaming, run_own
from tileroller.passes.pipelining.fetch_ahead import fetch_ahead
from tileroller.passes.pipelining.keep_neighbours import keep_neighbours
from tileroller.passes.pipelining.load_tables_early import load_tables_early
from tileroller.passes.pipelining.order_epilogue import order_epilogue
from tileroller.passes.pipelining.overlap_products import overlap_products
from tileroller.passes.pipelining.ping_pong import ping_pong
from tileroller.passes.pipelining.prefetch import prefetch
from tileroller.passes.pipelining.read_ahead import read_ahead
from tileroller.passes.pipelining.specialise_waves import specialise_waves
from tileroller.passes.pipelining.split_plain_turns import split_plain_turns
from tileroller.passes.prune import prune
from tileroller.passes.reduction.narrow_sums import narrow_sums
from tileroller.passes.reduction.promote_sums import promote_sums
from tileroller.passes.reduction.reduce_over_waves import reduce_over_waves
from tileroller.passes.reduction.scale_sums import scale_sums
from tileroller.passes.reduction.sum_over_waves import sum_over_waves
from tileroller.passes.tiling.bound_loops import bound_loops
from tileroller.passes.tiling.connect_workgroups import connect_workgroups
from tileroller.passes.tiling.cut_at_groups import cut_at_groups
from tileroller.passes.tiling.form_clusters import form_clusters
from tileroller.passes.tiling.loop_over_tiles import loop_over_tiles
from tileroller.passes.tiling.lower_contraction import lower_contraction
from tileroller.passes.tiling.remap_output_tiles import remap_output_tiles
from tileroller.passes.tiling.stream_k import stream_k
from tileroller.passes.tiling.tile_outputs import tile_outputs
from tileroller.passes.tiling.unroll_epilogue import unroll_epilogue
from tileroller.plan.plan import Plan
from tileroller.plan.problem import Problem

BuiltInPass = Callable[[KernelGraph, Plan], KernelGraph | None]

PASSES: tuple[BuiltInPass, ...] = (
    # Which workgroup computes what
    lower_contraction,
    tile_outputs,
    bound_loops,
    cut_at_groups,
    reuse_cached_rows,
    form_clusters,
    remap_output_tiles,
    loop_over_tiles,
    connect_workgroups,
    # Where the data lives
    decode_operands,
    scale_sums,
    add_lds,
    decode_fragments,
    guard_copies,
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
    read_ahead,
    reduce_over_waves,
    exchange_lanes,
    load_tables_early,
    overlap_products,
    stage_tables,
    split_plain_turns,
    specialise_waves,
    ping_pong,
    keep_neighbours,
    unroll_epilogue,
    order_epilogue,
    add_generators,
    fetch_ahead,
    stage_stores,
    # Tidying up
    allocate_lds,
    prune,
)


def built_in(name: object) -> BuiltInPass:
    steps = {step.__name__: step for step in PASSES}
    if not isinstance(name, str) or name not in steps:
        raise Error(f"there is no pass {name!r}; the passes are {', '.join(steps)}")
    return steps[name]


def check_user_passes(passes: object) -> dict[str, UserPass]:
    if not isinstance(passes, Mapping) or not all(map(callable, passes.values())):
        raise Error(f"passes= is {passes!r}; give a dictionary from a pass's name to the function to run after it")
    return {built_in(name).__name__: own for name, own in passes.items()}


def lower(
    problem: Problem, plan: Plan, after: Mapping[str, UserPass], values: Mapping[str, int] = MappingProxyType({})
) -> Iterator[KernelGraph]:
    """The first graph, and the graph after each pass. A user's are checked with any launch-time `values`."""
    earlier: list[UserPass] = []
    yield (graph := build(problem))
    for step in PASSES:
        with blaming(blame(earlier), step.__name__):
            graph = run_built_in(step, graph, plan)
            if earlier and step is PASSES[-1]:
                verify(graph)
        yield graph
        if own := after.get(step.__name__):
            yield (graph := run_own(graph, own, values))
            earlier.append(own)


def run_built_in(step: BuiltInPass, graph: KernelGraph, plan: Plan) -> KernelGraph:
    return apply_pass(graph, step.__name__, lambda copy: step(copy, plan))
