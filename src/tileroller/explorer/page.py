"""The page: all the data as JSON, inlined with the style and the scripts that draw it."""

import html
import inspect
import json
from collections.abc import Hashable, Iterator, Mapping
from importlib.resources import files
from string import Template, digits
from typing import cast

from tileroller.api.calls import schedule_values
from tileroller.errors import Error
from tileroller.explorer import banks, drawing, history, listing
from tileroller.explorer.lanes import Holding, holdings
from tileroller.explorer.layout import layered
from tileroller.explorer.order import tile_order
from tileroller.explorer.pressure import pressure
from tileroller.explorer.subject import LaunchSubject, Subject
from tileroller.explorer.tables import Json, packed
from tileroller.graph.coordinates import Tensor
from tileroller.graph.hypergraph import Tag

_SHARED_SCRIPTS = ("core", "address", "controls", "grid", "levels")
_SCRIPTS = (*_SHARED_SCRIPTS, "passes", "coordinates", "lanes", "order", "banks", "assembly", "main")
_AXIS_ROLES = {
    "batch": "a workgroup has one place along it, or loops along it if it is reduced",
    "m": "the rows of a workgroup's tile",
    "n": "the columns of a workgroup's tile",
    "r": "reduced; it takes the place of n in the tile",
    "k": "the depth of a product, which a loop runs along",
    "d": "the depth of an inner product, which a workgroup has whole",
}


def page(subject: Subject) -> str:
    def read(name: str) -> str:
        return (files("tileroller.explorer") / "static" / name).read_text(encoding="utf-8")

    return Template(read("page.html")).substitute(
        title=html.escape(f"{subject.main.graph.name} on {subject.main.code.target.name}"),
        style=read("page.css"),
        # With no "<" in it, no name can end the script element or open a comment.
        data=json.dumps(page_data(subject), separators=(",", ":")).replace("<", "\\u003c"),
        script="\n".join(read(f"{name}.js") for name in _SCRIPTS),
    )


def page_data(subject: Subject) -> Json:
    graphs = (stage.graph for launch in subject.launches for stage in launch.stages)
    kinds = dict.fromkeys(type(operation) for graph in graphs for operation in graph.control.nodes.values())
    return {
        "program": subject.program,
        "cuts": subject.cuts,
        "launches": list(map(launch_data, subject.launches)),
        "main": next(number for number, launch in enumerate(subject.launches) if launch is subject.main),
        "meanings": {kind.__name__: inspect.getdoc(kind) for kind in kinds},
    }


def launch_data(subject: LaunchSubject) -> Json:
    graph, target = subject.graph, subject.code.target
    facts, occupancy = _facts(subject)
    launch = launch_values(subject, occupancy)
    pool: dict[Hashable, int] = {}
    stages = list(_stages(subject, launch, pool))
    return {
        "summary": subject.summary,
        "nest": subject.nest,
        "axes": [(axis, size, role) for axis, size in subject.sizes.items() if (role := _role(axis))],
        "facts": facts,
        "schedule": {name: str(value) for name, value in subject.schedule.given().items()},
        "stages": stages,
        "pool": list(pool),
        "holdings": list(map(_holding, holdings(graph))),
        "order": _order(subject, launch),
        "banks": target.bank_row_bytes // banks.WORD,
        "placements": [vars(x) | {"offsets": packed(x.offsets)} for x in banks.placements(graph)],
        "accesses": [vars(x) for x in banks.accesses(graph, target)],
        "unmodelled": [vars(x) for x in banks.unmodelled_accesses(graph, target)],
        "assembly": _assembly(subject),
    }


def launch_values(subject: LaunchSubject, occupancy: int) -> dict[str, int]:
    """As on the target's usual part, for the example's sizes."""
    return {**subject.sizes, **schedule_values(subject.schedule, lambda: subject.code.target.compute_units * occupancy)}


def _role(axis: str) -> str | None:
    """None for a size that is no axis of the nest."""
    return _AXIS_ROLES.get(axis.rstrip(digits))


def _facts(subject: LaunchSubject) -> tuple[dict[str, str], int]:
    code = subject.code
    c = subject.stages[0].graph.coordinates
    facts = {"tensors": ", ".join(f"{c[tag].name} {c.get(tag, Tensor).dtype}" for tag in c.find(Tensor))}
    facts |= {axis: str(size) for axis, size in subject.sizes.items()}
    facts |= {"threads": str(code.launch.threads), "LDS": f"{code.launch.lds_bytes} bytes"}
    try:
        used, occupancy = code.registers(), code.occupancy()
    except Error as error:  # only ptxas knows, and it may be missing
        return facts | {"registers": f"unknown ({error})", "occupancy": "taken as 1"}, 1
    counts = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in vars(used).items() if count)
    return facts | {"registers": counts, "occupancy": str(occupancy)}, occupancy


def _stages(subject: LaunchSubject, launch: Mapping[str, int], pool: dict[Hashable, int]) -> Iterator[Json]:
    """Most of a graph survives most passes, so stages hold numbers into one `pool` of rows, boxes and arrows."""

    def shared(item: Hashable) -> int:
        return pool.setdefault(item, len(pool))

    def shared_part(part: drawing.Part, drawn: drawing.Drawing) -> int:
        layout = shared((drawn.sizes, drawn.links, *layered(drawn.sizes, drawn.links)))
        labelled = tuple((shared(arrow), label) for arrow, label in drawn.arrows)
        return shared((part.group, part.name, part.root, part.tags, part.cut, labelled, layout))

    old_graph, old = subject.stages[0].graph, history.sections(subject.stages[0].graph)
    for name, purpose, graph in subject.stages:
        new, renumbered = history.sections(graph), history.is_renumbered(old_graph, graph)
        changes = {title: history.compare(old[title], new[title], renumbered=renumbered) for title in new}
        boxes, arrows = {box.tag: box for box in drawing.boxes(graph, launch)}, drawing.arrows(graph)
        yield {
            "name": name,
            "purpose": purpose,
            "renumbered": renumbered,
            "sections": {
                title: [shared((status, row.text, row.depth, row.place, before)) for status, row, before in rows]
                for title, rows in changes.items()
            },
            "boxes": list(map(shared, boxes.values())),
            "arrows": list(map(shared, arrows)),
            "parts": [shared_part(part, drawing.drawing_of(part, boxes, arrows)) for part in drawing.parts(graph)],
        }
        old_graph, old = graph, new


def _holding(holding: Holding) -> Json:
    waves, lanes, places = holding.elements.shape
    return vars(holding) | {"elements": packed(holding.elements.reshape(waves * lanes, places)), "lanes": lanes}


def _assembly(subject: LaunchSubject) -> Json:
    graph, code = subject.graph, subject.code
    lines, rows = listing.read(code.assembly, code.target.language), history.operation_rows(graph, graph.kernel)
    return {
        "language": code.target.language,
        "lines": listing.split(code.assembly),
        "is_instruction": [int(bool(line.opcode)) for line in lines],
        "origins": listing.owners(lines, code.origins, graph.kernel),
        "operations": [(row.key, row.text, row.depth, history.movement(graph, cast(Tag, row.key))) for row in rows],
        **vars(pressure(lines)),
    }


def _order(subject: LaunchSubject, launch: Mapping[str, int]) -> Json:
    try:
        order = tile_order(subject.graph, launch)
    except Error as error:
        return {"refusal": str(error)}
    return vars(order) | {"visits": order.visits.tolist(), "chiplets": subject.code.target.chiplets}
