"""DPP: where each lane reads from, which lanes are written, and the wait states before it."""

import numpy as np
import pytest
from emulator.support import compile_opencl, evaluate, every_target, lanes_of, launch, only, run, without_each, wrap

from tileroller.emulator import Program
from tileroller.errors import EmulatorError

OLD = 7
SOME = 0x9E3779B97F4A7C15
GFX9, LATER = ("gfx908", "gfx90a", "gfx942", "gfx950"), ("gfx1012", "gfx1030", "gfx1100", "gfx1201", "gfx1250")


def in_each_row(*columns):
    return [None if column is None else row + column for row in range(0, 64, 16) for column in columns]


PATTERNS = [
    (GFX9 + LATER, "quad_perm:[1,3,0,0]", in_each_row(1, 3, 0, 0, 5, 7, 4, 4, 9, 11, 8, 8, 13, 15, 12, 12)),
    (GFX9 + LATER, "row_shl:3", in_each_row(*range(3, 16), None, None, None)),
    (GFX9 + LATER, "row_shr:2", in_each_row(None, None, *range(14))),
    (GFX9 + LATER, "row_ror:3", in_each_row(13, 14, 15, *range(13))),
    (GFX9 + LATER, "row_mirror", in_each_row(*range(15, -1, -1))),
    (GFX9 + LATER, "row_half_mirror", in_each_row(*range(7, -1, -1), *range(15, 7, -1))),
    (GFX9, "wave_shl:1", [*range(1, 64), None]),
    (GFX9, "wave_shr:1", [None, *range(63)]),
    (GFX9, "wave_rol:1", [*range(1, 64), 0]),
    (GFX9, "wave_ror:1", [63, *range(63)]),
    (GFX9, "row_bcast:15", [None] * 16 + [15] * 16 + [31] * 16 + [47] * 16),
    (GFX9, "row_bcast:31", [None] * 32 + [31] * 32),
    (GFX9[1:], "row_newbcast:5", in_each_row(*[5] * 16)),
    (LATER, "row_share:0", in_each_row(*[0] * 16)),
    (LATER, "row_xmask:9", in_each_row(9, 8, 11, 10, 13, 12, 15, 14, 1, 0, 3, 2, 5, 4, 7, 6)),
]


def outcome(instruction, target, active=2**64 - 1):
    """v1 holds 100 + lane, and v2 holds 1000."""
    lanes = lanes_of(target)
    body = f"v_mov_b32 v40, {OLD} / {only(active % 2**lanes, target)} / s_nop 1 / {instruction}"
    return evaluate(body, (100 + np.arange(lanes), 1000), target=target)[0].tolist()


@pytest.mark.parametrize("target", GFX9 + LATER)
@pytest.mark.parametrize(("targets", "control", "origins"), PATTERNS, ids=[row[1] for row in PATTERNS])
def test_patterns(target, targets, control, origins):
    if target not in targets:
        with pytest.raises(EmulatorError, match=f"{target} has no {control.split(':')[0]}"):
            outcome(f"v_mov_b32_dpp v40, v1 {control}", target)
        return
    expected = [OLD if origin is None else 100 + origin for origin in origins[: lanes_of(target)]]
    assert outcome(f"v_mov_b32_dpp v40, v1 {control}", target) == expected


@every_target
@pytest.mark.parametrize("bound", ["", "bound_ctrl:0", "bound_ctrl:1"])
def test_masks_and_missing_sources(target, bound):
    def expected(lane):
        if not SOME >> lane & 1 or lane // 16 == 2 or lane % 16 // 4 == 1:
            return OLD
        if lane % 16 and SOME >> lane - 1 & 1:  # even from a lane that the masks turn off
            return 99 + lane ^ 1000
        return 1000 if bound else OLD

    line = f"v_xor_b32 v40, v1, v2 row_shr:1 row_mask:0xb bank_mask:0xd {bound}"
    assert outcome(line, target, SOME) == [expected(lane) for lane in range(lanes_of(target))]


