import pytest
from machines import GPU_MARKS, gpu_target
from random_programs import chains, elementwise, structured, target_of


@pytest.mark.parametrize("first", range(0, 200, 20))
@pytest.mark.sampled
def test_elementwise_programs_agree_with_numpy(first):
    faults = [elementwise.fault(seed, target_of(seed)) for seed in range(first, first + 20)]
    assert not [found for found in faults if found not in (None, "refused")]
    assert faults.count("refused") < 5


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.sampled
def test_structured_programs_agree_with_numpy(seed):
    assert not (found := structured.fault(seed, target_of(seed))), found


@pytest.mark.parametrize("seed", range(4))
def test_chains_agree_with_numpy(seed):
    assert (found := chains.fault(seed, target_of(seed))) in (None, "refused"), found


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    @pytest.mark.parametrize("seed", range(40))
    def test_chains_agree_with_numpy(self, seed):
        assert (found := chains.fault(seed, gpu_target())) in (None, "refused"), found

    @pytest.mark.parametrize("first", range(0, 200, 20))
    @pytest.mark.parametrize("programs", [elementwise, structured], ids=["elementwise", "structured"])
    def test_programs_agree_with_numpy(self, programs, first):
        faults = {seed: programs.fault(seed, gpu_target()) for seed in range(first, first + 20)}
        wrong = [f"seed {seed}:\n{found}" for seed, found in faults.items() if found not in (None, "refused")]
        assert not wrong, "\n".join(wrong)
