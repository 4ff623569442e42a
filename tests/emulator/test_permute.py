"""The DS permutes, ds_swizzle_b32 and v_permlane. ds_bpermute's hazards and counters are in test_families.py."""

import numpy as np
import pytest
from emulator.support import compile_opencl, evaluate, every_target, lanes_of, launch, only, run

from tileroller.errors import EmulatorError

UNTOUCHED = 5


def permuted(addresses, data, offset, active):
    lanes, result = len(data), []
    for lane, address in enumerate(addresses):
        source = (int(address) + offset) >> 2 & lanes - 1
        fetched = data[source] if active >> source & 1 else 0
        result.append(fetched if active >> lane & 1 else UNTOUCHED)
    return result


@every_target
@pytest.mark.parametrize("offset", [0, 3, 128, 0xFFFF])
@pytest.mark.parametrize("pattern", [2**64 - 1, 0x9E3779B97F4A7C15, 0], ids=["all", "some", "none"])
def test_each_active_lane_fetches_from_an_active_lane(target, offset, pattern):
    """Only bits 2 to 6 or 7 of the sum count, whatever the others hold. The kernel has no LDS."""
    lanes = lanes_of(target)
    active = pattern % 2**lanes
    addresses, data = np.random.default_rng(0).integers(1, 2**32, (2, lanes))
    addresses[:4] = [0, 2**32 - 1, 2**31, 4 * lanes]
    body = f"v_mov_b32 v40, {UNTOUCHED} / {only(active, target)} / ds_bpermute_b32 v40, v1, v2 offset:{offset}"
    assert evaluate(body, (addresses, data), target=target)[0].tolist() == permuted(addresses, data, offset, active)


@every_target
@pytest.mark.parametrize("shared", ["v1", "v2"])
def test_the_result_may_replace_a_source(target, shared):
    lane = np.arange(lanes_of(target))
    wait = "s_wait_dscnt 0" if "gfx12" in target else "s_waitcnt lgkmcnt(0)"
    body = f"ds_bpermute_b32 {shared}, v1, v2 / {wait} / v_mov_b32 v40, {shared}"
    assert (evaluate(body, (4 * lane[::-1], lane + 100), target=target) == lane[::-1] + 100).all()


@every_target
def test_only_the_lanes_that_are_fetched_need_a_value(target):
    everyone = 2 ** lanes_of(target) - 1

    def fetch(lane, active=everyone):
        fill = f"v_mov_b32 v1, {4 * lane} / v_mov_b32 v40, 0 / {only(0b10, target)} / v_mov_b32 v2, 7"
        return evaluate(f"{fill} / {only(active, target)} / ds_bpermute_b32 v40, v1, v2", target=target)

    assert (fetch(1) == 7).all()
    assert (fetch(2, active=everyone - 0b100) == 0).all()
    with pytest.raises(EmulatorError, match="v2 is read but was never written in lane 2"):
        fetch(2)


@every_target
def test_the_lanes_that_a_short_wave_lacks_give_zero(target):
    out = np.full(20, 9, np.uint32)
    wait = "s_wait_dscnt 0" if "gfx12" in target else "s_waitcnt lgkmcnt(0)"
    fetch = f"v_lshlrev_b32 v1, 2, v0 / ds_bpermute_b32 v2, v1, v0 offset:16 / {wait}"
    run(f"{fetch} / global_store_dword v1, v2, s[4:5]", out, target=target, threads=20)
    assert out.tolist() == [*range(4, 20), 0, 0, 0, 0]


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950"])
def test_data_and_result_may_both_be_accumulation_registers(target):
    lane = np.arange(64)
    body = "v_accvgpr_write_b32 a0, v2 / ds_bpermute_b32 a1, v1, a0 / s_waitcnt lgkmcnt(0) / v_accvgpr_read_b32 v40, a1"
    assert (evaluate(body, (4 * (lane ^ 32), lane), target=target) == lane ^ 32).all()


