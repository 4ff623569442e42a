"""Instruction scheduling, within each stretch of code that has no label or branch.

Each unit's instructions form a stream, and a policy says which stream goes next. The default one works out when
each instruction is due: multiplies keep their pace, LDS accesses come one for each multiply and well ahead of their
use, loads from memory are spread over the first half, and arithmetic comes just in time.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import groupby, islice, pairwise

from tileroller.codegen.amdgpu.instructions import M0, SCC, Instruction, Register, Unit

# In cycles. They decide only the order, never the correctness.
_ISSUE, _ALU_LATENCY = 4, 10
_LEADS = {Unit.LDS: 512, Unit.VECTOR_MEMORY: 800}  # of a load over its use
_LATENCIES = {Unit.LDS: 128, Unit.VECTOR_MEMORY: 800, Unit.SCALAR_MEMORY: 200}
_JUST_BEFORE = 0.01
_WINDOW = 48  # how far the other policies stray from program order, since that costs registers


@dataclass(eq=False, slots=True)
class _Node:
    number: int
    bundle: list[Instruction]
    later: dict["_Node", bool] = field(default_factory=dict)  # True if it uses the result
    waiting: int = 0
    due: float = 0
    ready_at: int = 0

    @property
    def instruction(self) -> Instruction:
        return self.bundle[-1]


def reorder(code: list[Instruction], policy: str) -> list[Instruction]:
    name, _, seed = policy.partition(":")
    dice, result = random.Random(int(seed or 0)), []
    for is_fixed, run in groupby(_bundles(code), lambda bundle: _is_fixed(bundle[-1])):
        stretch = list(run)
        if is_fixed or name == "sequential":
            result += [instruction for bundle in stretch for instruction in bundle]
        else:
            nodes = _dependencies(stretch)
            result += _by_priority(nodes) if name == "priority" else _by_streams(nodes, name, dice)
    return [instruction for instruction in result if instruction.unit is not Unit.FENCE]


def _bundles(code: list[Instruction]) -> list[list[Instruction]]:
    """A use of SCC stays with what set it. Nearly all scalar instructions set it, and would else form one chain."""
    bundles: list[list[Instruction]] = []
    for instruction in code:
        bundles.append([instruction])
        while SCC in instruction.uses and (len(bundles[-1]) == 1 or SCC not in bundles[-1][0].clobbers):
            bundles[-2:] = [bundles[-2] + bundles[-1]]
    return bundles


def _is_fixed(instruction: Instruction) -> bool:
    if instruction.unit is Unit.CONTROL:
        return not instruction.counts and not instruction.opcode.startswith("s_barrier")
    return instruction.unit in (Unit.LABEL, Unit.FENCE, Unit.CACHE)


def _dependencies(bundles: list[list[Instruction]]) -> list[_Node]:
    nodes = [_Node(number, bundle) for number, bundle in enumerate(bundles)]
    writer: dict[object, _Node] = {}
    readers: dict[object, list[_Node]] = {}

    def after(first: _Node, second: _Node, uses_result: bool) -> None:
        if first is not second:
            second.waiting += second not in first.later
            first.later[second] = uses_result or first.later.get(second, False)

    for node in nodes:
        reads, writes = _resources(node)
        for resource in reads:
            if resource in writer:
                after(writer[resource], node, not isinstance(resource, str))
            readers.setdefault(resource, []).append(node)
        for resource in writes:
            for earlier in readers.pop(resource, None) or ([writer[resource]] if resource in writer else []):
                after(earlier, node, False)
            writer[resource] = node
    return nodes


def _resources(node: _Node) -> tuple[list[object], list[object]]:
    """Registers, and memory as a whole. Vector memory keeps its order, on which counted waits rely."""
    reads = _words(register for part in node.bundle for register in part.reads)
    writes = _words(register for part in node.bundle for register in part.results)
    match node.instruction.unit:
        case Unit.LDS:
            (reads if node.instruction.results else writes).append("lds")
        case Unit.VECTOR_MEMORY:
            writes.append("memory")
        case Unit.CONTROL:
            writes = ["lds", "memory"]
    return reads, writes


def _words(registers: Iterable[Register]) -> list[object]:
    return [(r.whole, r.start + i) for r in registers if r is not SCC for i in range(r.size)]


def _cycles(instruction: Instruction) -> int:
    return _ISSUE * instruction.matrix.passes if instruction.matrix else _ISSUE


def _by_priority(nodes: list[_Node]) -> Iterator[Instruction]:
    multiplies = [node for node in nodes if node.instruction.matrix]
    end = 0
    for node in multiplies or nodes:
        node.due, end = end, end + _cycles(node.instruction)
    if multiplies:
        _work_backwards(nodes, end, end / len(multiplies))
    else:
        _keep_pace(nodes)
    ready = [(node.due, node.number) for node in nodes if not node.waiting]
    ready.sort()
    while ready:
        node = nodes[heappop(ready)[1]]
        yield from node.bundle
        for later in node.later:
            later.waiting -= 1
            if not later.waiting:
                heappush(ready, (later.due, later.number))


def _keep_pace(nodes: list[_Node]) -> None:
    """Program order, but for a gap after each compare, which its user would otherwise have to wait out."""
    for node in reversed(nodes):
        gap = 3 * _ISSUE if node.instruction.opcode.startswith("v_cmp") else 1
        node.due = min([node.due, *(later.due - gap for later in node.later)])


def _work_backwards(nodes: list[_Node], end: float, pace: float) -> None:
    loads = [node for node in nodes if node.instruction.unit is Unit.VECTOR_MEMORY]
    spread = {node: (i + 0.5) * end / 2 / len(loads) for i, node in enumerate(loads)}
    next_write = end
    for node in reversed(nodes):
        unit, is_write = node.instruction.unit, not node.instruction.results
        lead = _LEADS.get(unit, pace if M0 in node.instruction.results else _ALU_LATENCY)
        deadlines = [later.due - (lead if uses_result else _JUST_BEFORE) for later, uses_result in node.later.items()]
        latest = min(deadlines, default=end)
        if unit is Unit.MATRIX:
            node.due = min(node.due, min((later.due for later in node.later), default=end) - _JUST_BEFORE)
        elif unit is Unit.LDS and is_write:
            node.due = next_write = min(latest, next_write) - pace
        else:
            node.due = min(latest, spread.get(node, end))
    reads = sorted((n for n in nodes if n.instruction.unit is Unit.LDS and n.instruction.results), key=lambda n: -n.due)
    for later, earlier in pairwise(reads):
        earlier.due = min(earlier.due, later.due - pace)
    for node in reversed(nodes):  # what feeds a read that has just moved
        node.due = min([node.due, *(later.due - _JUST_BEFORE for later in node.later)])


def _by_streams(nodes: list[_Node], policy: str, dice: random.Random) -> Iterator[Instruction]:
    window, rest, clock, last = nodes[:_WINDOW], iter(nodes[_WINDOW:]), 0, Unit.CONTROL.value
    orders: dict[str, Callable[[_Node], object]] = {
        "random": lambda node: dice.random(),
        "round_robin": lambda node: (node.instruction.unit.value - last - 1) % len(Unit),
        "cooperative": lambda node: (max(node.ready_at - clock, 0), node.instruction.unit.value != last),
    }
    while window:
        ready = (node for node in window if not node.waiting and node.number < window[0].number + _WINDOW)
        node = min(ready, key=orders[policy])  # type: ignore[arg-type]
        window.remove(node)
        window += islice(rest, 1)
        yield from node.bundle
        clock, last = max(clock, node.ready_at) + _cycles(node.instruction), node.instruction.unit.value
        for later, uses_result in node.later.items():
            later.waiting -= 1
            later.ready_at = max(later.ready_at, clock + uses_result * _LATENCIES.get(node.instruction.unit, 0))
