"""PTX for the statements of a lane program."""

from collections.abc import Iterable
from dataclasses import dataclass

from tileroller.codegen.lane import statements as lane
from tileroller.codegen.lane.statements import THREAD, Access, Statement
from tileroller.codegen.lane.words import join
from tileroller.codegen.ptx.copies import Copies, maps_of
from tileroller.codegen.ptx.values import LDS_IN_WORKGROUP
from tileroller.errors import GraphError
from tileroller.expr import TRUE, Expr, Stage, const, terms, total
from tileroller.numerics.types import boolean, i64, u32
from tileroller.targets import MatrixInstruction, Target

_WARP = 32
_SWIZZLE_MODES = {16: 0, 128: 1, 64: 2, 32: 3}


@dataclass(frozen=True)
class _AwaitPreviousKernel(Statement):
    tensors: tuple[lane.TensorMap, ...]  # whose descriptions can be fetched meanwhile
    lets_next_start: Expr


def with_early_start(program: lane.LaneProgram) -> tuple[Statement, ...]:
    """What comes before the first use of memory overlaps with the end of the kernel before."""

    def uses_memory(statement: Statement) -> bool:
        if isinstance(statement, lane.Load | lane.Store):
            return statement.access.base is not None
        return isinstance(statement, lane.TensorCopy | lane.ArrivingCopy | lane.LoadToLds | lane.Touch | lane.Meet)

    body = program.body
    first = next((i for i, statement in enumerate(body) if any(map(uses_memory, lane.flatten((statement,))))), 0)
    copies = (copy for copy in lane.flatten(body) if isinstance(copy, lane.TensorCopy))
    tensors = dict.fromkeys(tensor for copy in copies for tensor in maps_of(copy))
    return (*body[:first], _AwaitPreviousKernel(tuple(tensors), ~program.holds_next), *body[first:])