@pytest.mark.parametrize(
    ("target", "operands", "objection"),
    [
        ("gfx908", "a1, v0, a0", "a1 must be one of: VGPR"),
        ("gfx950", "v1, v0, a0", "a0 must be one of: VGPR"),
        ("gfx950", "a1, a0, a0", "a0 must be one of: VGPR"),
        ("gfx950", "v1, v0, v0 offset:65536", "must be from 0 to 65535"),
        ("gfx1030", "v1, v0, v0 gds", "takes no modifier gds"),
        ("gfx1201", "v1, v2, v0", "v2 is read but was never written"),
    ],
)
def test_bad_operands(target, operands, objection):
    with pytest.raises(EmulatorError, match=objection):
        run(f"ds_bpermute_b32 {operands}", target=target)


SOME = 0x9E3779B97F4A7C15
SWIZZLES = {
    "swizzle(QUAD_PERM, 1,2,3,0)": [quad + lane for quad in range(0, 32, 4) for lane in (1, 2, 3, 0)],
    'swizzle(BITMASK_PERM,"01pip")': [10, 11, 8, 9, 14, 15, 12, 13] * 4,
    "swizzle(BROADCAST,8,3)": [3] * 8 + [11] * 8 + [19] * 8 + [27] * 8,
    "swizzle(SWAP,16)": [*range(16, 32), *range(16)],
    "swizzle(REVERSE,16)": [*range(15, -1, -1), *range(31, 15, -1)],
    "swizzle(ROTATE,0,1)": [*range(1, 32), 0],
    "swizzle(ROTATE,1,3)": [29, 30, 31, *range(29)],
    "swizzle(FFT,16)": [
        row + lane for row in (0, 16) for lane in (0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15)
    ],
    "0xe01f": list(range(32)),
    "0x041f": [lane ^ 1 for lane in range(32)],
}


def gathered(instruction, target, active, selectors=0):
    """v1 holds 100 + lane, and v2 the selectors."""
    lanes = lanes_of(target)
    body = f"v_mov_b32 v40, {UNTOUCHED} / {only(active % 2**lanes, target)} / {instruction}"
    return evaluate(body, (100 + np.arange(lanes), selectors), target=target)[0].tolist()


def fetched(origins, active, missing):
    """With `missing` None, inactive lanes are read too."""
    values = [100 + origin if missing is None or active >> origin & 1 else missing for origin in origins]
    return [value if active >> lane & 1 else UNTOUCHED for lane, value in enumerate(values)]


@every_target
@pytest.mark.parametrize("offset", SWIZZLES)
def test_swizzles(target, offset):
    origins = [half + lane for half in range(0, lanes_of(target), 32) for lane in SWIZZLES[offset]]
    for active in (2**64 - 1, SOME):
        assert gathered(f"ds_swizzle_b32 v40, v1 offset:{offset}", target, active) == fetched(origins, active, 0)


@pytest.mark.parametrize("target", ["gfx1012", "gfx1030", "gfx1100", "gfx1201", "gfx1250"])
@pytest.mark.parametrize(("stem", "rows"), [("v_permlane16", (0, 16)), ("v_permlanex16", (16, 0))])
@pytest.mark.parametrize(("op_sel", "missing"), [("0,0", UNTOUCHED), ("0,1", 0), ("1,0", None), ("1,1", None)])
def test_permutations_of_rows(target, stem, rows, op_sel, missing):
    columns = [3, 3, 0, 15, 9, 1, 2, 8, 7, 6, 5, 4, 14, 13, 10, 12]
    expected = fetched([row + column for row in rows for column in columns], SOME, missing)
    line = f"s_mov_b32 s9, 0x8219f033 / {stem}_b32 v40, v1, s9, 0xcade4567 op_sel:[{op_sel}]"
    assert gathered(line, target, SOME) == expected
    if "gfx12" in target:
        selectors = np.array(columns * 2) + 0xFFFFFFF0
        assert gathered(f"{stem}_var_b32 v40, v1, v2 op_sel:[{op_sel}]", target, SOME, selectors) == expected


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("bcast", [3] * 8),
        ("up", [0, 1, 2, 0, 1, 2, 3, 4]),
        ("down", [3, 4, 5, 6, 7, 5, 6, 7]),
        ("xor", [3, 2, 1, 0, 7, 6, 5, 4]),
    ],
)
def test_permutations_of_groups(name, places):
    origins, active = [group + place for group in range(0, 32, 8) for place in places], 0xFF00FFFF
    assert gathered(f"v_permlane_{name}_b32 v40, v1, 3, 8", "gfx1250", active) == fetched(origins, active, 0)


