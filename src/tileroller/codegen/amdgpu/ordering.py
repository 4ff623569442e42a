"""Instruction scheduling, within each stretch of code that runs straight through.

Each unit's instructions form a stream, and a policy says which stream goes next. The default one works out when
each instruction is due: multiplies keep their pace, LDS accesses come one for each multiply and well ahead of their
use, loads from memory are spread over the first half, and arithmetic comes just in time.
"""

import random
from bisect import insort
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from tileroller.codegen.amdgpu.dependencies import Node, can_be_skipped, dependencies, stretches
from tileroller.codegen.amdgpu.hazards import TRANSCENDENTAL, writes_in_parts
from tileroller.codegen.amdgpu.instructions import M0, VECTOR_ALUS, Instruction, Unit

# In cycles. They decide only the order, never the correctness.
_ISSUE, _ALU_LATENCY = 4, 10
_LEADS: dict[Unit, float] = {Unit.LDS: 512, Unit.VECTOR_MEMORY: 800}  # of a load over its use
_WORDS_AHEAD = 64  # the registers that reads of LDS may fill meanwhile
_SHORT_LEAD, _FEW_WORDS_AHEAD = 256, 32  # the same for a chain
_LATENCIES = {Unit.LDS: 128, Unit.VECTOR_MEMORY: 800, Unit.SCALAR_MEMORY: 200}
_JUST_BEFORE = 0.01
_STAND_INS = 16  # how far down the queue one is sought, for an instruction that would need wait states
_EARLY_MASKS, _MASK_MAKERS = 3, ("v_cmp", "s_and_b64", "s_or_b64", "s_cselect_b64")
_WINDOW = 48  # how far the other policies stray from program order, since that costs registers


def reorder(code: list[Instruction], policy: str) -> list[Instruction]:
    name, _, seed = policy.partition(":")
    dice, result = random.Random(int(seed or 0)), []
    for is_fixed, stretch in stretches(code):
        if is_fixed or name == "sequential":
            result += [instruction for bundle in stretch for instruction in bundle]
        else:
            nodes = dependencies(stretch)
            result += _by_priority(nodes) if name == "priority" else _by_streams(nodes, name, dice)
    return [instruction for instruction in result if instruction.unit is not Unit.FENCE]


def _cycles(instruction: Instruction) -> int:
    return _ISSUE * instruction.matrix.passes if instruction.matrix else _ISSUE


def _by_priority(nodes: list[Node]) -> Iterator[Instruction]:
    multiplies = [node for node in nodes if node.instruction.matrix]
    end = 0
    for node in multiplies or nodes:
        node.due, end = end, end + _cycles(node.instruction)
    if multiplies:
        _work_backwards(nodes, end, end / len(multiplies))
        _finish_early(nodes)
    else:
        _keep_pace(nodes)
    ready, clock = sorted((node.due, node.number) for node in nodes if not node.waiting), 0
    early_masks = 0
    while ready:
        choices = [nodes[number] for _, number in ready[: _STAND_INS if multiplies else 1]]
        may_go = (x for x in choices if x is choices[0] or early_masks < _EARLY_MASKS or not _makes_mask(x))
        node = next((choice for choice in may_go if choice.ready_at <= clock), choices[0])
        early_masks = 0 if node is choices[0] and not _makes_mask(node) else early_masks + _makes_mask(node)
        ready.remove((node.due, node.number))
        yield from node.bundle
        clock = max(clock, node.ready_at) + (1 if can_be_skipped(node.bundle) else len(node.bundle))
        for later, uses_result in node.later.items():
            if uses_result and multiplies:
                later.ready_at = max(later.ready_at, clock + _wait_states(node.instruction, later.instruction))
            later.waiting -= 1
            if not later.waiting:
                insort(ready, (later.due, later.number))


def _makes_mask(node: Node) -> bool:
    """There are few scalar registers, so such an instruction stays close to its user."""
    return node.instruction.opcode.startswith(_MASK_MAKERS) and not can_be_skipped(node.bundle)


