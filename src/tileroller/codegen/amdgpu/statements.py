"""Instructions for the statements of a lane program."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tileroller.codegen.amdgpu import descriptors
from tileroller.codegen.amdgpu.accumulators import results_of
from tileroller.codegen.amdgpu.instructions import M0, SCC, Instruction, Operand, Register, Unit
from tileroller.codegen.amdgpu.values import Values
from tileroller.codegen.amdgpu.waits import wait
from tileroller.codegen.lane import statements as lane
from tileroller.codegen.lane.statements import Access, Statement
from tileroller.codegen.lane.words import byte_source, pack
from tileroller.errors import GraphError, Unfit
from tileroller.expr import TRUE, Expr, Stage, conjuncts, const, node, select, terms
from tileroller.numerics.types import u32
from tileroller.targets import MatrixInstruction, Target

_MEMORY_WIDTHS = {4: "dword", 8: "dwordx2", 12: "dwordx3", 16: "dwordx4"}


class Selection(Values):
    keeps_conditions = False  # there are few scalar registers, and a compare is cheap

    def __init__(self, target: Target, body: tuple[Statement, ...], in_accumulators: set[int], *, hoist: bool) -> None:
        super().__init__(target, hoist=hoist)
        self.in_accumulators = in_accumulators
        self._load_groups: list[tuple[str, int]] = []  # each one's kind of access, and their number
        self._no_offset: Operand = "null" if self.dialect.major >= 12 else 0
        self._sums = results_of(lane.flatten(body))
        for statement in lane.flatten(body):
            for step in statement.steps if isinstance(statement, lane.Multiply) else ():
                for fragment in _fragments(step):
                    self.keep_together(fragment.words)
        self.run(body)

    def label(self, label: str) -> None:
        self.emit(Instruction(Unit.LABEL, f".L_{label}"))

    def fence(self) -> None:
        self.emit(Instruction(Unit.FENCE, "fence"))

    def jump(self, label: str, condition: Expr, *, when: bool) -> None:
        if condition is TRUE and when:
            self.emit(Instruction(Unit.CONTROL, "s_branch", operands=(f".L_{label}",)))
        else:
            self.set_scc(condition)
            self.emit(Instruction(Unit.CONTROL, f"s_cbranch_scc{int(when)}", operands=(f".L_{label}",), uses=(SCC,)))

    def _branch(self, condition: Expr, branch: lane.Branch) -> None:
        """Work on sums that might be skipped is better spread among the multiplies that follow."""
        is_vote = condition.op == "vote"
        is_on_sums = is_vote and all(x.value.group in self._sums for x in lane.written(branch.body[0]))
        super()._branch(TRUE if is_on_sums else condition, branch)

    def _repeat(self, loop: lane.Repeat) -> None:
        """Beside a loop that multiplies, no other is worth the registers that hoisting takes."""
        is_minor = bool(self._sums) and not results_of(lane.flatten(loop.body))
        super()._repeat(replace(loop, is_short=True) if is_minor else loop)

    def execute(self, statement: Statement) -> None:
        match statement:
            case lane.Set(dest, value):
                self.assign(self.register_of(self.lower(dest)), self.lower(value))
            case lane.Shuffle(dest, word, bit):
                address = 4 * (lane.THREAD % self.target.wave_size ^ bit)
                operands = self.register(self.lower(address), "v"), self.register(self.lower(word), "v")
                self.emit(
                    Instruction(Unit.LDS, "ds_bpermute_b32", (self.register_of(dest),), operands, "", (self.exec,))
                )
            case lane.Load(dest, access):
                self._access(access, self.register_of(dest[0]).part(0, len(dest)), is_load=True)
            case lane.Store(source, access):
                self._access(access, self._words(source), is_load=False)
            case lane.LoadToLds(loads):
                self._load_groups.append(("load", len(loads)))
                for offset, access in loads:
                    self._load_to_lds(offset, access)
            case lane.Wait("load", pending):
                latest = self._load_groups[len(self._load_groups) - pending :]
                self._wait(**{kind: sum(count for _, count in latest) for kind, _ in self._load_groups[-1:]})
            case lane.TensorCopy(tensor, boxes, True, None, guard):
                self._load_groups.append(("tensor", len(boxes)))
                for offset, start in boxes:
                    groups = (
                        self.register(x, "s") for x in descriptors.tensor(self.lower, tensor, offset, start, guard)
                    )
                    self.emit(Instruction(Unit.VECTOR_MEMORY, "tensor_load_to_lds", operands=tuple(groups)))
            case lane.Multiply(instruction, steps):
                for step in steps:
                    self._multiply(instruction, step)
            case lane.Barrier():
                is_split = self.dialect.major >= 12
                for text in ("s_barrier_signal -1", "s_barrier_wait -1") if is_split else ("s_barrier",):
                    self.emit(Instruction.parse(text))
            case lane.Meet():
                self._meet(statement)
            case lane.Trap(unless, message):
                self.jump(passed := self.new_label("after assertion"), self.lower(~unless), when=False)
                self.emit(
                    Instruction(
                        Unit.CONTROL,
                        "s_trap",
                        operands=(2,),
                        modifiers="; " + re.sub(r"[^\w ,.'^]", " ", message, flags=re.ASCII),
                    )
                )
                self.label(passed)
            case lane.Exit():
                self.emit(Instruction(Unit.CONTROL, "s_endpgm"))
            case _:
                raise GraphError(f"{self.target} has no {type(statement).__name__}")

    def _multiply(self, matrix: MatrixInstruction, step: lane.MatrixStep) -> None:
        result = self.register_of(step.dest[0]).part(0, len(step.dest) * step.dest[0].dtype.bits // 32)
        fragments = _fragments(step)
        opcode, *modifiers = matrix.name.split()
        adds = step.accumulates or self.target.accumulators_apart  # which take no constant
        for word in step.dest if adds and not step.accumulates else ():
            self.assign(self.register_of(word), const(0, word.dtype))
        operands: list[Operand] = [*map(self._fragment, fragments), result if adds else 0]
        if matrix.scaled_name and (count := max(len(fragment.scales) for fragment in fragments)):
            ones = ([const(1, dtype)] * count for dtype in matrix.scale_types)
            words = [pack(fragment.scales or unit) for fragment, unit in zip(fragments, ones, strict=True)]
            if count == 1:  # the instruction can pick a byte of each word
                (first, a), (second, b) = (byte_source(self.lower(word)) for (word,) in words)
                operands += [self.register(first, "v"), self.register(second, "v")]
                modifiers[:0] = f"op_sel:[{a % 2},{b % 2},0]", f"op_sel_hi:[{a // 2},{b // 2},0]"
            elif count <= 4:
                operands += [self.register(self.lower(word), "v") for (word,) in words]
            else:
                operands += [self._fragment(lane.Fragment(own, ())) for own in words]
            opcode = matrix.scaled_name
        text = " ".join(modifiers)
        self.emit(Instruction(Unit.MATRIX, opcode, (result,), tuple(operands), text, (self.exec,), matrix=matrix))

    def _load_to_lds(self, offset: Expr, access: Access) -> None:
        if access.base is None or not _fits_buffer(access):
            raise Unfit("these addresses are too far apart for direct loads; load through registers")
        operands = (*self._in_buffer(access.base, access.offset, access.guard), 0)
        self.assign(M0, self.lower(offset))
        opcode = _memory_opcode("buffer", access, is_load=True)
        self.emit(Instruction(Unit.VECTOR_MEMORY, opcode, (), operands, "offen lds", (self.exec, M0)))

    def _meet(self, meet: lane.Meet) -> None:
        """LLVM's sequence for an atomic that releases and acquires across the whole GPU."""
        address = self.register(self.lower.wide(meet.address), "v")
        amount, before = self.register(self.lower(meet.amount), "v"), Register.fresh("v")
        self._wait(load=0, store=0)
        for text in self.dialect.write_back:
            self.emit(Instruction.parse(text))
            self._wait(store=0)
        with self._only_where(meet.guard):
            operands, returning = (address, amount, "off"), self.dialect.returning
            self.emit(
                Instruction(Unit.VECTOR_MEMORY, "global_atomic_add", (before,), operands, returning, (self.exec,))
            )
        dest = self.register_of(self.lower(meet.dest))
        self.move(dest, before)  # from the first lane, which is the one that passed the guard
        self.scalar("s_add_u32", dest, dest, self.register(self.lower(meet.amount), "s"))
        for opcode, constant in (("s_and_b32", meet.whole - 1), ("s_min_u32", 1), ("s_xor_b32", 1)):
            self.scalar(opcode, dest, dest, constant)
        for text in self.dialect.invalidate:
            self.emit(Instruction.parse(text))

    def _wait(self, **counts: int) -> None:
        for instruction in wait(self.dialect, **counts):
            self.emit(instruction)

    def _fragment(self, fragment: lane.Fragment) -> Register:
        """As an expression, it is put together once for all the multiplies that use it."""
        return self.register(node("fragment", tuple(map(self.lower, fragment.words)), u32), "v")

    def _words(self, words: lane.Words) -> Register:
        return self.gather([self.lower(word) for word in words], "v")

    def _access(self, access: Access, data: Register, *, is_load: bool) -> None:
        immediate = terms(access.offset)[1] % (2**16 if access.base is None else 2**11)
        offset, guard, modifiers = access.offset - immediate, access.guard, [f"offset:{immediate}"] * bool(immediate)
        if offset.lo < 0:  # the immediate is added to an unsigned register
            offset, modifiers = access.offset, []
        operands: tuple[Operand, ...]
        if access.base is None:
            unit, opcode, address = Unit.LDS, _lds_opcode(access, is_load), self.register(self.lower(offset), "v")
            operands = (address,) if is_load else (address, data)
        elif _fits_buffer(access):
            unit, opcode = Unit.VECTOR_MEMORY, _memory_opcode("buffer", access, is_load)
            operands = (*[data] * (not is_load), *self._in_buffer(access.base, offset, guard), self._no_offset)
            modifiers, guard = ["offen", *modifiers], TRUE
        else:
            unit, opcode = Unit.VECTOR_MEMORY, _memory_opcode("global", access, is_load)
            address = self.register(self.lower.wide(access.base) + self.lower.wide(offset), "v")
            operands = (address, *[data] * (not is_load), "off")
        if is_load and guard is not TRUE:
            self.move(data, 0)
        with self._only_where(guard):
            self.emit(Instruction(unit, opcode, (data,) * is_load, operands, " ".join(modifiers), (self.exec,)))

    def _in_buffer(self, base: Expr, offset: Expr, guard: Expr) -> tuple[Register, Register]:
        """The range check does the guarding: a lane that fails goes out of range, or the buffer becomes empty."""
        position, is_open = self.lower(offset), TRUE
        for condition in conjuncts(guard):
            latest = Stage.UNIFORM if self.lower.changes(condition) else Stage.LAUNCH
            if condition.stage <= latest:  # else vectors share a descriptor
                is_open &= self.lower(condition)
            else:
                position = select(self.lower(condition), position, descriptors.BUFFER_BYTES)
        descriptor = descriptors.buffer(self.lower.wide(base), is_open, self.dialect.buffer_flags)
        return self.register(position, "v"), self.register(descriptor, "s")

    @contextmanager
    def _only_where(self, guard: Expr) -> Iterator[None]:
        """Everywhere else all lanes are active."""
        if guard is not TRUE:
            self.scalar(f"s_mov_b{self.target.wave_size}", self.exec, self.value(self.lower(guard)))
        yield
        if guard is not TRUE:
            self.scalar(f"s_mov_b{self.target.wave_size}", self.exec, -1)


def _fits_buffer(access: Access) -> bool:
    return access.offset.lo >= 0 and access.offset.hi + access.size <= descriptors.BUFFER_BYTES


def _fragments(step: lane.MatrixStep) -> list[lane.Fragment]:
    return [operand for operand in (step.lhs, step.rhs) if isinstance(operand, lane.Fragment)]


def _lds_opcode(access: Access, is_load: bool) -> str:
    if access.exchange is not None:
        return access.exchange.name
    return f"ds_read_{'u' if access.size < 4 else 'b'}{8 * access.size}" if is_load else f"ds_write_b{8 * access.size}"


def _memory_opcode(family: str, access: Access, is_load: bool) -> str:
    width = _MEMORY_WIDTHS.get(access.size) or "u" * is_load + ("byte" if access.size == 1 else "short")
    return f"{family}_{'load' if is_load else 'store'}_{width}"
