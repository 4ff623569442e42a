import pytest

import tileroller as tr

product = tr.kernel(lambda a, b: a @ b)


@pytest.mark.parametrize(
    ("target", "dtype", "pitch", "tile", "message"),
    [
        ("sm_90a", tr.f32, 1024, (64, 32, 128), "8192 multiplies .* limit is 4096"),
        ("gfx1030", tr.f16, 1024, (64, 64, 64), "8192 multiplies"),
        ("gfx1250", tr.e5m2fnuz, 1024, (64, 64, 1024), "4096 values to load .* limit is 256"),  # converted
        ("gfx942", tr.i8, 1025, (128, 64, 256), "768 values to load"),  # one at a time
        ("gfx1201", tr.f16, 1024, (32, 32, 512), "512 values to load"),  # in words
    ],
)
def test_too_much_for_one_turn_is_refused_before_any_code_is_made(target, dtype, pitch, tile, message):
    a = tr.Tensor((1024, 1024), dtype, (pitch, 1))
    with pytest.raises(tr.Error, match=message):
        product.compile(a, a.T, target=target, schedule=tr.Schedule(tile=tile, waves=(1, 1)))


def test_the_limit_counts_the_multiplies_that_are_generated():
    a = tr.Tensor((1024, 1024), tr.bf16)
    kernel = product.compile(a.T, a, target="gfx1030", schedule=tr.Schedule(tile=(32, 32, 128), waves=(1, 1)))
    assert kernel.assembly.count("v_fma_f32") == 4096
