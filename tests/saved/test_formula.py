"""The formula that a saved kernel carries."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from formulas import FORMULAS

import tileroller as tr
from tileroller.api.kernel import signature_of
from tileroller.api.saved.formula import ArrayLayout, Formula, read_formula, write_formula


def assert_comes_back(program):
    arrays = {x.name: ArrayLayout((), (), 0) for x in (*program.arguments, *(store.memory for store in program.stores))}
    again = read_formula(json.loads(json.dumps(write_formula(Formula(program, arrays, {})))), program.name).program
    assert (again.arguments, again.stores) == (program.arguments, program.stores)
    assert (again.sizes.equalities, again.sizes.guards) == (program.sizes.equalities, program.sizes.guards)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_program_comes_back_the_same(name):
    assert_comes_back(signature_of(FORMULAS[name].kernel(), FORMULAS[name].arrays(), {}).trace.program)


def test_so_do_random_numbers_and_constants_that_json_lacks():
    def function(x, seed):
        return tr.stochastic_round(tr.where(x > 0, np.nan, -np.inf) * -0.0, tr.e4m3, tr.Generator(seed, True))

    assert_comes_back(signature_of(tr.kernel(function), (tr.Tensor((8,), tr.f32), 1), {}).trace.program)


def test_a_file_has_its_example_and_no_path(tmp_path):
    kernel = tr.kernel(lambda x, rows, low: tr.maximum(x[rows], low).sum(0))
    kernel.compile(tr.Tensor((8, 6), tr.f16).T, tr.Tensor((3,), tr.i32), -np.inf).save(tmp_path / "k.tr")
    text = zipfile.ZipFile(tmp_path / "k.tr").read("kernel.json").decode()
    formula = read_formula(json.loads(text)["formula"], "k")
    assert (formula.arrays["$x"], formula.numbers) == (((6, 8), (16, 96), 0), {"$low": -np.inf})
    assert Path(__file__).name not in text
