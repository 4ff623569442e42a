"""What a kernel uses."""

from dataclasses import dataclass

from tileroller.api.building import Runnable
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
    aligning_copies: int = 0  # launched before the kernel

    def __str__(self) -> str:
        counts = {
            "vector": self.vector_registers,
            "accumulator": self.accumulator_registers,
            "scalar": self.scalar_registers,
        }
        registers = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        lines = {
            "target": self.target,
            "schedule": self.schedule,
            "registers": f"{registers}; {self.spilled_bytes} bytes spilled",
            "workgroup": f"{self.threads} threads, {self.lds_bytes} bytes of LDS, {self.occupancy} to a compute unit",
            "main loop": ", ".join(f"{count} {kind}" for kind, count in self.main_loop.items()),
            "copies": self.aligning_copies and f"{self.aligning_copies} launched first, to align operands",
        }
        return "\n".join(f"{label:10} {text}" for label, text in lines.items() if text)


def report(built: Runnable) -> Report:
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
        len(code.copies),
    )
