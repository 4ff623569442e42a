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


def read(text: str, language: str) -> list[Line]:
    return list(_read_ptx(text) if language == "ptx" else _read_amdgpu(text))


def owners(lines: Sequence[Line], origins: Sequence[int | None], kernel: int) -> list[int | None]:
    """An operation for every instruction. An added wait serves the next one; what is left sets up the kernel."""
    found, later = list(origins), kernel
    for number, line in reversed(list(enumerate(lines))):
        if line.opcode:
            added = later if _AMD_WAIT.match(line.opcode) else kernel
            found[number] = later = added if (origin := origins[number]) is None else origin
    return found


def _read_amdgpu(text: str) -> Iterator[Line]:
    def cells(operands: list[str]) -> set[Cell]:
        found = _AMD_REGISTER.findall(" ".join(operands))
        return {(_AMD_FILES[f], str(n)) for f, one, lo, hi in found for n in range(int(one or lo), int(one or hi) + 1)}

    is_masked = is_over = False
    for raw in text.splitlines():
        line = re.sub(r"(;|//).*", "", raw).strip()
        is_over |= line.startswith(".section")  # the descriptor and the metadata follow
        if is_over or not line or (line.startswith(".") and not line.endswith(":")):
            yield Line()
        elif line.endswith(":"):
            # Hardware fills in the argument pointer, the workgroup's number and the thread's.
            yield Line(writes=set() if line.startswith(".") else cells(["s[0:2] v0"]), label=line[:-1])
        else:
            opcode, _, rest = line.partition(" ")
            operands = [part.strip() for part in rest.split(",")]
            count = 0 if _AMD_NO_RESULT.match(line) else 2 if _AMD_TWO_RESULTS.match(line) else 1
            writes, reads = cells(operands[:count]), cells(operands[count:])
            if _AMD_UPDATES.match(line) or (is_masked and not opcode.startswith("s_")):
                reads |= writes
            if operands[0] == "exec":
                is_masked = operands[1:] != ["-1"]
            jump = rest if "branch" in opcode else None
            yield Line(opcode, reads, writes, jump=jump, falls_through=opcode not in ("s_branch", "s_endpgm"))


def _read_ptx(text: str) -> Iterator[Line]:
    """A 64-bit register counts as two."""
    types = {prefix: kind for kind, prefix in re.findall(r"\.reg \.(\w+) %([a-z]+)<", text)}

    def cells(operands: str) -> set[Cell]:
        return {
            ("predicate" if types[prefix] == "pred" else "vector", f"{prefix}{number}.{half}")
            for prefix, number in re.findall(r"%([a-z]+)(\d+)", operands)
            if prefix in types
            for half in range(2 if types[prefix].endswith("64") else 1)
        }

    for raw in text.splitlines():
        line = raw.partition("//")[0].strip()
        parsed = re.fullmatch(r"(@\S+ )?([a-z]\S*) ?(\{[^}]*\}|\[[^]]*\]|[^,]*)(.*);", line)
        if not parsed:
            yield Line(label=line[:-1] if line.endswith(":") else None)
            continue
        guard, opcode, first, rest = parsed.groups("")
        has_result = not first.startswith("[") and not _PTX_NO_RESULT.match(opcode)
        writes = cells(first) if has_result else set()
        reads = cells(guard + rest) | (cells(first) if guard or not has_result or "wgmma" in opcode else set())
        verb = opcode.partition(".")[0]
        ends = verb in ("bra", "ret", "exit", "trap") and not guard
        yield Line(opcode, reads, writes, jump=first if verb == "bra" else None, falls_through=not ends)