@pytest.mark.parametrize("target", ["gfx1012", "gfx1030", "gfx1100", "gfx1201", "gfx1250"])
def test_a_permutation_after_v_cmpx(target):
    def attempt(between):
        run(f"v_cmpx_eq_u32 v0, v0 / {between} / v_permlanex16_b32 v1, v0, 0, 0", target=target)

    attempt("v_mov_b32 v0, v0")
    if target == "gfx1030":
        attempt("s_nop 0")
    else:
        with pytest.raises(EmulatorError, match="v_permlane after v_cmpx"):
            attempt("v_nop / s_nop 7")


@every_target
def test_a_compiled_sum_of_32_lanes(target):
    steps = "".join(f"x += __builtin_amdgcn_ds_swizzle(x, {31 | n << 10});" for n in (1, 2, 4, 8))
    across = "permlanex16(x, x, 0x76543210, 0xfedcba98, 0, 0)" if lanes_of(target) == 32 else "ds_swizzle(x, 0x401f)"
    source = f"KERNEL(64)(global int *p) {{ int x = p[THREAD]; {steps} p[THREAD] = x + __builtin_amdgcn_{across}; }}"
    data = np.random.default_rng(0).integers(-99, 99, 64, np.int32)
    expected = data.reshape(2, 32).sum(1).repeat(32)
    launch(compile_opencl(source, target), data)
    assert (data == expected).all()


@pytest.mark.parametrize(
    ("target", "body", "objection"),
    [
        ("gfx942", "ds_swizzle_b32 v1, v0 / v_mov_b32 v2, v1", "v1 is read before the load"),
        ("gfx942", "ds_swizzle_b32 v1, v2 offset:swizzle(BROADCAST,32,9)", "never written in lane 9"),
        ("gfx942", "ds_swizzle_b32 v1, v0 offset:swizzle(SWAP,3)", "no known pattern"),
        ("gfx942", "ds_swizzle_b32 v1, v0 offset:0xc021", "rotation with a mask"),
        ("gfx942", "v_permlane16_b32 v1, v0, 0, 0", "gfx942 has no"),
        ("gfx1030", "v_permlane16_b32 v1, v0, v0, 0", "v0 must be one of"),
        ("gfx1030", "v_permlane16_b32 v1, v0, 100, 200", "one literal"),
        ("gfx1030", "v_permlanex16_b32 v1, v2, 0, 0", "v2 is read but was never written in lane 0"),
        ("gfx1201", "v_permlane16_var_b32 v1, v0, v2", "v2 is read but was never written"),
        ("gfx1250", "v_permlane_xor_b32 v1, v0, 1, 12", "power of two"),
        ("gfx1250", "v_permlane_xor_b32 v1, v0, 8, 8", "above the operand"),
        ("gfx1250", "s_mov_b32 exec_lo, 1 / v_permlane_xor_b32 v1, v0, 1, 8", "reads an inactive lane"),
    ],
)
def test_bad_swizzles_and_permutations(target, body, objection):
    with pytest.raises(EmulatorError, match=objection):
        run(body, target=target)


@every_target
def test_a_forward_permute_gives_zero_to_a_lane_that_is_sent_nothing(target):
    lane = np.arange(lanes_of(target))
    body = f"v_mov_b32 v40, {UNTOUCHED} / {only(2 ** len(lane) - 2, target)} / ds_permute_b32 v40, v1, v2 offset:4"
    [result] = evaluate(body, (4 * lane, 100 + lane), target=target)
    assert result.tolist() == [UNTOUCHED, 0, *(100 + lane[1:-1])]


def test_two_lanes_cannot_send_different_values_to_one():
    assert evaluate("ds_permute_b32 v40, v1, v1", [12])[0, :5].tolist() == [0, 0, 0, 12, 0]
    with pytest.raises(EmulatorError, match="different values to lane 3"):
        evaluate("ds_permute_b32 v40, v1, v0", [12])


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_permlane64_does_nothing_in_a_wave_of_32(target):
    assert (evaluate(f"v_mov_b32 v40, {UNTOUCHED} / v_permlane64_b32 v40, v0", target=target) == UNTOUCHED).all()
    with pytest.raises(EmulatorError, match="v40 is read but was never written"):
        evaluate("v_permlane64_b32 v40, v0", target=target)
