"""Making assembly readable. None of this changes the machine code.

; == tile loop > k0 loop ==
; layer.py:12: h = x @ w.T
  ds_read_b128 v[4:7], v1      ; load $x in LDS
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from tileroller.codegen.arguments import Argument
from tileroller.codegen.code import Code
from tileroller.codegen.lane.naming import name_of, phases, source_lines
from tileroller.expr import Expr
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.program.source_lines import SourceLine

_COLUMN, _LONGEST = 56, 200
_ARGUMENT = re.compile(r"\[arguments\+(\d+)\]|^  s_load_\w+ [^,]+, s\[0:1\], (\w+)")
_COMMENT = re.compile(r" *//.*|^ *\.(?:loc|file) .*")
Line = tuple[str, int | None]  # with the operation that it comes from


def with_comments(code: Code, graph: KernelGraph) -> Code:
    texts, origins = zip(*_Commenter(code, graph).lines(), strict=True)
    return replace(code, assembly="".join(f"{text}\n" for text in texts), origins=origins)


def bare_ptx(assembly: str) -> list[str]:
    """Without what says where it was written."""
    return [bare for line in assembly.splitlines() if (bare := _COMMENT.sub("", line).strip())]


class _Commenter:
    def __init__(self, code: Code, graph: KernelGraph) -> None:
        self._code, self._is_ptx = code, code.target.language != "amdgpu"
        self._phases, self._source_lines = phases(graph), source_lines(graph)
        self._names = {tag: name_of(graph, tag) for tag in self._phases}
        self._arguments = {x.slot.offset: _meaning(x) for x in code.launch.arguments}
        self._files = sorted({line.file for line in self._source_lines.values() if line})

    def lines(self) -> Iterator[Line]:
        yield from ((self._comment(text), None) for text in self._heading())
        phase, name, source_line = "", "", None
        for text, origin in zip(self._code.assembly.splitlines(), self._code.origins, strict=True):
            remark = ""
            if origin in self._phases:
                if self._phases[origin] != phase:
                    phase, name, source_line = self._phases[origin], "", None
                    yield self._comment(f"== {phase} =="), None
                if (own := self._source_lines[origin]) and own != source_line:
                    yield self._location(source_line := own), None
                remark, name = self._names[origin] if self._names[origin] != name else "", self._names[origin]
            if found := _ARGUMENT.search(text):
                remark, name = self._arguments.get(int(found[1] or found[2], 0), ""), ""
            yield (f"{text:{_COLUMN - 1}} {self._comment(remark)}" if remark else text), origin
            if text.startswith(".address_size"):
                yield from ((f'.file {i} "{_file_name(file)}"', None) for i, file in enumerate(self._files, 1))

    def _heading(self) -> Iterator[str]:
        launch = self._code.launch
        yield f"{launch.symbol}: workgroups of {launch.threads} threads, with {launch.lds_bytes} bytes of LDS"
        yield "The host works out these arguments. $x is the address of the array x, and strides are in bytes."
        yield "offset size"
        yield from (f"{x.slot.offset:6} {x.slot.size:4}  {_meaning(x)}" for x in launch.arguments)

    def _location(self, line: SourceLine) -> str:
        comment = self._comment(f"{line.file}:{line.number}: {line.text}")
        return f"  .loc {self._files.index(line.file) + 1} {line.number} 0 {comment}" if self._is_ptx else comment

    def _comment(self, text: str) -> str:
        """ptxas takes only ASCII, and a user's text must not start a line or a block comment."""
        plain = re.sub(r"[^ -~]", "?", text[:_LONGEST]).replace("/*", "/ *").rstrip("\\ ")
        return f"{'//' if self._is_ptx else ';'} {plain}"


def _meaning(argument: Argument) -> str:
    value = argument.value
    return str(value) if isinstance(value, Expr) else f"the tensor map of {value.address}, in boxes of {value.box}"


def _file_name(file: str) -> str:
    return re.sub(r"[^\w.+/ <>-]|/(?=/)", "_", file, flags=re.ASCII)
