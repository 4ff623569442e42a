"""LDS: data movement, races, and bank conflicts."""

import numpy as np
import pytest
from emulator.support import evaluate, launch, run, wrap

from tileroller.errors import EmulatorError

LANE = np.arange(64)
ADDRESSES = "v_lshlrev_b32 v1, 2, v0 / v_xor_b32 v2, 256, v1"  # v1 is the thread's own dword, v2 the other wave's
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
FILLED = f"ds_write_b32 v1, v0 / {WAIT} / s_barrier"
DIRECT = "v_readfirstlane_b32 s8, v1 / s_mov_b32 m0, s8 / s_nop 0 / global_load_lds_dword v1, s[4:5]"


def two_waves(body, seed=0):
    return run(f"{ADDRESSES} / {body}", np.zeros(128, np.uint32), threads=128, lds=512, seed=seed)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("ds_write_b32 v1, v0", "ds_read_b32 v3, v2"),
        ("ds_read_b32 v3, v2", "ds_write_b32 v1, v0"),
        ("ds_write_b32 v1, v0", "ds_write_b8 v2, v0 offset:3"),
        (DIRECT, "ds_read_b32 v3, v2"),
        ("ds_read_b32 v3, v2", DIRECT),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_races_need_a_wait_and_then_a_barrier(first, second, seed):
    two_waves(f"{FILLED} / {first} / {WAIT} / s_barrier / {second}", seed)
    two_waves(f"{FILLED} / {first} / s_barrier / {WAIT} / s_barrier / {second}", seed)
    for between in (WAIT, "s_barrier", f"s_barrier / {WAIT}"):
        with pytest.raises(EmulatorError, match=r"LDS race on byte \d+: .* by wave \d on line \d+"):
            two_waves(f"{FILLED} / {first} / {between} / {second}", seed)


@pytest.mark.parametrize(
    "body",
    [
        "ds_write_b32 v1, v0 / ds_read_b32 v3, v1 / ds_write_b32 v1, v1",
        f"{FILLED} / ds_read_b32 v3, v1 / ds_read_b32 v4, v2",
        "ds_write_b16 v1, v0 / ds_write_b16 v2, v0 offset:2",
        "ds_write_b32 v1, v1 / ds_write_b32 v2, v2",
        f"{DIRECT} / {WAIT} / ds_read_b32 v3, v1",
    ],
)
def test_what_is_no_race(body):
    assert two_waves(body).workgroups_run == 1


@pytest.mark.parametrize(
    ("body", "objection"),
    [
        (f"{DIRECT} / ds_read_b32 v3, v1", "race.*without a wait between"),
        (f"ds_write_b32 v1, v0 / ds_read_b32 v3, v1 / {DIRECT}", "race.*without a wait between"),
        ("ds_write_b32 v1, v1 / ds_write_b32 v2, v2 / ds_write_b32 v1, v2", "race.*write follows a write"),
        (f"ds_write_b32 v1, v1 / {WAIT} / s_barrier / ds_read_b32 v3, v2 / ds_write_b32 v1, v1", "race.*read"),
        ("ds_write_b16 v1, v0 / ds_read_b32 v3, v1", "byte (2|258) is read but was never written"),
        ("ds_write_b32 v1, v0 offset:512", "out of range"),
        ("v_lshlrev_b32 v1, 24, v0 / ds_write_b32 v1, v0", "out of range"),
        ("v_mov_b32 v1, -4 / ds_write_b32 v1, v1", "out of range"),
        ("v_mov_b32 v1, 0 / ds_write_b32 v1, v1 offset:2", "misaligned"),
        ("v_mov_b32 v1, 8 / ds_read_b128 v[4:7], v1", "multiple of 16"),
        ("v_mov_b32 v1, 0 / ds_write_b32 v1, v0", "different values"),
        ("s_mov_b64 exec, 1 / ds_read_b64_tr_b16 v[4:5], v1", "every lane active"),
    ],
)
def test_objections(body, objection):
    with pytest.raises(EmulatorError, match=objection):
        two_waves(body)


@pytest.mark.parametrize(
    ("access", "expected"),
    [
        ("ds_read_u8 v40, v2 offset:3", 0x84),
        ("ds_read_i8 v40, v2 offset:3", 0xFFFFFF84),
        ("ds_read_i16 v40, v2 offset:2", 0xFFFF8483),
        ("v_mov_b32 v40, -1 / ds_read_u16_d16_hi v40, v2", 0x82810000),
        ("v_mov_b32 v40, -1 / ds_read_i8_d16 v40, v2", 0x0000FF81),
        ("ds_write_b16_d16_hi v2, v1 / ds_read_b32 v40, v2", 0x84838483),
        ("v_add_u32 v2, -8, v2 / ds_read_b32 v40, v2 offset:8", 0x84838281),
        ("v_mov_b32 v3, 9 / ds_write2st64_b32 v2, v1, v3 offset1:1 / ds_read2_b32 v[40:41], v2 offset0:64", 9),
    ],
)
def test_narrow_and_paired_accesses(access, expected):
    assert (
        evaluate(f"v_lshlrev_b32 v2, 2, v0 / ds_write_b32 v2, v1 / {access}", (0x84838281,), lds=512) == expected
    ).all()


