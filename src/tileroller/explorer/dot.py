"""A kernel graph in Graphviz's language."""

from collections.abc import Iterator
from textwrap import wrap

from tileroller.explorer.drawing import arrows
from tileroller.graph.control import Link
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.text import show_coordinate, show_operation

_LINE = 48  # characters


def graphviz(graph: KernelGraph) -> str:
    """The coordinate and control graphs side by side. An edge of the first joins many nodes, so it is a node here."""
    lines = ["digraph kernel {", f"  label={_quoted(graph.name)};", "  labelloc=t;", "  node [shape=box];"]
    for name, body in (("coordinates", _coordinates(graph)), ("control", _control(graph))):
        lines += [f"  subgraph cluster_{name} {{", f"    label={name};", *(f"    {line};" for line in body), "  }"]
    return "\n".join([*lines, "}\n"])


def _coordinates(graph: KernelGraph) -> Iterator[str]:
    for tag in graph.coordinates.nodes:
        yield f"c{tag} [label={_quoted(show_coordinate(graph, tag))}]"
    for number, arrow in enumerate(arrows(graph)):
        style = " [style=dashed]" if arrow.is_flow else ""
        yield f"e{number} [label={_quoted(arrow.detail)}, shape=plaintext]"
        yield from (f"c{tag} -> e{number}{style}" for tag in arrow.inputs)
        yield from (f"e{number} -> c{tag}{style}" for tag in arrow.outputs)


def _control(graph: KernelGraph) -> Iterator[str]:
    for tag in graph.control.nodes:
        yield f"o{tag} [label={_quoted(show_operation(graph, tag))}]"
    for edge in graph.control.edges:
        (source,), (dest,) = edge.inputs, edge.outputs
        if edge.kind is Link.SEQUENCE:
            yield f"o{source} -> o{dest} [style=dashed]"
        elif not graph.control.predecessors(dest):  # an edge to each of a long chain would take `dot` minutes
            yield f"o{source} -> o{dest} [label={edge.kind.name.lower()}]"


def _quoted(text: str) -> str:
    """Graphviz reads both backslash escapes and HTML entities in a label."""
    lines = wrap("".join(x if x.isprintable() else " " for x in text), _LINE)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
