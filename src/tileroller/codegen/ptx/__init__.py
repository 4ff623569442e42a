"""The NVIDIA back end. It prints PTX, and leaves registers and instruction order to ptxas."""

from dataclasses import dataclass
from functools import cached_property

from tileroller.codegen.code import Code, Launch, Registers
from tileroller.codegen.lane.statements import LaneProgram
from tileroller.codegen.ptx.assemble import assemble
from tileroller.codegen.ptx.statements import Printer, with_early_start
from tileroller.targets import Capability, Target

__all__ = ["generate"]


@dataclass(frozen=True)
class _Ptx(Code):
    starting_registers: int | None  # what waves that trade registers count on

    @cached_property
    def _assembled(self) -> tuple[bytes, Registers]:
        return assemble(self.assembly, self.target.name, self.starting_registers)

    def binary(self) -> bytes:
        return self._assembled[0]

    def registers(self) -> Registers:
        return self._assembled[1]


def generate(program: LaneProgram, target: Target) -> Code:
    printer = Printer(target, program.threads)
    printer.run(with_early_start(program) if target.has(Capability.EARLY_START) else program.body)
    launch = Launch.of(program, printer.lower.arguments)
    lines = [
        ".version 8.4",
        f".target {target.name}",
        ".address_size 64",
        ".extern .shared .align 1024 .b8 lds[];",
        f".visible .entry {launch.symbol}(.param .align 64 .b8 arguments[{launch.argument_bytes}])",
        f".maxntid {program.threads}, 1, 1",
        f".minnctapersm {program.occupancy}",  # without both limits ptxas ignores setmaxnreg
        *[".explicitcluster", f".reqnctapercluster {program.cluster}, 1, 1"] * (program.cluster > 1),
        "{",
        *(f"  {line}" for line in printer.declarations()),
    ]
    body = [*((line, None) for line in lines), *printer.blocks[0], ("  ret;", None), ("}", None)]
    starting = printer.even_share if printer.trades_registers else None
    return _Ptx(target, launch, "".join(f"{line}\n" for line, _ in body), tuple(tag for _, tag in body), starting)
