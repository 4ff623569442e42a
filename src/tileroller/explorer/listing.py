"""Reading assembly text: what each line reads and writes, and where it may jump."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

Cell = tuple[str, str]  # a register file, and one register in it


@dataclass(frozen=True)
class Line:
    opcode: str = ""  # empty unless it is an instruction
    reads: set[Cell] = field(default_factory=set)
    writes: set[Cell] = field(default_factory=set)
    label: str | None = None
    jump: str | None = None
    falls_through: bool = True


_AMD_FILES = {"v": "vector", "a": "accumulator", "s": "scalar"}
_AMD_REGISTER = re.compile(r"(?<![\w.])([vas])(?:(\d+)\b|\[(\d+):(\d+)\])")
_AMD_NO_RESULT = re.compile(r"\w+_store|ds_write|s_(bit)?cmp|v_cmpx|\w+_load_lds|.* lds\b|\w+_atomic(?!.* (sc0|glc)\b)")
_AMD_TWO_RESULTS = re.compile(r"v_(div_scale|mad_[iu]64|\w+_co_|\w*swap)")
_AMD_UPDATES = re.compile(
    r"v_(\w*mac_|dot\dc|writelane|\w*swap)|s_(addk|mulk|cmov)|\w+_d16|v_cvt_(pk|sr)_[fb][fp]8.*op_sel"
)
_AMD_WAIT = re.compile(r"s_wait|[sv]_nop|s_delay")
_PTX_NO_RESULT = re.compile(r"bar(rier)?\.(?!red)|nanosleep")
# Strings are dropped with the comments, since a file's name may hold what looks like one.
_PTX_COMMENT = re.compile(r'"(\\.|[^"\\\n])*"|//.*|/\*[\s\S]*?\*/')
_AMD_COMMENT = re.compile(rf"{_PTX_COMMENT.pattern}|;.*")
_LABEL = re.compile(r"([\w.$]+):")


def split(text: str) -> list[str]:
    """As the assembler does. `splitlines` would also break at a form feed in a comment."""
    return text.removesuffix("\n").split("\n")


def read(text: str, language: str) -> list[Line]:
    if language == "ptx":
        return list(_read_ptx(_without_comments(text, _PTX_COMMENT)))
    return list(_read_amdgpu(_without_comments(text, _AMD_COMMENT)))


def owners(lines: Sequence[Line], origins: Sequence[int | None], kernel: int) -> list[int | None]:
    """An operation for every instruction. An added wait serves the next one; what is left sets up the kernel."""
    found, later = list(origins), kernel
    for number, line in reversed(list(enumerate(lines))):
        if line.opcode:
            added = later if _AMD_WAIT.match(line.opcode) else kernel
            found[number] = later = added if (origin := origins[number]) is None else origin
    return found


def _without_comments(text: str, comment: re.Pattern[str]) -> list[str]:
    """Every line keeps its number, and has single spaces between its words."""
    code = comment.sub(lambda found: " " + "\n" * found[0].count("\n"), text)
    return [" ".join(line.split()) for line in split(code)]


def _read_amdgpu(lines: Sequence[str]) -> Iterator[Line]:
    def cells(operands: list[str]) -> set[Cell]:
        found = _AMD_REGISTER.findall(" ".join(operands))
        return {(_AMD_FILES[f], str(n)) for f, one, lo, hi in found for n in range(int(one or lo), int(one or hi) + 1)}

    is_code, is_masked, has_started = True, False, False
    for line in lines:
        if line.startswith((".text", ".section", ".amdgpu_metadata")):
            is_code = ".text" in line
        if is_code and (label := _LABEL.fullmatch(line)):
            # At the first label, hardware has filled in the argument pointer, the workgroup's number and the thread's.
            yield Line(writes=set() if has_started else cells(["s[0:2] v0"]), label=label[1])
            has_started = True
        elif not is_code or not line or line.startswith("."):
            yield Line()
        elif line.startswith(("s_branch", "s_cbranch")):  # its label may look like a register
            opcode, _, target = line.partition(" ")
            yield Line(opcode, jump=target, falls_through=opcode != "s_branch")
        else:
            opcode, _, rest = line.partition(" ")
            operands = [part.strip() for part in rest.split(",")]
            count = 0 if _AMD_NO_RESULT.match(line) else 2 if _AMD_TWO_RESULTS.match(line) else 1
            writes, reads = cells(operands[:count]), cells(operands[count:])
            if _AMD_UPDATES.match(line) or (is_masked and not opcode.startswith("s_")):
                reads |= writes
            if operands[0] == "exec":
                is_masked = operands[1:] != ["-1"]
            yield Line(opcode, reads, writes, falls_through=opcode != "s_endpgm")


def _read_ptx(lines: Sequence[str]) -> Iterator[Line]:
    """A 64-bit register counts as two."""
    types = {prefix: kind for kind, prefix in re.findall(r"\.reg \.(\w+) %([a-z]+)<", "\n".join(lines))}

    def cells(operands: str) -> set[Cell]:
        return {
            ("predicate" if types[prefix] == "pred" else "vector", f"{prefix}{number}.{half}")
            for prefix, number in re.findall(r"%([a-z]+)(\d+)", operands)
            if prefix in types
            for half in range(2 if types[prefix].endswith("64") else 1)
        }

    for line in lines:
        parsed = re.fullmatch(r"(@\S+ )?([a-z]\S*) ?(\{[^}]*\}|\[[^]]*\]|[^,;]*)(.*);", line)
        if not parsed:
            yield Line(label=label[1] if (label := _LABEL.fullmatch(line)) else None)
            continue
        guard, opcode, first, rest = parsed.groups("")
        has_result = not first.startswith("[") and not _PTX_NO_RESULT.match(opcode)
        writes = cells(first) if has_result else set()
        reads = cells(guard + rest) | (cells(first) if guard or not has_result or "wgmma" in opcode else set())
        verb = opcode.partition(".")[0]
        ends = verb in ("bra", "ret", "exit", "trap") and not guard
        yield Line(opcode, reads, writes, jump=first.strip() if verb == "bra" else None, falls_through=not ends)