@pytest.mark.parametrize(("bits", "width"), [(64, 16), (64, 8), (64, 4), (96, 6)])
def test_transposing_reads(bits, width):
    count, registers = bits // width, bits // 32

    def rows(elements):
        lanes = [sum(int(element) << n * width for n, element in enumerate(lane)) for lane in elements]
        return [[lane >> 32 * n & 0xFFFFFFFF for lane in lanes] for n in range(registers)]

    fetched = np.random.default_rng(0).integers(0, 1 << width, (64, count))
    expected = [
        [fetched[(lane & 48) + n * (16 // count) + lane % 16 // count, lane % count] for n in range(count)]
        for lane in range(64)
    ]
    body = f"ds_write_b{bits} v1, v[2:{1 + registers}] / ds_read_b{bits}_tr_b{width} v[40:{39 + registers}], v1"
    assert evaluate(body, [16 * LANE, *rows(fetched)], registers, lds=1024).tolist() == rows(expected)


@pytest.mark.parametrize(("name", "size", "pitch"), [("ushort", 2, 4), ("dword", 4, 4), ("dwordx3", 12, 16)])
def test_direct_loads_add_the_offset_on_both_sides_and_clip_to_zero(name, size, pitch):
    source, out = np.arange(1, 2049).astype(np.uint8), np.zeros((64, 4), np.uint8)
    body = f"""s_mov_b64 s[8:9], s[4:5] / s_mov_b32 s10, {16 * 60} / s_mov_b32 s11, 0x20000 / s_mov_b32 m0, 32
        v_lshlrev_b32 v1, 4, v0 / buffer_load_{name} v1, s[8:11], 0 offen offset:16 lds / {WAIT}
        v_mul_lo_u32 v1, v0, {pitch} / ds_read_b32 v2, v1 offset:48 / {WAIT}
        v_lshlrev_b32 v1, 2, v0 / global_store_dword v1, v2, s[6:7]"""
    run(body, source, out, lds=2048)
    expected = source[16 : 16 + 1024].reshape(64, 16)[:, :4] * (LANE < 59)[:, None] * (np.arange(4) < size)
    assert (out == expected).all()


@pytest.mark.parametrize(
    ("target", "read", "stride", "conflicts"),
    [
        ("gfx942", "b32 v4", 4, 0),
        ("gfx942", "b32 v4", 0, 0),
        ("gfx942", "b32 v4", 8, 2),
        ("gfx950", "b32 v4", 128, 62),
        ("gfx942", "b128 v[4:7]", 16, 0),
        ("gfx950", "b128 v[4:7]", 16, 0),
        ("gfx942", "b128 v[4:7]", 128, 8 * 7),
        ("gfx950", "b128 v[4:7]", 128, 4 * 7),
    ],
)
def test_bank_conflicts(target, read, stride, conflicts):
    fill = " / ".join(f"ds_write_b32 v1, v0 offset:{256 * n}" for n in range(32))
    body = f"v_lshlrev_b32 v1, 2, v0 / {fill} / v_mul_u32_u24 v1, {stride}, v0 / ds_read_{read}, v1"
    assert run(body, target=target, lds=8192).lds_bank_conflicts == conflicts


def test_dynamic_lds_follows_the_fixed():
    assembly = wrap("v_lshlrev_b32 v1, 2, v0 / ds_write_b32 v1, v0", "gfx942", lds=56)
    assert launch(assembly, dynamic_lds=200).workgroups_run == 1
    with pytest.raises(EmulatorError, match="the kernel has 255"):
        launch(assembly, dynamic_lds=199)
    for size in (-1, 65_481):
        with pytest.raises(EmulatorError, match="room for 0 to 65480 bytes"):
            launch(assembly, dynamic_lds=size)


def test_from_gfx11_the_halves_of_a_register_load_without_a_wait_between():
    body = """v_lshlrev_b32 v2, 2, v0 / ds_write_b32 v2, v1
        ds_read_u16_d16 v40, v2 offset:2 / ds_read_u16_d16_hi v40, v2"""
    assert (evaluate(body, [0x12345678], target="gfx1100", lds=128) == 0x56781234).all()
    with pytest.raises(EmulatorError, match="was waited for"):
        evaluate(body, [0x12345678], target="gfx1030", lds=128)
