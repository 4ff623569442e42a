"""What a kernel uses."""

from dataclasses import dataclass

from tileroller.api.building import Built
from tileroller.schedule import Schedule


@dataclass(frozen=True)
class Report:
    target: str
    schedule: Schedule
    threads: int
    vector_registers: int
    accumulator_registers: int
    scalar_registers: int
    spilled_bytes: int
    lds_bytes: int
    occupancy: int  # workgroups in a compute unit
    main_loop: dict[str, int]  # instructions by kind; empty for PTX, which is not what runs

    def __str__(self) -> str:
        counts = {
            "vector": self.vector_registers,
            "accumulator": self.accumulator_registers,
            "scalar": self.scalar_registers,
        }
        registers = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        return (
            f"target     {self.target}\n"
            f"schedule   {self.schedule}\n"
            f"registers  {registers}; {self.spilled_bytes} bytes spilled\n"
            f"workgroup  {self.threads} threads, {self.lds_bytes} bytes of LDS, {self.occupancy} to a compute unit"
        ) + (
            f"\nmain loop  {', '.join(f'{count} {kind}' for kind, count in self.main_loop.items())}"
            if self.main_loop
            else ""
        )


def report(built: Built) -> Report:
    code, registers = built.code, built.code.registers()
    return Report(
        code.target.name,
        built.schedule,
        code.launch.threads,
        registers.vector,
        registers.accumulator,
        registers.scalar,
        registers.spilled_bytes,
        code.launch.lds_bytes,
        code.occupancy(),
        dict(code.main_loop()),
    )
