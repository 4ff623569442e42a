"""Inserting instructions according to what may have happened on any path before."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol, TypeVar

from tileroller.codegen.amdgpu.instructions import Instruction, Unit

EventT = TypeVar("EventT", bound=Hashable)


class Observer(Protocol[EventT]):
    """Remembers events by their age. Where paths meet, the younger one counts."""

    def ages(self) -> dict[EventT, int]: ...

    def restart(self, ages: Mapping[EventT, int]) -> None: ...

    def step(self, code: Sequence[Instruction], position: int) -> list[Instruction]:
        """Observe an instruction, and return what must go before it."""


def insert(code: list[Instruction], observer: Observer[EventT]) -> list[Instruction]:
    at_labels: dict[str, dict[EventT, int]] = {}

    def arrive(label: str) -> bool:
        known = at_labels.setdefault(label, {})
        younger = {event: age for event, age in observer.ages().items() if age < known.get(event, age + 1)}
        known |= younger
        return bool(younger)

    result: list[Instruction] = []
    passed: dict[str, tuple[int, int]] = {}  # where each label is in the code, and in the result
    position = 0
    while position < len(code):
        instruction = code[position]
        if instruction.unit is Unit.LABEL:
            arrive(instruction.opcode)
            passed[instruction.opcode] = position, len(result)
            observer.restart(at_labels[instruction.opcode])
        else:
            result += observer.step(code, position)
        result.append(instruction)
        position += 1
        if instruction.unit is not Unit.CONTROL:
            continue
        if (label := instruction.destination) and arrive(label) and label in passed and passed[label][0] < position:
            position, length = passed[label]  # the loop has more to allow for, so go round it again
            del result[length:]
            observer.restart({})
        elif not instruction.falls_through:
            observer.restart({})
    return result
