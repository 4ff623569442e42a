"""What the page says, against the vendors' layouts, the emulator and counts made by hand."""

import re
from collections import Counter

import numpy as np
import pytest
from explorer import subjects
from formulas import FORMULAS

import tileroller as tr
from tileroller.emulator import Program
from tileroller.explorer import banks, drawing, examine, history, listing
from tileroller.explorer.lanes import holdings
from tileroller.explorer.layout import layered
from tileroller.explorer.order import tile_order
from tileroller.explorer.page import launch_data, launch_values
from tileroller.explorer.pressure import pressure
from tileroller.graph.coordinates import Buffer
from tileroller.graph.text import show
from tileroller.passes.pipeline import PASSES
from tileroller.targets import find_target

every_kernel = pytest.mark.parametrize("make", [*subjects.ALL, subjects.waves_along_k])


def holding(subject, name):
    return next(x for x in holdings(subject.graph) if name in x.tiles)


def visits(subject):
    return tile_order(subject.graph, launch_values(subject, occupancy=1)).visits


def test_every_pass_is_there_and_the_last_graph_is_the_kernels():
    subject = subjects.f16().main
    a, b = tr.Tensor((256, 256), tr.f16), tr.Tensor((256, 384), tr.f16)
    compiled = subjects.product.compile(a, b, target="gfx950", schedule=subject.schedule)
    assert [stage.name for stage in subject.stages] == ["traced", *(step.__name__ for step in PASSES)]
    assert all(stage.purpose for stage in subject.stages[1:])
    assert show(subject.graph) == show(compiled.graph)
    assert subject.code.assembly == compiled.assembly


def test_changes_are_told_apart():
    Row = history.Row
    old = [Row(1, "kept"), Row(2, "gone"), Row(3, "before"), Row(4, "here", place="in #0")]
    new = [Row(1, "kept"), Row(5, "new"), Row(3, "after"), Row(4, "here", place="in #5")]
    assert [(x.status, x.row.text, x.before) for x in history.compare(old, new)] == [
        ("same", "kept", ""),
        ("removed", "gone", ""),
        ("added", "new", ""),
        ("changed", "after", "before"),
        ("moved", "here", ""),
    ]


def test_renumbering_is_not_a_change():
    *_, before, after = (stage.graph for stage in subjects.f16().main.stages)
    assert history.is_renumbered(before, after)
    changes = history.compare(*(history.sections(graph)["Operations"] for graph in (before, after)), renumbered=True)
    assert {change.status for change in changes} == {"same"}


@pytest.mark.parametrize(
    ("make", "target"), [(subjects.attention, "sm_90a"), (subjects.grouped, "gfx950"), (subjects.gradient, "sm_90a")]
)
def test_every_coordinate_is_drawn_after_every_pass(make, target):
    for launch in make(target).launches:
        for name, _, graph in launch.stages:
            drawn = {tag for part in drawing.parts(graph) for tag in part.tags if tag not in part.cut}
            assert drawn == set(graph.coordinates.nodes), name


def test_a_layout_runs_downward_and_keeps_the_order_of_links():
    (width, height), centres, curves = layered(((40, 20),) * 4, ((0, 3), (0, 1), (0, 2)))
    x, y = centres[::2], centres[1::2]
    assert 0 < x[3] < x[1] < x[2] < width and 0 < y[0] < y[1] == y[2] == y[3] < height
    for curve, dest in zip(curves, (3, 1, 2), strict=True):
        assert len(curve) % 6 == 2 and abs(curve[-2] - x[dest]) <= 21 and abs(curve[-1] - y[dest]) <= 11


