"""The order of workgroups, and data handed between them."""

import numpy as np
import pytest
from emulator.support import run

from tileroller.errors import EmulatorError

# Workgroup 0 stores with two waves. The first wave of each workgroup handles the flag.
HAND_OVER = """
    v_lshlrev_b32 v1, 2, v0 / v_mov_b32 v2, 0 / v_mov_b32 v3, 1 / v_cmp_eq_u32 vcc, 0, v0
    s_cmp_eq_u32 s2, 0 / s_cbranch_scc0 consume
    global_store_dword v1, v0, s[4:5]
    s_waitcnt vmcnt(0) ; stored
    s_barrier ; stored
    s_cbranch_vccz end
    buffer_wbl2 sc1
    s_waitcnt vmcnt(0) ; written back
    global_store_dword v2, v3, s[6:7] sc1
    s_endpgm
consume:
    s_cbranch_vccz acquired
poll:
    s_sleep 1
    global_load_dword v3, v2, s[6:7] sc1
    s_waitcnt vmcnt(0) / v_cmp_eq_u32 vcc, 0, v3 / s_cbranch_vccnz poll
    buffer_inv sc1
acquired:
    s_barrier ; acquired
    global_load_dword v4, v1, s[4:5]
    s_waitcnt vmcnt(0) / global_store_dword v1, v4, s[8:9]
end:"""

# Each workgroup stores its number and takes a ticket; the one with the last ticket reads all the numbers.
LAST_ONE_READS = """
    s_mov_b64 exec, 1 / v_mov_b32 v1, s2 / v_lshlrev_b32 v2, 2, v1 / v_mov_b32 v3, 1
    global_store_dword v2, v1, s[4:5] / buffer_wbl2 sc1 / s_waitcnt vmcnt(0)
    global_atomic_add v4, v0, v3, s[6:7] sc0 / s_waitcnt vmcnt(0) / buffer_inv sc1
    v_cmp_eq_u32 vcc, 7, v4 / s_cbranch_vccz end
    s_mov_b64 exec, 0xff / v_lshlrev_b32 v2, 2, v0 / global_load_dword v5, v2, s[4:5] / s_waitcnt vmcnt(0)
    global_store_dword v2, v5, s[8:9]
end:"""


def exchange(body, **options):
    out = np.zeros(128, np.uint32)
    run(body, np.zeros(128, np.uint32), np.zeros(1, np.uint32), out, **options)
    return out


@pytest.mark.parametrize("seed", range(6))
def test_release_and_acquire(seed):
    assert (exchange(HAND_OVER, grid=4, threads=128, seed=seed) == np.arange(128)).all()


@pytest.mark.parametrize(
    ("old", "new", "objection"),
    [
        ("s_waitcnt vmcnt(0) ; stored", "", "missing release.*wave 1"),
        ("s_barrier ; stored", "", "missing release.*wave 1"),
        ("buffer_wbl2 sc1", "", "missing release"),
        ("buffer_wbl2 sc1", "buffer_wbl2 sc0", "missing release"),
        ("s_waitcnt vmcnt(0) ; written back", "", "missing release"),
        ("v2, v3, s[6:7] sc1", "v2, v3, s[6:7]", "missing release"),
        ("v3, v2, s[6:7] sc1", "v3, v2, s[6:7]", "missing acquire.*must be loaded with sc1"),
        ("buffer_inv sc1", "", "missing acquire.*no buffer_inv"),
        ("buffer_inv sc1", "buffer_inv sc0", "missing acquire"),
        ("s_barrier ; acquired", "", "wave 1: missing (acquire|release)"),
        ("global_load_dword v4, v1, s[4:5]", "s_load_dword s12, s[4:5], 0", "missing acquire.*scalar cache"),
    ],
)
def test_each_step_of_the_hand_over_is_needed(old, new, objection):
    assert old in HAND_OVER
    with pytest.raises(EmulatorError, match=objection):
        exchange(HAND_OVER.replace(old, new), grid=8, threads=128)


@pytest.mark.parametrize("resident", [1, 3, None])
def test_an_atomic_counter_passes_on_every_release(resident):
    assert exchange(LAST_ONE_READS, grid=8, resident=resident)[:8].tolist() == list(range(8))
    with pytest.raises(EmulatorError, match="missing release"):
        exchange(LAST_ONE_READS.replace("buffer_wbl2 sc1", "s_nop 0"), grid=8, resident=resident)


def test_spinning_on_a_workgroup_that_is_not_resident():
    outcomes = set()
    for seed in range(8):
        try:
            outcomes.add(int(exchange(HAND_OVER, grid=2, threads=128, seed=seed, resident=1)[127]))
        except EmulatorError as error:
            assert "workgroup 1, wave 0: deadlock" in str(error)
            outcomes.add("deadlock")
    assert outcomes == {127, "deadlock"}
    with pytest.raises(EmulatorError, match=r"deadlock.*not resident"):
        exchange(HAND_OVER, grid=3, threads=128, workgroups=[1, 2])


def tickets(**options):
    """The workgroup that took each ticket, when each of six takes forty."""
    body = """s_mov_b64 exec, 1 / v_mov_b32 v1, s2 / v_mov_b32 v3, 4 / s_mov_b32 s10, 39
        again: / global_atomic_add v4, v0, v3, s[4:5] sc0 / s_waitcnt vmcnt(0) / global_store_dword v4, v1, s[6:7]
        s_sub_u32 s10, s10, 1 / s_cbranch_scc0 again"""
    order = np.zeros(240, np.int32)
    run(body, np.zeros(1, np.uint32), order, grid=6, **options)
    return order.tolist()


def test_the_seed_decides_the_order():
    assert tickets(seed=1) == tickets(seed=1) != tickets(seed=2)


@pytest.mark.parametrize("resident", [1, 2, 3])
def test_resident_limits_the_interleaving(resident):
    order = tickets(resident=resident)
    assert max(len(set(order[:n]) & set(order[n:])) for n in range(240)) == resident


def test_workgroups_may_update_neighbouring_bytes_in_place():
    data = np.arange(8, dtype=np.uint8)
    body = """s_mov_b64 exec, 1 / v_mov_b32 v1, s2 / global_load_ubyte v2, v1, s[4:5] / s_waitcnt vmcnt(0)
        v_add_u32 v2, 10, v2 / global_store_byte v1, v2, s[4:5]"""
    run(body, data, grid=8)
    assert data.tolist() == list(range(10, 18))