@pytest.mark.parametrize("target", LATER)
@pytest.mark.parametrize(("control", "missing"), [("row_half_mirror", OLD), ("dpp8:[7,6,5,4,3,2,1,0]", 0)])
@pytest.mark.parametrize("fi", [0, 1])
def test_fetching_inactive_lanes(target, control, missing, fi):
    fetched = [100 + (lane ^ 7) if fi or SOME >> (lane ^ 7) & 1 else missing for lane in range(32)]
    expected = [value if SOME >> lane & 1 else OLD for lane, value in enumerate(fetched)]
    assert outcome(f"v_mov_b32_dpp v40, v1 {control} fi:{fi}", target, SOME) == expected


@every_target
def test_modifiers_and_accumulation_in_place(target):
    x = np.arange(lanes_of(target)) - 9.0
    body = "v_mov_b32 v40, v1 / s_nop 1 / v_fmac_f32_dpp v40, -|v40|, v2 quad_perm:[1,0,3,2]"
    result = evaluate(body, (x, 3.0), target=target)[0].view(np.float32)
    assert (result == x - 3 * abs(x[np.arange(len(x)) ^ 1])).all()


@pytest.mark.parametrize("target", ["gfx1201", "gfx1250"])
def test_gfx12_has_dpp_on_three_sources_and_on_compares(target):
    assert outcome("v_add3_u32_e64_dpp v40, v1, 5, v2 row_share:2", target) == [1107] * 16 + [1123] * 16
    compare = "v_cmp_lt_u32_dpp vcc_lo, v1, v2 row_shr:1 bank_mask:7 / v_mov_b32 v40, vcc_lo"
    assert outcome(f"s_mov_b32 vcc_lo, -1 / {compare}", target) == [0x0FFE0FFE] * 32
    assert outcome("v_cmpx_lt_u32_dpp v1, v2 row_shr:15 / v_mov_b32 v40, 1", target) == ([OLD] * 15 + [1]) * 2


@every_target
def test_only_fetched_lanes_need_a_value_and_only_written_ones_get_one(target):
    fill = f"{only(0x0002000200020002 % 2 ** lanes_of(target), target)} / v_mov_b32 v5, 9"
    fill += f" / {only(2 ** lanes_of(target) - 1, target)} / v_mov_b32 v40, 0 / s_nop 1"
    result = evaluate(f"{fill} / v_mov_b32_dpp v40, v5 quad_perm:[1,1,1,1] bank_mask:1", target=target)
    assert result[0, :8].tolist() == [9] * 4 + [0] * 4
    with pytest.raises(EmulatorError, match="v5 is read but was never written in lane 5"):
        evaluate(f"{fill} / v_mov_b32_dpp v40, v5 quad_perm:[1,1,1,1]", target=target)
    with pytest.raises(EmulatorError, match="v40 is read but was never written in lane 15"):
        evaluate("v_mov_b32_dpp v40, v0 row_shl:1", target=target)


def test_a_selection_needs_only_the_chosen_source():
    assert outcome("s_mov_b64 vcc, 0 / v_cndmask_b32_dpp v40, v1, v9, vcc wave_rol:1", "gfx942")[:2] == [101, 102]
    assert outcome("s_mov_b64 vcc, -1 / v_cndmask_b32_dpp v40, v9, v1, vcc wave_rol:1", "gfx942")[:2] == [100, 101]


def test_a_carry_needs_every_active_lane_written():
    assert outcome("v_add_co_u32_dpp v40, vcc, v1, v2 row_shr:1 bound_ctrl:1", "gfx942")[:2] == [1000, 1100]
    with pytest.raises(EmulatorError, match="carry of a lane that DPP disables"):
        outcome("v_add_co_u32_dpp v40, vcc, v1, v2 row_shr:1", "gfx942")


