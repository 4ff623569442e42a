"""Formulas as Python code give what `evaluate` gives."""

import random

import numpy as np
import pytest

from tileroller.expr import Stage, apply, convert, evaluate, select, variable
from tileroller.expr.division import divide
from tileroller.expr.script import Script, Term, function_of
from tileroller.numerics.types import f32, i8, i32, i64, index, u32

M, N = (variable(name, stage=Stage.LAUNCH, hi=2**30) for name in "mn")
SEED = variable("seed", i64, Stage.LAUNCH)
TYPES = (index, i32, u32, i64, i8)


def random_formula(rng, dtype, depth):
    def part(kind=dtype):
        return random_formula(rng, kind, depth - 1)

    if not depth:
        return convert(rng.choice([M, N, M - 77, SEED] if dtype is not index else [M, N, 5 - N]), dtype)
    match rng.choice(["add", "sub", "mul", "min", "max", "select", "convert", "divide", "bits"]):
        case "select":
            tests = [apply(rng.choice(["lt", "le", "eq", "ne"]), part(), part()) for _ in range(2)]
            return select(rng.choice([tests[0] & tests[1], tests[0] | ~tests[1]]), part(), part())
        case "convert":
            return convert(part(rng.choice(TYPES[1:3])), dtype)
        case "divide" if dtype is index:
            return apply(rng.choice(["floordiv", "mod"]), M, N + 1)
        case "divide":
            return convert(rng.choice([divide(M, N), convert(M, f32) / 3]), dtype)
        case "bits" if dtype is not index:
            shifted = apply(rng.choice(["shl", "shr"]), part(), rng.randrange(dtype.bits))
            return apply(rng.choice(["and", "or", "xor"]), rng.choice([shifted, ~shifted, -shifted]), part())
        case "mul" | "bits" if dtype is index:
            return part() * 3
        case op:
            return apply(op, part(), part())


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_whole_numbers_wrap_as_their_types_do(dtype):
    rng = random.Random(str(dtype))
    for _ in range(40):
        formula, script = random_formula(rng, dtype, 3), Script()
        function = function_of([Term("return {}", (script.formula(formula, script.given),))])
        for _ in range(3):
            values = {name: rng.choice([0, 1, 77, 2**30, rng.randrange(2**30)]) for name in "mn"}
            values["seed"] = np.int64(rng.randrange(-(2**63), 2**63))
            assert function(values) == int(evaluate(formula, values)), (formula, values)


def test_the_sign_of_a_zero_is_not_lost_to_what_is_remembered():
    script = Script()
    formula = script.formula(1 / variable("x", f32, Stage.LAUNCH), script.given)
    function = function_of([Term("return {}", (formula,))])
    assert [function({"x": np.float32(x)}) for x in (0.0, -0.0, 0.0)] == [np.inf, -np.inf, np.inf]
