"""The line of Python that each node and output of a launch comes from."""

from dataclasses import replace

from tileroller.plan.nest import Load, Nest, Node
from tileroller.plan.partition.fusing import Fuser
from tileroller.plan.partition.inlining import Inliner
from tileroller.program.program import Program, sources
from tileroller.program.source_lines import SourceLine
from tileroller.program.stages import Memory, reads


class SourceLines:
    """An array is loaded on the first line that reads it, and stored on the line that makes it."""

    def __init__(self, program: Program, inliner: Inliner) -> None:
        self._lines, self._origins = program.source_lines, inliner.origins
        self._loaded: dict[str, SourceLine] = {}
        for stage, line in self._lines.items():
            for source in (x.value for x in reads(stage.formulas)):
                if isinstance(memory := inliner.memories.get(source, source), Memory):
                    self._loaded.setdefault(memory.name, line)
        made = [(store.memory, stage) for store in program.stores for stage in sources([store.update.value])]
        made += [(memory, stage) for stage, memory in inliner.memories.items()]
        self._stored = {memory.name: self._lines[stage] for memory, stage in made if stage in self._lines}

    def added_to(self, fuser: Fuser) -> Nest:
        nest, views = fuser.fusion.nest, fuser.fusion.views

        def of_node(node: Node) -> SourceLine | None:
            if isinstance(node, Load):
                return self._loaded.get(views[node.access.tensor].memory.name)
            origins = self._origins.get(fuser.stages[node], ()) if node in fuser.stages else ()
            return next(filter(None, map(self._lines.get, origins)), None)

        of_outputs = (self._stored.get(views[x.access.tensor].memory.name) for x in nest.outputs)
        lines = (*map(of_node, nest.nodes), *of_outputs)
        return replace(nest, source_lines=lines) if any(lines) else nest