@pytest.mark.parametrize("target", GFX9)
@pytest.mark.parametrize(
    ("first", "count"),
    [("v_mov_b32 v1, 0", 2), ("v_mov_b32 v2, 0", 2), ("v_mov_b32 v3, 0", 2), ("v_cmpx_eq_u32 vcc, v0, v0", 5)],
)
def test_wait_states(target, first, count):
    def attempt(states):
        setup = "v_mov_b32 v1, 0 / v_mov_b32 v2, 0 / s_nop 1"
        run(f"{setup} / {first} / s_nop {states - 1} / v_or_b32_dpp v3, v1, v2 row_mirror", target=target)

    attempt(count)
    with pytest.raises(EmulatorError, match=f"DPP .* needs {count}"):
        attempt(count - 1)


@every_target
def test_a_compiled_prefix_sum(target):
    steps = "".join(f"x += __builtin_amdgcn_update_dpp(0, x, {0x110 + n}, 15, 15, false);" for n in (1, 2, 4, 8))
    if target in GFX9:
        steps += "x += __builtin_amdgcn_update_dpp(0, x, 0x142, 0xa, 15, false);"
        steps += "x += __builtin_amdgcn_update_dpp(0, x, 0x143, 0xc, 15, false);"
    assembly = compile_opencl(f"KERNEL(64)(global int *p) {{ int x = p[THREAD]; {steps} p[THREAD] = x; }}", target)
    data = np.random.default_rng(0).integers(-99, 99, 64, np.int32)
    expected = data.reshape(-1, 64 if target in GFX9 else 16).cumsum(1).ravel()
    launch(assembly, data)
    assert (data == expected).all()
    if target in GFX9:
        for hasty in without_each("s_nop 1", assembly):
            with pytest.raises(EmulatorError, match="DPP on a VALU result"):
                launch(hasty, data)


@pytest.mark.parametrize(
    ("target", "line", "objection"),
    [
        ("gfx942", "v_mov_b32_dpp v1, v0 row_mask:1", "takes one modifier"),
        ("gfx942", "v_mov_b32_dpp v1, v0 row_shl:1 row_mirror", "takes one modifier"),
        ("gfx942", "v_mov_b32_dpp v1, v0 row_shl:0", "from 1 to 15"),
        ("gfx942", "v_mov_b32_dpp v1, v0 row_bcast:7", "one of 15, 31"),
        ("gfx942", "v_mov_b32_dpp v1, v0 quad_perm:[0,1,2,4]", "4 lanes below 4"),
        ("gfx942", "v_mov_b32_dpp v1, v0 row_mirror fi:1", "no modifier fi"),
        ("gfx942", "v_mov_b32_dpp v1, s0 row_mirror", "VGPR as first source"),
        ("gfx942", "v_mov_b32_e32 v1, v0 row_mirror", "takes no modifiers"),
        ("gfx942", "v_add_f32_dpp v1, v0, s0 row_mirror", "only VGPRs"),
        ("gfx942", "v_add_f32_dpp v1, v0, v0 clamp row_mirror", "no clamp"),
        ("gfx942", "v_fma_f32 v1, v0, v0, v0 row_mirror", "no modifier row_mirror"),
        ("gfx942", "v_subrev_u32_dpp v1, v0, v0 row_mirror", "reversed operation"),
        ("gfx1030", "v_lshlrev_b32_dpp v1, v0, v0 row_mirror", "reversed operation"),
        ("gfx1030", "v_cmp_eq_u32_dpp vcc_lo, v0, v0 row_mirror", "has no"),
        ("gfx1030", "v_add_f32_dpp v1, -v0, v0 dpp8:[0,1,2,3,4,5,6,7]", "no room for neg"),
        ("gfx1030", "v_mov_b32_dpp v1, v0 dpp8:[0,1,2,3,4,5,6,7] row_mask:1", "no modifier row_mask"),
        ("gfx1030", "v_mov_b32_dpp v1, v0 row_shl:1 fi:1", "beyond a row"),
        ("gfx1201", "v_add_f32_e64_dpp v1, v0, 1.5 row_mirror", "no room for the literal"),
        ("gfx1201", "v_dual_mov_b32 v1, v0 row_mirror :: v_dual_mov_b32 v2, v3", "cannot use DPP"),
    ],
)
def test_bad_lines(target, line, objection):
    with pytest.raises(EmulatorError, match=objection):
        Program(wrap(line, target))
