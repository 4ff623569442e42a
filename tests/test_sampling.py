from itertools import product

from sampling import sample


def grid(**counts):
    return {str(values): dict(zip(counts, values, strict=True)) for values in product(*map(range, counts.values()))}


def test_no_value_is_left_out():
    cases = grid(formula=70, target=3)
    chosen = [cases[name] for name in sample(cases, 1 / 3)]
    assert sorted(case["formula"] for case in chosen) == list(range(70))
    assert {case["target"] for case in chosen} == {0, 1, 2}


def test_pairs_are_spread_before_they_repeat():
    cases = grid(target=3, dtype=4, transposes=4)
    chosen = [cases[name] for name in sample(cases, 1 / 2)]
    assert len({(case["target"], case["dtype"]) for case in chosen}) == 12
    assert len({(case["dtype"], case["transposes"]) for case in chosen}) == 16


def test_a_case_that_is_asked_for_alone_runs():
    assert sample({"only": {"seed": 3}}, 1 / 3) == ["only"]