class Printer(Copies):
    def __init__(self, target: Target, threads: int) -> None:
        super().__init__(target)
        self.even_share = target.unit_registers // threads // 8 * 8
        self.trades_registers = False
        self._holds_several = False

    def _repeat(self, loop: lane.Repeat) -> None:
        in_lds = [
            x for x in loop.body if isinstance(x, lane.Multiply) and isinstance(x.steps[0].lhs, lane.SwizzledMatrix)
        ]
        self._holds_several = len(in_lds) > 1
        super()._repeat(loop)

    def label(self, label: str) -> None:
        self.emit((f"$L_{label}:", None))

    def fence(self) -> None:
        """PTX has no way to say so. ptxas keeps roughly to the order given."""

    def jump(self, label: str, condition: Expr, *, when: bool) -> None:
        test = "" if condition is TRUE and when else f"@{'' if when else '!'}{self.value(condition)} "
        self.line(f"{test}bra{'.uni' if condition.stage <= Stage.UNIFORM else ''}", f"$L_{label}")

    def execute(self, statement: Statement) -> None:
        match statement:
            case lane.Set(dest, value):
                dest = self.lower(dest)
                self.line(f"mov.b{dest.dtype.bits}", self.register_of(dest), self.operand(self.lower(value)))
            case lane.Shuffle(dest, word, bit):
                self.line(
                    "shfl.sync.bfly.b32", self.register_of(dest), self.value(self.lower(word)), bit, _WARP - 1, -1
                )
            case lane.Load(dest, access):
                address, guard = self._address(access), self.only_if(access.guard)
                registers = map(self.register_of, dest)
                for word in dest if guard else ():
                    self.line("mov.b32", self.register_of(word), 0)
                self.line(guard + _access_opcode("ld", access), _vector(registers), address)
            case lane.Touch(access):
                self.line(f"{self.only_if(access.guard)}prefetch.global.L1", self._address(access))
            case lane.Store(source, access):
                words = self._words(source)
                self.line(self.only_if(access.guard) + _access_opcode("st", access), self._address(access), words)
            case lane.Multiply():
                self._multiply(statement)
            case lane.TensorCopy():
                self.copy(statement)
            case lane.ArrivingCopy(loads, barrier):
                for offset, access in loads:
                    self._copy_vector(offset, access)
                self.line("cp.async.mbarrier.arrive.noinc.shared::cta.b64", self.in_lds(barrier))
            case lane.LoadToLds(loads):
                for offset, access in loads:
                    self._copy_vector(offset + THREAD % _WARP * access.size, access)
                self.line("cp.async.commit_group")
            case lane.Elect(dest):
                self.line("elect.sync", f"_|{self.register_of(dest)}", -1)
            case lane.Trap(unless, _, True):
                self.line(f"{self.only_if(~unless)}trap")
            case lane.Trap(unless):
                # A trap in only some lanes would count as a branch that parts them, and so serialise wgmma.
                passed = self.result(boolean, "vote.sync.all.pred", self.value(self.lower(unless)), -1)
                self.line(f"@!{passed} trap")
            case lane.Exit():
                self.line("ret")
            case lane.SetRegisters(registers):
                self.trades_registers = True
                self.line(f"setmaxnreg.{'inc' if registers > self.even_share else 'dec'}.sync.aligned.u32", registers)
            case _:
                self._synchronise(statement)

    def _synchronise(self, statement: Statement) -> None:
        match statement:
            case lane.Barrier(number, threads, publish):
                if publish:
                    self.line("fence.proxy.async.shared::cta")
                if threads == _WARP:  # there are too few barriers for every warp to have one
                    self.line("bar.warp.sync", -1)
                else:
                    self.line("bar.sync", self.operand(self.lower(number)), threads)
            case lane.Signal(number, threads):
                self.line("bar.arrive", self.operand(self.lower(number)), threads)
            case _AwaitPreviousKernel(tensors, lets_next_start):
                for tensor in tensors:
                    self.line(f"{self.only_if(THREAD < 1)}prefetch.tensormap", f"[{self.place_of(tensor)}]")
                self.line(f"{self.only_if(lets_next_start)}griddepcontrol.launch_dependents")
                self.line("griddepcontrol.wait")
            case lane.Meet():
                self._meet(statement)
            case lane.Wait("multiply", pending):
                self.line("wgmma.wait_group.sync.aligned", pending)
            case lane.Wait("load", pending):
                self.line("cp.async.wait_group", pending)
            case lane.Wait("store", pending):
                self.line("cp.async.bulk.wait_group.read", pending)
            case lane.InitBarriers(offsets, arrivals, guard):
                for offset in offsets:
                    self.line(f"{self.only_if(guard)}mbarrier.init.shared::cta.b64", self.in_lds(offset), arrivals)
                self.line("fence.mbarrier_init.release.cluster")
            case lane.ClusterBarrier():
                self.line("barrier.cluster.arrive.relaxed.aligned")
                self.line("barrier.cluster.wait.aligned")
            case lane.Arrive(offset, 0, guard, Expr() as rank):  # asking for a release would flush the caches
                remote = self.in_cluster(offset, self.value(self.lower(rank)))
                self.line(f"{self.only_if(guard)}mbarrier.arrive.shared::cluster.b64", "_", remote)
            case lane.Arrive(offset, 0, guard):
                self.line(f"{self.only_if(guard)}mbarrier.arrive.shared::cta.b64", "_", self.in_lds(offset))
            case lane.Arrive(offset, size, guard):
                self.line(
                    f"{self.only_if(guard)}mbarrier.arrive.expect_tx.shared::cta.b64", "_", self.in_lds(offset), size
                )
            case lane.Await(offset, parity, publish):
                operands, label = (self.in_lds(offset), self.operand(self.lower(parity))), self.new_label("wait")
                self.label(label)
                self.line(
                    f"@!{self.result(boolean, 'mbarrier.try_wait.parity.shared::cta.b64', *operands)} bra",
                    f"$L_{label}",
                )
                if publish:
                    self.line("fence.proxy.async.shared::cta")
            case _:
                raise GraphError(f"PTX has no {type(statement).__name__}")

    def _meet(self, meet: lane.Meet) -> None:
        """The barriers extend one lane's release and acquire to the others."""
        address, amount = self.value(self.lower.wide(meet.address)), self.operand(self.lower(meet.amount))
        guard, before = self.only_if(meet.guard), self.result(u32, "mov.b32", 0)  # no amount makes a whole count of 0
        self._synchronise(meet.barrier)
        self.line(f"{guard}atom.acq_rel.gpu.global.add.u32", before, f"[{address}]", amount)
        short_by = self.result(u32, "and.b32", self.result(u32, "add.u32", before, amount), meet.whole - 1)
        is_last = self.result(boolean, "setp.eq.u32", short_by, 0)
        if meet.barrier.threads == _WARP:
            self._synchronise(meet.barrier)
            shared = self.result(boolean, "vote.sync.any.pred", is_last, -1)
        else:
            number = self.operand(self.lower(meet.barrier.number))
            shared = self.result(boolean, "bar.red.or.pred", number, meet.barrier.threads, is_last)
        self.line("selp.u32", self.register_of(self.lower(meet.dest)), 1, 0, shared)

    def _copy_vector(self, offset: Expr, access: Access) -> None:
        is_ignored = [] if access.guard is TRUE else [self.value(self.lower(~access.guard))]
        self.line("cp.async.cg.shared.global", self.in_lds(offset), self._address(access), access.size, *is_ignored)

    def _words(self, words: lane.Words) -> str:
        return _vector([self.value(self.lower(word)) for word in words])

    def _address(self, access: Access) -> str:
        if access.base is None:
            return self.in_lds(access.offset)
        constant = terms(access.offset)[1] % 2**23
        address = self.lower.wide(access.base) + self.lower.wide(access.offset - constant)
        return f"[{self.value(address)}+{constant}]"

    def _multiply(self, multiply: lane.Multiply) -> None:
        """Operands are ready before the fence: ptxas serialises a group that has other work inside."""
        instruction, lines = multiply.instruction, []
        if not instruction.reads_lds:
            for step in multiply.steps:
                self._multiply_fragments(instruction, step)
            return
        for step in multiply.steps:
            sides, dtype = (step.lhs, step.rhs), instruction.inputs[0]
            operands = [
                self._words(x.words) if isinstance(x, lane.Fragment) else self._descriptor(x, other)
                for x, other in (sides, sides[::-1])
            ]
            transposes = [int(x.transposed) for x in sides if isinstance(x, lane.SwizzledMatrix) and dtype.bits == 16]
            flags = int(step.accumulates), *[1, 1] * dtype.is_float, *transposes
            lines.append((_vector(map(self.register_of, step.dest)), *operands, *flags))
        self.line("wgmma.fence.sync.aligned")
        for line in lines:
            self.line(instruction.opcode, *line)
        self.line("wgmma.commit_group.sync.aligned")

    def _multiply_fragments(self, instruction: MatrixInstruction, step: lane.MatrixStep) -> None:
        groups = [x.words for x in (step.lhs, step.rhs) if isinstance(x, lane.Fragment)]
        if instruction.inputs[0].bits == 64:
            groups = [tuple(map(join, words[::2], words[1::2])) for words in groups]
        before = step.dest if step.accumulates else tuple(const(0, word.dtype) for word in step.dest)
        operands = (", ".join(self.value(self.lower(word)) for word in words) for words in (step.dest, *groups, before))
        self.line(instruction.opcode, *(f"{{{words}}}" for words in operands))

    def _descriptor(self, matrix: lane.SwizzledMatrix, other: lane.Fragment | lane.SwizzledMatrix) -> str:
        leading, stride = matrix.panel_pitch, 8 * matrix.width
        if matrix.transposed and matrix.width == 16:  # with no swizzle the two fields trade meanings
            leading, stride = stride, leading
        low = (LDS_IN_WORKGROUP + matrix.offset) // 16 + ((leading // 16) << 16)
        high = stride // 16 | (_SWIZZLE_MODES[matrix.width] << 30)
        counters = self.changing_in(self.lower(other.offset)) if isinstance(other, lane.SwizzledMatrix) else ()
        if counters and self._holds_several and not self.changing_in(self.lower(low)):
            return self.result(i64, "mov.b64", f"{{{self._kept_in_loop(low, min(counters, key=str))}, {high}}}")
        return self.value(join(self.lower(low), const(high, u32)))

    def _kept_in_loop(self, address: Expr, counter: Expr) -> str:
        """It adds a zero that ptxas cannot foresee.

        Or else that would keep each descriptor of a held operand in two registers. Those of several operands use up
        the uniform ones, and then the whole loop does without them.
        """
        parts, constant = terms(address)
        zero = self.result(u32, "shr.u32", self.value(counter), 31)
        base = self.result(u32, "add.u32", self.value(self.lower(total(parts))), zero)
        return self.result(u32, "add.u32", base, constant)


def _vector(registers: Iterable[str]) -> str:
    listed = list(registers)
    return listed[0] if len(listed) == 1 else f"{{{', '.join(listed)}}}"


def _access_opcode(verb: str, access: Access) -> str:
    if access.exchange is not None:
        return f"{access.exchange.name}.shared.b16"
    width = f"v{access.size // 4}.b32" if access.size > 4 else f"u{8 * access.size}"
    return f"{verb}.{'shared' if access.base is None else 'global'}{'.cs' * access.is_last_use}.{width}"
