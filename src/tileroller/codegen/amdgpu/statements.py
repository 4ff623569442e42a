"""Instructions for the statements of a lane program."""

from collections.abc import Iterator
from contextlib import contextmanager

from tileroller.codegen.amdgpu.instructions import EXEC, M0, SCC, Instruction, Operand, Register, Unit
from tileroller.codegen.amdgpu.values import Values
from tileroller.codegen.amdgpu.waits import wait
from tileroller.codegen.lane import statements as lane
from tileroller.codegen.lane.statements import Access, Statement
from tileroller.codegen.lane.words import byte_source, halves
from tileroller.errors import GraphError, Unfit
from tileroller.expr import TRUE, Expr, Stage, const, node, select, terms
from tileroller.numerics.types import e8m0, u32
from tileroller.targets import MatrixInstruction, Target

_BUFFER_BYTES = 2**31  # every buffer claims this size, so this is also an offset that is out of range
_RAW_BUFFER = 0x20000
_MEMORY_WIDTHS = {4: "dword", 8: "dwordx2", 12: "dwordx3", 16: "dwordx4"}


class Selection(Values):
    keeps_conditions = False  # there are few scalar registers, and a compare is cheap

    def __init__(self, target: Target, body: tuple[Statement, ...], *, hoist: bool) -> None:
        super().__init__(target, hoist=hoist)
        self._load_groups: list[int] = []
        for statement in lane.flatten(body):
            for step in statement.steps if isinstance(statement, lane.Multiply) else ():
                for fragment in _fragments(step):
                    self.keep_together(fragment.words)
        self.run(body)

    def label(self, label: int) -> None:
        self.emit(Instruction(Unit.LABEL, f".L{label}"))

    def jump(self, label: int, condition: Expr, *, when: bool) -> None:
        if condition is TRUE and when:
            self.emit(Instruction(Unit.CONTROL, "s_branch", operands=(f".L{label}",)))
        else:
            self.set_scc(condition)
            self.emit(Instruction(Unit.CONTROL, f"s_cbranch_scc{int(when)}", operands=(f".L{label}",), uses=(SCC,)))

    def execute(self, statement: Statement) -> None:
        match statement:
            case lane.Set(dest, value):
                self.assign(self.register_of(self.lower(dest)), self.lower(value))
            case lane.Load(dest, access):
                self._access(access, self.register_of(dest[0]).part(0, len(dest)), is_load=True)
            case lane.Store(source, access):
                self._access(access, self._words(source), is_load=False)
            case lane.LoadToLds(loads):
                self._load_groups.append(len(loads))
                for offset, access in loads:
                    self._load_to_lds(offset, access)
            case lane.Wait("load", pending):
                self.emit(wait(vmcnt=sum(self._load_groups[len(self._load_groups) - pending :])))
            case lane.Multiply(instruction, steps):
                for step in steps:
                    self._multiply(instruction, step)
            case lane.Barrier():
                self.emit(Instruction(Unit.CONTROL, "s_barrier"))
            case lane.Meet():
                self._meet(statement)
            case lane.Trap(unless):
                self.jump(passed := next(self.labels), self.lower(~unless), when=False)
                self.emit(Instruction(Unit.CONTROL, "s_trap", operands=(2,)))
                self.label(passed)
            case lane.Exit():
                self.emit(Instruction(Unit.CONTROL, "s_endpgm"))
            case _:
                raise GraphError(f"{self.target} has no {type(statement).__name__}")

    def _multiply(self, matrix: MatrixInstruction, step: lane.MatrixStep) -> None:
        result, fragments = (
            self.register_of(step.dest[0]).part(0, len(step.dest) * matrix.accumulator.bits // 32),
            _fragments(step),
        )
        opcode, *modifiers = matrix.name.split()
        operands: list[Operand] = [*(self._words(fragment.words) for fragment in fragments), result]
        if matrix.scaled_name and any(fragment.scale is not None for fragment in fragments):
            scales = [const(1, e8m0) if fragment.scale is None else fragment.scale for fragment in fragments]
            (first, a), (second, b) = (byte_source(self.lower(scale)) for scale in scales)
            operands += self.register(first, "v"), self.register(second, "v")
            opcode = matrix.scaled_name
            modifiers = [f"op_sel:[{a % 2},{b % 2},0]", f"op_sel_hi:[{a // 2},{b // 2},0]", *modifiers]
        self.emit(
            Instruction(Unit.MATRIX, opcode, (result,), tuple(operands), " ".join(modifiers), (EXEC,), matrix=matrix)
        )

    def _load_to_lds(self, offset: Expr, access: Access) -> None:
        if access.base is None or not _fits_buffer(access):
            raise Unfit("these addresses are too far apart for direct loads; load through registers")
        operands = (*self._in_buffer(access.base, access.offset, access.guard), 0)
        self.assign(M0, self.lower(offset))
        opcode = _memory_opcode("buffer", access, is_load=True)
        self.emit(Instruction(Unit.VECTOR_MEMORY, opcode, (), operands, "offen lds", (EXEC, M0)))

    def _meet(self, meet: lane.Meet) -> None:
        """LLVM's sequence for an atomic that releases and acquires across the whole GPU."""
        address = self.register(self.lower.wide(meet.address), "v")
        one, before = self.register(const(1, u32), "v"), Register.fresh("v")
        self.emit(wait(vmcnt=0))
        self.emit(Instruction(Unit.CONTROL, "buffer_wbl2", modifiers="sc1"))
        self.emit(wait(vmcnt=0))
        with self._only_where(meet.guard):
            self.emit(
                Instruction(Unit.VECTOR_MEMORY, "global_atomic_add", (before,), (address, one, "off"), "sc0", (EXEC,))
            )
        dest = self.register_of(self.lower(meet.dest))
        self.move(dest, before)  # from the first lane, which is the one that passed the guard
        self.scalar("s_and_b32", dest, dest, 1)
        self.emit(Instruction(Unit.CONTROL, "buffer_inv", modifiers="sc1"))

    def _words(self, words: lane.Words) -> Register:
        return self.gather([self.lower(word) for word in words], "v")

    def _access(self, access: Access, data: Register, *, is_load: bool) -> None:
        immediate = terms(access.offset)[1] % (2**16 if access.base is None else 2**12)
        offset, guard, modifiers = access.offset - immediate, access.guard, [f"offset:{immediate}"] * bool(immediate)
        if offset.lo < 0:  # the immediate is added to an unsigned register
            offset, modifiers = access.offset, []
        operands: tuple[Operand, ...]
        if access.base is None:
            unit, opcode, address = Unit.LDS, _lds_opcode(access, is_load), self.register(self.lower(offset), "v")
            operands = (address,) if is_load else (address, data)
        elif _fits_buffer(access):
            unit, opcode, modifiers = (
                Unit.VECTOR_MEMORY,
                _memory_opcode("buffer", access, is_load),
                ["offen", *modifiers],
            )
            operands, guard = (*[data] * (not is_load), *self._in_buffer(access.base, offset, guard), 0), TRUE
        else:
            unit, opcode = Unit.VECTOR_MEMORY, _memory_opcode("global", access, is_load)
            address = self.register(self.lower.wide(access.base) + self.lower.wide(offset), "v")
            operands = (address, *[data] * (not is_load), "off")
        if is_load and guard is not TRUE:
            self.move(data, 0)
        with self._only_where(guard):
            self.emit(Instruction(unit, opcode, (data,) * is_load, operands, " ".join(modifiers), (EXEC,)))

    def _in_buffer(self, base: Expr, offset: Expr, guard: Expr) -> tuple[Register, Register]:
        """The range check does the guarding: a lane that fails goes out of range, or the buffer becomes empty."""
        position, size = self.lower(offset), const(_BUFFER_BYTES, u32)
        for condition in _conjuncts(guard):
            if condition.stage <= Stage.UNIFORM:
                size = select(self.lower(condition), size, 0)
            else:
                position = select(self.lower(condition), position, _BUFFER_BYTES)
        low, high = halves(self.lower.wide(base))
        descriptor = node("descriptor", (low, high & 0xFFFF, size, const(_RAW_BUFFER, u32)), u32)
        return self.register(position, "v"), self.register(descriptor, "s")

    @contextmanager
    def _only_where(self, guard: Expr) -> Iterator[None]:
        """Everywhere else all lanes are active."""
        if guard is not TRUE:
            self.scalar("s_mov_b64", EXEC, self.value(self.lower(guard)))
        yield
        if guard is not TRUE:
            self.scalar("s_mov_b64", EXEC, -1)


def _fits_buffer(access: Access) -> bool:
    return access.offset.lo >= 0 and access.offset.hi + access.size <= _BUFFER_BYTES


def _fragments(step: lane.MatrixStep) -> list[lane.Fragment]:
    return [operand for operand in (step.lhs, step.rhs) if isinstance(operand, lane.Fragment)]


def _conjuncts(condition: Expr) -> list[Expr]:
    if condition.op == "and":
        return [part for arg in condition.args for part in _conjuncts(arg)]
    return [] if condition is TRUE else [condition]


def _lds_opcode(access: Access, is_load: bool) -> str:
    if access.exchange is not None:
        return access.exchange.name
    return f"ds_read_{'u' if access.size < 4 else 'b'}{8 * access.size}" if is_load else f"ds_write_b{8 * access.size}"


def _memory_opcode(family: str, access: Access, is_load: bool) -> str:
    width = _MEMORY_WIDTHS.get(access.size) or "u" * is_load + ("byte" if access.size == 1 else "short")
    return f"{family}_{'load' if is_load else 'store'}_{width}"