def _wait_states(maker: Instruction, user: Instruction) -> int:
    """Roughly those that `hazards` will ask for. Other instructions can stand in for them."""
    if maker.matrix:
        return 0 if user.matrix else maker.matrix.passes + 4
    if maker.unit is not Unit.VECTOR or user.unit not in VECTOR_ALUS:
        return 0
    if user.matrix or maker.opcode.startswith("v_cmp"):
        return 2
    return int(maker.opcode.startswith(TRANSCENDENTAL) or writes_in_parts(maker))


def _keep_pace(nodes: list[Node]) -> None:
    """Program order, but for a gap after each compare, which its user would otherwise have to wait out."""
    for node in reversed(nodes):
        gap = 3 * _ISSUE if node.instruction.opcode.startswith("v_cmp") else 1
        node.due = min([node.due, *(later.due - gap for later in node.later)])


def _work_backwards(nodes: list[Node], end: float, pace: float) -> None:
    loads = [node for node in nodes if node.instruction.unit is Unit.VECTOR_MEMORY]
    spread = {node: (i + 0.5) * end / 2 / len(loads) for i, node in enumerate(loads)}
    reads = [node for node in nodes if node.instruction.unit is Unit.LDS and node.instruction.results]
    words = max(sum(x.size for node in reads for x in node.instruction.results), 1)
    next_write, next_multiply, read_pace = end, end, min(pace, end / max(len(reads), 1))
    leads = _LEADS | {Unit.LDS: min(_LEADS[Unit.LDS], end * _WORDS_AHEAD / words)}
    if is_chain := _has_arithmetic_between(nodes):  # its terms need the registers that early reads would take
        leads[Unit.LDS], read_pace = min(_SHORT_LEAD, end * _FEW_WORDS_AHEAD / words), _ISSUE
    for node in reversed(nodes):
        unit, is_write = node.instruction.unit, not node.instruction.results
        lead = leads.get(unit, pace if M0 in node.instruction.results else _ALU_LATENCY)
        deadlines = [later.due - (lead if uses_result else _JUST_BEFORE) for later, uses_result in node.later.items()]
        latest = min(deadlines, default=end)
        if unit is Unit.MATRIX and is_chain:  # the arithmetic pushes the multiplies before it back, at their pace
            users = (later.due for later in node.later if not later.instruction.matrix)
            node.due = next_multiply = min([next_multiply, *users]) - _cycles(node.instruction)
        elif unit is Unit.MATRIX:
            node.due = min(node.due, min((later.due for later in node.later), default=end) - _JUST_BEFORE)
        elif _makes_mask(node):
            node.due = min((later.due for later in node.later), default=end)
        elif unit is Unit.LDS and is_write:
            node.due = next_write = min(latest, next_write) - pace
        else:
            node.due = min(latest, spread.get(node, end))
    for later, earlier in pairwise(sorted(reads, key=lambda node: -node.due)):
        earlier.due = min(earlier.due, later.due - read_pace)
    for node in reversed(nodes):  # what feeds a read that has just moved
        gap = 0 if _makes_mask(node) else _JUST_BEFORE
        node.due = min([node.due, *(later.due - gap for later in node.later)])


def _has_arithmetic_between(nodes: list[Node]) -> bool:
    return any(later.instruction.unit is Unit.VECTOR for x in nodes if x.instruction.matrix for later in x.later)


def _finish_early(nodes: list[Node]) -> None:
    """Arithmetic that nothing here waits for follows the arithmetic that feeds it, whose registers it frees."""
    loose: set[Node] = set()
    for node in reversed(nodes):
        if node.instruction.unit is Unit.VECTOR and loose.issuperset(node.later):
            loose.add(node)
    earliest: dict[Node, float] = {}
    for node in nodes:
        if node in loose and node in earliest:
            node.due = min(node.due, earliest[node])
        for later, uses_result in node.later.items():
            if uses_result and node.instruction.unit is Unit.VECTOR:
                earliest[later] = max(earliest.get(later, node.due), node.due + _ALU_LATENCY)


def _by_streams(nodes: list[Node], policy: str, dice: random.Random) -> Iterator[Instruction]:
    window, rest, clock, last = nodes[:_WINDOW], iter(nodes[_WINDOW:]), 0, Unit.CONTROL.value
    orders: dict[str, Callable[[Node], object]] = {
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
