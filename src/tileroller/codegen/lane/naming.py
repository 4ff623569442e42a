"""Words for the parts of a kernel, from what they do. Labels and comments are made of them."""

from functools import cache

from tileroller.graph import operations as ops
from tileroller.graph.coordinates import MacroTile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.program.source_lines import SourceLine


def name_of(graph: KernelGraph, tag: Tag) -> str:
    """Of an operation."""
    c, control = graph.coordinates, graph.control

    def of(role: str) -> str:
        return c[c.storage(graph.mapper.one(tag, role))].name

    match control[tag]:
        case ops.Waves(single_lane=True) if control.enclosing(tag, ops.Waves) is not None:
            return "one lane"
        case ops.Waves():
            return "consumers" if any(True for _ in control.descendants(tag, ops.Multiply)) else "producer"
        case ops.ForLoop(is_short=is_short):
            axis = c.axis(graph.mapper.one(tag, "counter"))
            return f"{'masked ' * is_short}{axis or of('counter')} loop"
        case ops.DoWhile():
            return "fix-up loop" if any(True for _ in control.descendants(tag, ops.Meet)) else "while loop"
        case ops.LoadTile():
            return f"load {of('source')}".replace(" in LDS", " from LDS")
        case ops.StoreTile():
            return f"store {of('dest')}"
        case ops.CopyTile():
            return f"copy {of('source')} to {of('dest')}"
        case ops.Assign() | ops.Draw():
            return of("dest")
        case ops.Multiply():
            return f"multiply into {of('dest')}"
        case ops.Reduce(combine):
            return f"reduce {of('source')} by {combine}"
        case ops.Rearrange():
            return f"move {of('source')} between lanes"
        case ops.Await():
            return f"wait until {of('barrier')}"
        case ops.Arrive():
            return f"signal {of('barrier')}"
        case ops.Wait(queue):
            return f"wait for the {queue} queue"
        case operation:
            return _PLAIN_NAMES.get(type(operation), "")


_PLAIN_NAMES: dict[type[ops.Operation], str] = {
    ops.Conditional: "if",
    ops.Assert: "assertion",
    ops.Scan: "running sum",
    ops.Barrier: "barrier",
    ops.InitBarrier: "set up barriers",
    ops.TakeWay: "wait for the matrix unit",
    ops.GiveWay: "hand the matrix unit on",
    ops.Meet: "count this arrival",
}


def phases(graph: KernelGraph) -> dict[Tag, str]:
    """For each operation: its branch and its loops, and where it stands beside a loop along an axis."""
    control, found = graph.control, dict[Tag, str]()

    def is_axis_loop(tag: Tag) -> bool:
        is_loop = isinstance(control[tag], ops.ForLoop)
        return is_loop and graph.coordinates.axis(graph.mapper.one(tag, "counter")) is not None

    def visit(parent: Tag, path: tuple[str, ...], place: tuple[str, ...]) -> None:
        children = [tag for tag in control.descendants(parent) if control.ancestors(tag)[0] == parent]
        looping = [i for i, tag in enumerate(children) if any(map(is_axis_loop, (tag, *control.descendants(tag))))]
        for i, tag in enumerate(children):
            own = place if not looping else ("epilogue",) if i > looping[-1] else ("prologue",)
            has_own = isinstance(control[tag], ops.Waves | ops.ForLoop | ops.DoWhile)
            inside = (*path, name_of(graph, tag)) if has_own else path
            found[tag] = " > ".join(inside if has_own else (*path, *own)) or "body"
            visit(tag, inside, () if has_own else own)

    visit(graph.kernel, (), ())
    return found


def source_lines(graph: KernelGraph) -> dict[Tag, SourceLine | None]:
    """For each operation, that of its tile. A tile that a pass has added has the line of what it is made from."""
    c = graph.coordinates

    @cache
    def of_operation(tag: Tag, depth: int) -> SourceLine | None:
        near = (*graph.writes(tag), *graph.mapper.all(tag, "tile"), *graph.reads(tag))
        own = (node.source_line for x in near if isinstance(node := c[x], MacroTile))
        writers = (writer for x in graph.reads(tag) for writer in graph.writers(x) if depth)
        return next(filter(None, own), None) or next(filter(None, (of_operation(x, depth - 1) for x in writers)), None)

    return {tag: of_operation(tag, 3) for tag in graph.control.descendants(graph.kernel)}
