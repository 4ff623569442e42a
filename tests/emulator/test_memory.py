"""Global memory within one workgroup."""

import mmap

import numpy as np
import pytest
from emulator.support import run, wrap

from tileroller.emulator import Memory, Program
from tileroller.errors import EmulatorError

LANE = np.arange(64)
COPY = """v_lshlrev_b32 v1, 2, v0 / global_load_dword v2, v1, s[4:5] / s_waitcnt vmcnt(0)
    global_store_dword v1, v2, s[6:7]"""


def descriptor(records, flags=0x20000):
    return f"s_mov_b64 s[8:9], s[4:5] / s_mov_b32 s10, {records} / s_mov_b32 s11, {flags} / v_lshlrev_b32 v1, 2, v0"


def copy(memory, source, destination):
    Program(wrap(COPY, pointers=2)).run((1, 1, 1), np.array([source, destination]).tobytes(), memory)


@pytest.mark.parametrize(
    ("body", "objection"),
    [
        ("global_load_dword v2, v1, s[4:5] offset:4", "byte 256 of array 0, which has 256. is outside every buffer"),
        ("global_load_dword v2, v1, s[4:5] offset:-4", "outside every buffer"),
        ("global_load_ushort v2, v1, s[4:5] offset:1", "misaligned"),
        ("global_store_dwordx2 v1, v[0:1], s[4:5] offset:2", "multiple of 4"),
        ("s_load_dword s12, s[0:1], 16", "outside every buffer"),
        ("v_mov_b32 v1, 0 / global_store_dword v1, v1, s[0:1]", "read-only"),
        ("s_mov_b32 s10, 260 / buffer_load_dword v2, v1, s[8:11], 4 offen", "outside every buffer"),
        ("buffer_load_dword v2, v1, s[8:11], 4 offen", "sources disagree"),
        ("s_mov_b32 s11, 0 / buffer_load_dword v2, v1, s[8:11], 0 offen", "data format of zero"),
        ("s_or_b32 s9, s9, 0x40000 / buffer_load_dword v2, v1, s[8:11], 0 offen", "stride"),
    ],
)
def test_objections(body, objection):
    with pytest.raises(EmulatorError, match=objection):
        run(f"{descriptor(256)} / {body}", np.zeros(64, np.uint32))


def test_buffer_ranges_are_checked_dword_by_dword():
    data, out = np.arange(1, 257, dtype=np.uint32), np.full((64, 4), 9, np.uint32)
    body = f"""{descriptor(26)} / v_lshlrev_b32 v1, 4, v0 / buffer_load_dwordx4 a[0:3], v1, s[8:11], 0 offen nt
        s_waitcnt vmcnt(0) / s_mov_b64 s[8:9], s[6:7] / s_mov_b32 s10, 36
        buffer_store_dwordx4 a[0:3], v1, s[8:11], 0 offen"""
    run(body, data, out)
    assert out.ravel().tolist() == [1, 2, 3, 4, 5, 6, 0, 0, 0] + [9] * 247


def test_buffer_offsets_add_up_and_wrap():
    data = np.arange(128, dtype=np.uint32)
    body = f"""{descriptor(512)} / v_add_u32 v3, -8, v1 / buffer_load_dword v2, v3, s[8:11], 64 offen offset:12
        s_waitcnt vmcnt(0) / buffer_store_dword v2, v1, s[8:11], 0 offen"""
    run(body, data)
    assert (data[:64] == LANE + 17).all()


@pytest.mark.parametrize(
    ("load", "store", "expected"),
    [
        ("ubyte", "dword", 0x81),
        ("sbyte", "dword", 0xFFFFFF81),
        ("sshort", "dword", 0xFFFF8281),
        ("short_d16_hi", "dword", 0x82810000),
        ("dword", "byte", 0x81),
        ("dword", "short_d16_hi", 0x8483),
    ],
)
def test_narrow_accesses(load, store, expected):
    out = np.zeros(64, np.uint32)
    body = COPY.replace("load_dword", f"load_{load}").replace("store_dword", f"store_{store}")
    run(body, np.full(64, 0x84838281, np.uint32), out)
    assert (out == expected).all()


@pytest.mark.parametrize(
    ("atomic", "returned", "final"),
    [
        ("global_atomic_add v4, v3, v2, s[4:5] sc0", 2 * LANE, 128),
        ("global_atomic_inc v4, v3, v2, s[4:5] sc0", LANE % 3, 1),
        ("global_atomic_cmpswap v4, v3, v[2:3], s[4:5] sc0", 2 * (LANE > 0), 2),
        ("v_mov_b32 v4, v0 / buffer_atomic_swap v4, off, s[8:11], 0 sc0", np.maximum(LANE - 1, 0), 63),
        ("v_mov_b32 v4, v0 / buffer_atomic_add v4, v1, s[8:11], 0 offen", LANE, 0),
    ],
)
def test_atomics(atomic, returned, final):
    counter, out = np.zeros(1, np.uint32), np.zeros(64, np.uint32)
    body = f"{descriptor(4)} / v_mov_b32 v2, 2 / v_mov_b32 v3, 0 / {atomic} / s_waitcnt vmcnt(0)"
    run(f"{body} / global_store_dword v1, v4, s[6:7]", counter, out)
    assert (out == returned).all()
    assert counter[0] == final


def test_overlapping_and_empty_ranges():
    data, memory = np.arange(128, dtype=np.uint32), Memory()
    raw = data.view(np.uint8)
    memory.map(raw[:0], writable=True, name="empty")
    start = memory.map(raw, writable=False, name="all")
    assert start == data.ctypes.data
    memory.map(raw[256:384], writable=True, name="third quarter")
    with pytest.raises(EmulatorError, match=r"byte 384 of all.*read-only"):
        copy(memory, start, start + 256)
    memory.map(raw[384:], writable=True, name="last quarter")
    copy(memory, start, start + 256)
    assert (data[64:] == LANE).all()


def test_a_sparse_buffer_beyond_4_gib():
    data, memory = np.frombuffer(mmap.mmap(-1, 2**32 + 4096), np.uint8), Memory()
    data[:256] = 7
    start = memory.map(data, writable=True, name="huge")
    copy(memory, start, start + 2**32)
    assert data[2**32 - 1 : 2**32 + 257].tolist() == [0, *[7] * 256, 0]


def test_only_plain_bytes_can_be_mapped():
    with pytest.raises(EmulatorError, match="uint8"):
        Memory().map(np.zeros(8, np.uint8)[::2], writable=False, name="x")
    with pytest.raises(EmulatorError, match="read-only"):
        Memory().map(np.frombuffer(bytes(8), np.uint8), writable=True, name="x")
