"""LLVM's own passes find nothing to add to our waits and wait states. ORACLE_THOROUGH=1 tries every opcode."""

import random
import re
from dataclasses import replace
from functools import cache

import pytest
from machines import AMD_DIALECTS
from oracle import corpus, mir, programs
from oracle.passes import demands

from tileroller.codegen.amdgpu.dialects import dialect_of
from tileroller.codegen.amdgpu.instructions import Instruction, Register, Unit
from tileroller.codegen.amdgpu.protect import protect
from tileroller.codegen.amdgpu.text import line_of
from tileroller.targets import find_target

pytestmark = mir.needs_llvm
on_each_target = pytest.mark.parametrize("target", AMD_DIALECTS)
_KIND = re.compile(r"[sv]_nop|vmcnt|lgkmcnt|depctr|s_wait_(?:load|ds|km|x)cnt")


def protected(code, target):
    target = find_target(target)
    return [line_of(instruction, dialect_of(target)) for instruction in protect(code, target)]


def assert_no_demands(listings, target):
    found = [str(demand) for each in demands(listings, target) for demand in each]
    assert not found, f"LLVM asks for {len(found)} more, such as:\n\n" + "\n\n".join(found[:5])


def specimens(target):
    return programs.specimens(target, programs.form_of if corpus.THOROUGH else programs.class_of)


@cache
def pairs(target):
    return [protected(code, target) for code in programs.pairs(specimens(target))]


@cache
def tangles(target):
    dice, instructions = random.Random(target), specimens(target.partition(":")[0])
    return [protected(programs.tangle(instructions, dice), target) for _ in range(2000 if corpus.THOROUGH else 50)]


@on_each_target
def test_whole_kernels(target):
    kernels = corpus.kernels(target, corpus.THOROUGH).values()
    assert len(kernels) >= 3
    assert_no_demands([protected(code, target) for code in kernels], target)


@on_each_target
def test_each_pair_of_classes(target):
    """With -s this prints the counts."""
    classes, listings = len(specimens(target)), pairs(target)
    print(f"\n{target}: {classes} classes, {classes**2} pairs, {len(listings)} programs")
    assert classes >= 20
    for start in range(0, len(listings), 5000):  # llc holds a whole module in memory
        assert_no_demands(listings[start : start + 5000], target)


@pytest.mark.parametrize("target", [*AMD_DIALECTS, "gfx90a:xnack-", "gfx942:xnack+", "gfx1012:xnack+"])
def test_random_programs(target):
    """Some hazards take three instructions, or a branch."""
    assert_no_demands(tangles(target), target)


@pytest.mark.parametrize("target", ["gfx908", "gfx90a"])
def test_each_class_between_a_vector_result_and_its_access(target):
    """There some instructions hide the result from the hardware's own check. Random programs seldom find that."""
    address, data = Register.fresh("v", 1, 200), Register.fresh("v", 1, 201)
    write = Instruction(Unit.VECTOR, "v_mov_b32", (address,), (0,))
    access = Instruction(Unit.LDS, "ds_write_b32", (), (address, data))
    triples = [[write, programs.alone(between), access, programs.END] for between in specimens(target)]
    assert_no_demands([protected(code, target) for code in triples], target)
    assert any(demands([list(map(str, code)) for code in triples], target))


@pytest.mark.skipif(not corpus.THOROUGH, reason="compiles hundreds of kernels")
@on_each_target
def test_the_few_kernels_have_every_class(target):
    few, all = ({*map(programs.class_of, programs.specimens(target, programs.class_of, x))} for x in (False, True))
    assert few == all


@on_each_target
def test_llvm_misses_each_kind_of_wait_when_it_is_taken_out(target):
    opening, without = len(dialect_of(find_target(target)).opening), {}
    for listing in pairs(target):
        for kind in set(_KIND.findall("".join(listing[opening:]))):
            without.setdefault(kind, []).append([*listing[:opening], *(x for x in listing[opening:] if kind not in x)])
    assert len(without) >= 2
    samples = [(kind, listing) for kind, found in without.items() for listing in found[:: len(found) // 20 + 1]]
    found = demands([listing for _, listing in samples], target)
    assert {kind for (kind, _), demanded in zip(samples, found, strict=True) if demanded} == set(without)


@pytest.mark.parametrize("writer", [(Unit.SCALAR, "s_mov_b32", "s"), (Unit.VECTOR, "v_readfirstlane_b32", "v")])
def test_llvm_misses_the_wait_for_a_scalar_register_on_gfx12(writer):
    (unit, opcode, file), shared = writer, Register.fresh("s", 1, 4)
    read = Instruction(Unit.VECTOR, "v_mov_b32", (Register.fresh("v", 1, 1),), (shared,))
    code = [read, Instruction(unit, opcode, (shared,), (Register.fresh(file, 1, 0),)), read, programs.END]
    ours, bare = demands([protected(code, "gfx1201"), list(map(str, code))], "gfx1201")
    assert bare and not ours


@pytest.mark.parametrize(
    ("target", "pattern", "change"),
    [
        ("gfx90a", r"(?<=s_nop )10", -1),
        ("gfx950", r"(?<=s_nop )7", -1),
        ("gfx942", r"(?<=vmcnt\()0", 1),
        ("gfx1030", r"(?<=lgkmcnt\()0", 1),
        ("gfx1201", r"(?<=s_wait_loadcnt )0", 1),
    ],
)
def test_llvm_notices_a_count_that_is_wrong_by_one(target, pattern, change):
    texts = [text for text in map("\n".join, pairs(target)) if re.search(pattern, text)][:50]
    wrong = [re.sub(pattern, lambda count: str(int(count[0]) + change), text) for text in texts]
    assert any(demands([text.splitlines() for text in wrong], target))


@pytest.mark.parametrize("target", ["gfx908", "gfx90a", "gfx942", "gfx950"])
def test_a_wide_store_keeps_its_data_where_llvm_22_forgets(target):
    """With a register for its scalar offset the hazard is still there: llvm-project, pull request 197267."""
    data, others = Register.fresh("v", 4, 4), (Register.fresh("v", 1, 0), Register.fresh("s", 4, 4))
    store = Instruction(Unit.VECTOR_MEMORY, "buffer_store_dwordx4", (), (data, *others, 0), "offen")
    offset = replace(store, operands=(data, *others, Register.fresh("s", 1, 8)))
    for first in (store, offset):
        code = [first, Instruction(Unit.VECTOR, "v_mov_b32", (data.part(3),), (0,)), programs.END]
        assert protected(code, target)[1] == "  s_nop 1"
        assert bool(demands([list(map(str, code))], target)[0]) == (first is store)