def test_an_mfma_operand_has_runs_of_eight_along_k():
    operand = holding(subjects.f16().main, "$a operand (f16)")
    lane, place = np.indices((64, 8))
    assert (operand.axes, operand.bits) == ((("m", 64), ("k0", 64)), 16)
    np.testing.assert_array_equal(operand.elements[0, :, :8], lane % 16 * 64 + lane // 16 * 8 + place)


def test_a_wgmma_accumulator_is_as_the_ptx_manual_draws_it():
    wave, lane, register = np.indices((2, 128, 32))
    row = 64 * wave + lane // 32 * 16 + register // 2 % 2 * 8 + lane % 32 // 4
    column = register // 4 * 8 + lane % 4 * 2 + register % 2
    np.testing.assert_array_equal(holding(subjects.hopper().main, "product (f32)").elements, 64 * row + column)


def test_a_scale_is_shown_once_for_its_block():
    scales = holding(subjects.mx().main, "$a.scales operand (e8m0)")
    assert scales.axes == (("m", 64), ("k0 / 32", 8))
    assert scales.elements.shape == (4, 64, 4)
    np.testing.assert_array_equal(
        scales.elements, holding(subjects.mx().main, "$a operand (e2m1)").elements[..., ::32] // 32
    )


def test_a_sum_is_shown_once_for_its_block():
    formula = FORMULAS["group norm"]
    sums = holding(examine(formula.kernel(), *formula.arrays()).main, "sum (f32)")
    assert sums.axes[1][0] == "n / 16" and len(np.unique(sums.elements)) == sums.axes[0][1] * sums.axes[1][1]


@every_kernel
def test_every_element_is_held_and_stored_once(make):
    for x in holdings(make().main.graph):
        counts = np.bincount(x.elements.ravel())
        assert len(counts) == x.axes[0][1] * x.axes[1][1] and counts.min() == counts.max(), x.tiles
    for x in banks.placements(make().main.graph):
        assert len(np.unique(x.offsets)) == x.offsets.size, x.name
        assert 0 <= x.offsets.min() <= x.offsets.max() < 8 * make().main.code.launch.lds_bytes


def test_tiles_are_visited_in_groups_of_rows():
    rows_and_columns = [[2 * group + row, column] for group in range(2) for column in range(6) for row in range(2)]
    assert visits(subjects.f16().main)[:, 3:5].tolist() == rows_and_columns


def test_persistent_workgroups_take_turns():
    order = visits(subjects.hopper().main)
    assert len({(row, column) for row, column in order[:, 3:5].tolist()}) == len(order) == 12
    assert order[:, :2].tolist() == [[turn, workgroup] for turn in range(3) for workgroup in range(4)]


@pytest.mark.parametrize("ping_pong", [False, True])
def test_a_cluster_takes_neighbouring_tiles_and_none_outside(ping_pong):
    fields = {"tile": (64, 64, 64), "cluster": 2, "workgroups": 4, "ping_pong": ping_pong}
    subject = subjects.multiplied("sm_90a", 192, 192, **fields).main
    places = {(turn, workgroup): (row, column) for turn, workgroup, _, row, column, *_ in visits(subject).tolist()}
    assert sorted(places.values()) == list(np.ndindex(3, 3))
    pairs = [(places[turn, number - 1], place) for (turn, number), place in places.items() if number % 2]
    assert [np.abs(np.subtract(*pair)).sum() for pair in pairs] == [1, 1, 1]
    assert launch_data(subject)["order"]["workgroups"] == 4
    assert all((x.offsets >= 0).all() for x in banks.placements(subject.graph))  # also what the other one copies


def test_stream_k_covers_each_step_along_k_once():
    order = visits(subjects.stream_k().main).tolist()
    steps = Counter((row, column, k) for *_, row, column, first, stop in order for k in range(first, stop))
    assert steps == Counter(np.ndindex(4, 6, 4))
    assert len(order) > 24


def test_split_cuts_the_tiles_that_are_left_over_alike():
    """Four clusters for six pairs of tiles: one round of whole pairs, and then half of a pair for each."""
    fields = {"tile": (64, 64, 64), "cluster": 2, "stream_k": "split", "workgroups": 8, "tile_order": ("m", 2)}
    order = visits(subjects.multiplied("sm_90a", 256, 192, 320, **fields).main)
    whole = [[0, number, 0, number % 4, 1 + number // 4, 0, 5] for number in range(8)]
    pieces = [[1, number, 0, number % 4, 0, *((0, 3), (3, 5))[number // 4]] for number in range(8)]
    assert order.tolist() == whole + pieces


def test_too_many_tiles_leave_the_other_views():
    data = launch_data(subjects.multiplied(m=2**15, n=2**15, tile=(32, 32, 32)).main)
    assert "1048576 tiles" in data["order"]["refusal"]
    assert data["holdings"]


@pytest.mark.parametrize(
    ("target", "size", "pitch", "extra"),
    [("gfx942", 4, 4, 0), ("gfx942", 4, 0, 0), ("gfx942", 4, 128, 62), ("gfx950", 16, 16, 0), ("gfx950", 16, 256, 60)],
)
def test_conflicts_of_a_strided_read(target, size, pitch, extra):
    groups, count = banks.service(find_target(target), size, is_store=False)
    assert banks.extra_cycles([pitch * lane for lane in range(64)], size, groups, count) == extra


def test_a_targets_settings_do_not_change_its_banks():
    plain, with_settings = (banks.service(find_target(x), 16, is_store=False) for x in ("gfx950", "gfx950:xnack-"))
    assert plain == with_settings
    assert plain[0][0] == [0, 1, 2, 3, 12, 13, 14, 15, *range(20, 28)]


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_conflicts_agree_with_the_emulators_count(target, monkeypatch):
    """One wave, one turn of the loop and one stage, so that each instruction runs once."""
    runs, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *args, **options: runs.append(run(*args, **options)) or runs[-1])
    fields = {"tile": (32, 32, 8), "waves": (1, 1), "stages": 1}
    a, b = np.ones((32, 8), np.float32), np.ones((8, 32), np.float32)  # read half a chunk at a time
    subjects.product(a, b, target=target, schedule=tr.Schedule(**fields))
    subject = subjects.examine(subjects.product, a, b, target=target, schedule=tr.Schedule(**fields)).main
    accesses = banks.accesses(subject.graph, subject.code.target)
    mapper = subject.graph.mapper
    copies = [len(mapper.operations(mapper.one(x.operation, "dest" if x.is_store else "source"))) for x in accesses]
    assert np.dot(copies, [x.instructions * x.extra_cycles for x in accesses]) == runs[0].lds_bank_conflicts > 0


@pytest.mark.parametrize(
    ("target", "way", "reaching_a"),
    [
        ("gfx950", "registers", set()),
        ("gfx950", "direct", {("direct load", True)}),
        ("gfx1250", "tdm", {("TDM", True)}),
        ("sm_90a", "tma", {("TMA", True), ("wgmma", False)}),
        ("sm_90a", "direct", {("direct load", True), ("wgmma", False)}),
    ],
)
def test_each_access_to_lds_is_modelled_or_says_why_not(target, way, reaching_a):
    a, schedule = tr.Tensor((64, 128), tr.f16), tr.Schedule(tile=(64, 64, 64), load_a=way, load_b=way)
    launch = examine(subjects.product, a, a.T, target=target, schedule=schedule).main
    graph, c = launch.graph, launch.graph.coordinates
    unmodelled = banks.unmodelled_accesses(graph, launch.code.target)
    assert {(x.means, x.is_store) for x in unmodelled if x.memory.startswith("$a")} == reaching_a
    shown = {(x.buffer, x.is_store) for x in banks.accesses(graph, launch.code.target)}
    shown |= {(x.memory, x.is_store) for x in unmodelled}
    used = [tag for tag in c.find(Buffer) if graph.writers(tag)]
    assert shown == {(c[tag].name, is_store) for tag in used for is_store in (False, True)}


def test_a_load_that_passes_lds_by_says_so():
    launch = subjects.hopper().main
    [bias] = [x for x in banks.unmodelled_accesses(launch.graph, launch.code.target) if x.memory == "$bias"]
    assert "straight into registers" in bias.reason


def test_pressure_in_a_loop():
    text = """kernel:
      v_mov_b32 v1, 0
      v_mov_b32 v2, 1
    .Lagain:
      v_add_u32 v3, v2, v0
      v_add_u32 v1, v1, v3
      s_cbranch_scc1 .Lagain
      global_store_dword v0, v1, s[0:1]
      s_endpgm"""
    found = pressure(listing.read(text, "amdgpu"))
    assert found.live["vector"] == [1, 2, 3, 3, 4, 4, 3, 2, 0]
    assert found.loops == [(3, 6)]


@pytest.mark.parametrize(("make", "comment"), [(subjects.f16, ";"), (subjects.f16, "//"), (subjects.hopper, "//")])
def test_comments_directives_and_the_names_of_labels_change_nothing(make, comment):
    code = make().main.code
    plain, text = listing.read(code.assembly, code.target.language), code.assembly
    for number, label in enumerate([line.label for line in plain if line.label][1:]):
        text = re.sub(rf"{re.escape(label)}\b", f"v{number}" if number % 2 else f"$k_loop{number}.lds", text)
    remark = f'{comment} v9 = s[0:90] + %r1 lds\f; "exec, /* bra x:'
    around = [f'.file 1 "a//b;/*:" {remark}', f"  .loc 1 2 3 {remark}", "/* v_mov_b32 v200, v0", "ret; */"]
    lines = [x for line in listing.split(text) for x in (*around, f"{line}\t{remark}")]
    annotated = listing.read("\n".join(lines), code.target.language)
    assert [(x.opcode, x.reads, x.writes) for x in annotated[4::5]] == [(x.opcode, x.reads, x.writes) for x in plain]
    before, after = pressure(plain), pressure(annotated)
    assert {file: counts[4::5] for file, counts in after.live.items()} == before.live
    assert [(first // 5, last // 5) for first, last in after.loops] == before.loops != []


def test_code_may_follow_another_section():
    text = ".section .debug_str\nname:\n.text\nkernel:\nv_mov_b32 v1, v0\n.amdgpu_metadata\n- v2: 1"
    assert [x.label or x.opcode for x in listing.read(text, "amdgpu")] == ["", "", "", "kernel", "v_mov_b32", "", ""]


def test_a_wide_ptx_register_counts_twice():
    text = """.reg .b32 %r<2>;
    .reg .b64 %d<1>;
    ld.param.b64 %d0, [arguments];
    mov.b32 %r0, 1;
    st.global.b32 [%d0], %r0;
    ret;"""
    assert pressure(listing.read(text, "ptx")).live == {"vector": [0, 0, 2, 3, 3, 0]}


@pytest.mark.parametrize("make", [subjects.f16, subjects.mx, subjects.no_product, subjects.stream_k])
def test_pressure_stays_within_the_allocation(make):
    code = make().main.code
    peaks = {file: max(counts) for file, counts in pressure(listing.read(code.assembly, "amdgpu")).live.items()}
    assert code.registers().vector / 2 < peaks["vector"] <= code.registers().vector
    assert peaks["scalar"] <= code.registers().scalar
    assert peaks.get("accumulator", 0) == code.registers().accumulator


@every_kernel
def test_every_instruction_is_linked_to_an_operation(make):
    assembly = launch_data(make().main)["assembly"]
    operations = {tag: text for tag, text, *_ in assembly["operations"]}
    lines = listing.read(make().main.code.assembly, assembly["language"])
    linked = [(x.opcode, operations[tag]) for x, tag in zip(lines, assembly["origins"], strict=True) if x.opcode]
    products = {text.split()[1].partition("(")[0] for x, text in linked if re.match("v_mfma|wgmma.mma", x)}
    assert products == (set() if make is subjects.no_product else {"Multiply"})


def test_an_added_wait_belongs_to_the_instruction_that_needs_it():
    lines = listing.read("s_load_dword s3, s[0:1], 0\ns_waitcnt lgkmcnt(0)\n\nv_mov_b32 v1, s3", "amdgpu")
    assert listing.owners(lines, [None, None, None, 7], kernel=0) == [0, 7, None, 7]
