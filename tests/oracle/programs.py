"""Short programs, of instructions from real kernels, whose registers are moved so that they get in each other's way."""

import re
from dataclasses import replace
from itertools import count, product

from oracle import corpus

from tileroller.codegen.amdgpu.instructions import SCC, Instruction, Negated, Register, Unit
from tileroller.targets import Capability, find_target

END = Instruction(Unit.CONTROL, "s_endpgm")
_FILES = {"s": (96, 8), "v": (256, 24), "a": (256, 24)}  # how many registers, and the room to leave for an operand

# The first that matches names an opcode's family. An opcode that none matches is a family of its own.
_FAMILIES = {
    "transcendental f64": r"v_(rcp|sqrt)_f64",
    "transcendental": r"v_(rcp|sqrt|exp|log)_f32",
    "division's scaling": r"v_div_scale_.*",
    "division's last step": r"v_div_fmas_.*",
    "packed": r"v_pk_.*",
    "half a result": r"v_.*_sdwa",
    "vector": r"v_(?!accvgpr|readfirstlane|fma_f64|mfma|wmma).*",
    "scalar load": r"s_load_.*",
    "scalar": r"s_(?!barrier).*",
    "LDS read": r"ds_read.*",
    "LDS write": r"ds_write_.*",
    "buffer load": r"buffer_load_.*",
    "global load": r"global_load_.*",
    "wide store": r"(buffer|global)_store_dwordx[34]",
    "store": r"(buffer|global)_store_.*",
}


def class_of(instruction):
    """Its family and the files that it writes. Matrix instructions go by size, speed and type of operand."""
    if matrix := instruction.matrix:
        return "matrix", matrix.shape[0], matrix.passes, max(matrix.inputs[0].bits, 16)
    opcode = instruction.opcode
    family = next((name for name, pattern in _FAMILIES.items() if re.fullmatch(pattern, opcode)), opcode)
    return family, *(result.file for result in instruction.results)


def form_of(instruction):
    """A finer class: the opcode, with the registers that it writes."""
    passes = instruction.matrix.passes if instruction.matrix else 0
    return instruction.opcode, passes, *((result.file, result.size) for result in instruction.results)


def _multiplies(target):
    """Each row of the target's table, with and without scales. Compiling a kernel for each would take too long."""
    for matrix in target.instructions:
        if matrix.opcode.startswith("v_"):
            (m, n, _), (opcode, *modifiers) = matrix.shape, matrix.name.split()
            file = "a" if target.has(Capability.ACCUMULATOR_FILE) else "v"
            sums = Register.fresh(file, m * n * matrix.accumulator.bits // 32 // matrix.lanes)
            a, b = (Register.fresh("v", matrix.lhs.per_thread * dtype.bits // 32) for dtype in matrix.inputs)
            plain = Instruction(Unit.MATRIX, opcode, (sums,), (a, b, sums), " ".join(modifiers), matrix=matrix)
            if not matrix.needs_scales:
                yield plain
            if matrix.scaled_name:
                scales = [Register.fresh("v", 32 // matrix.scale_block) for _ in "ab"]
                yield replace(plain, opcode=matrix.scaled_name, operands=(*plain.operands, *scales))


def specimens(target, key, thorough=corpus.THOROUGH):
    """An instruction for each value of `key`: of those that we generate, the one that names most registers."""
    generated = [instruction for code in corpus.kernels(target, thorough).values() for instruction in code]
    straight = [i for i in generated if i.unit is not Unit.LABEL and i.falls_through and not i.destination]
    candidates = [i for i in (*straight, *_multiplies(find_target(target))) if not i.counts]
    candidates.sort(key=lambda i: (len({register.file for register in _movable(i)}), len(_movable(i))))
    return list({key(instruction): instruction for instruction in candidates}.values())


def _movable(instruction):
    return [
        register for register in dict.fromkeys((*instruction.results, *instruction.reads)) if register.file in _FILES
    ]


def _moved(instruction, firsts):
    """With each of its registers starting where `firsts` says."""

    def move(x):
        if isinstance(x, Negated):
            return Negated(move(x.register))
        return Register.fresh(x.file, x.size, firsts[x]) if x in firsts else x

    results, operands = (tuple(map(move, side)) for side in (instruction.results, instruction.operands))
    return replace(instruction, results=results, operands=operands, uses=tuple(map(move, instruction.uses)))


def _apart(instruction, half):
    """Places for its registers, in one half of each file."""
    places = {file: count(half * size // 2 // pitch * pitch, pitch) for file, (size, pitch) in _FILES.items()}
    return {register: next(places[register.file]) for register in _movable(instruction)}


def alone(instruction):
    """In the lower half of each file."""
    return _moved(instruction, _apart(instruction, 0))


def pairs(instructions):
    """Each followed by each: sharing no register, then sharing each one that either of them writes."""
    for first, second in product(instructions, repeat=2):
        theirs, own = _apart(first, 0), _apart(second, 1)
        before = _moved(first, theirs)
        yield [before, _moved(second, own), END]
        for old, new in product(theirs, own):
            if old.file == new.file and (old in first.results or new in second.results):
                are_sums = first.matrix and second.matrix and old in first.results and new in second.results
                for shift in (0, 2) if are_sums else (0,):
                    yield [before, _moved(second, own | {new: theirs[old] + shift}), END]


def _crowded(instruction, dice):
    """In the first few registers. As in our kernels, only a one-word result of arithmetic may overlap an operand."""
    may_overlap = instruction.unit in (Unit.SCALAR, Unit.VECTOR) and all(r.size == 1 for r in instruction.results)
    firsts, taken = {}, set()
    for register in _movable(instruction):
        step = 1 if register.size == 1 else 4 if register.file == "s" and register.size > 2 else 2
        for first in count(dice.randrange(0, 12, step), step):
            if taken.isdisjoint(cells := Register.fresh(register.file, register.size, first).cells()):
                break
        firsts[register] = first
        taken.update(() if may_overlap and register in instruction.results else cells)
    return _moved(instruction, firsts)


def tangle(instructions, dice):
    """Thirty instructions of a few kinds, often with some in a loop and some that may be skipped.

    LLVM takes the speed of the wrong multiply where it meets several, and its place too if they are on several paths.
    So there is one kind of multiply, and with branches it has one place. gfx90a's f64 multiply gets no branches: LLVM
    takes one that it has met on one path to lie between a vector result and its access on another.
    """
    kinds = dice.sample([i for i in instructions if not i.matrix], dice.randint(2, 7))
    kinds += dice.sample(multiplies := [i for i in instructions if i.matrix], min(len(multiplies), dice.randint(0, 1)))
    labels, usual = (".L0", ".L1")[: dice.randint(0, 2)], _crowded(kinds[-1], dice)
    labels = () if kinds[-1].opcode == "v_mfma_f64_16x16x4f64" else labels
    code = [usual if kind.matrix and labels else _crowded(kind, dice) for kind in dice.choices(kinds, k=30)]
    for name in labels:
        branch = Instruction(Unit.CONTROL, "s_cbranch_scc1", operands=(name,), uses=(SCC,))
        for extra in (Instruction(Unit.LABEL, name), branch):
            code.insert(dice.randrange(1, len(code)), extra)
    return [*code, END]
