"""From flags to a schedule."""

import re
import shlex
from pathlib import Path

import pytest
from client import SMALL, gemm

from tileroller import Schedule
from tileroller.cli.gemm import flags
from tileroller.cli.gemm.gathering import gather
from tileroller.cli.gemm.settings import BY_KEY
from tileroller.cli.gemm.translation import to_schedule
from tileroller.targets import find_target

DIRECT = Schedule(load_a="direct", load_b="registers", store="registers")
SCALED = "--scale_A Separate --scale_B Separate"


def translated(line, target="gfx950"):
    notes = []
    settings = gather(flags.parse(shlex.split(line)), None, notes.append)
    return to_schedule(settings, find_target(target), notes.append), notes


@pytest.mark.parametrize(
    ("lines", "schedule"),
    [
        (["", "--mac_m -1 --workgroupMappingDim=-1 --streamKTwoTile=False --numWGs 0"], Schedule()),
        (["--streamK=False", "--streamK None"], Schedule(stream_k="none")),
        (["--mac_m 128", "--WGTS=128x64x64", "generate --mac-M=128 validate"], Schedule(tile=(128, 64, 64))),
        (["--workgroup_size_x 256 --workgroup_size_y 1", "--wgs 256x1"], Schedule(waves=(4, 1))),
        (["--wave_m 32 --wave_n 32 --wave_k 2", "--mi 32X32X2X1"], Schedule(instruction=(32, 32, 2))),
        (["--prefetch", "--prefetch=TRUE --prefetchInFlight=2", "--prefetch on generate"], Schedule(stages=2)),
        (["--prefetch --prefetchInFlight 4"], Schedule(stages=4)),
        (["--prefetch=False"], Schedule(stages=1)),
        (
            [
                "--direct2LDS_A --loadLDS_A --loadLDS_B=True --storeLDS_D=False",
                "--lds AB --d2lds a",
                "--load_A BufferToLDS --load_B buffertoldsviavgpr --store VGPRToGlobalMemoryWithBuffer",
            ],
            DIRECT,
        ),
        ([f"{SCALED} {x}" for x in ("--mxlds AB", "--loadLDSScale_A --loadLDSScale_B")], Schedule(scales="lds")),
        (["--streamk", "--streamK Standard", "--streamK=True --streamKTwoTile=False"], Schedule(stream_k="standard")),
        (
            ["--streamKTwoTile --streamK --numWGs=4", "--streamK twotile --numwgs 4"],
            Schedule(stream_k="two_tile", workgroups=4),
        ),
        (
            [f"--streamK --streamKTwoTile={x} --streamKTwoTileDPFirst" for x in (True, False)],
            Schedule(stream_k="two_tile_dp_first"),
        ),
        (["--streamK --streamKTwoTile --streamKTwoTileDPFirst=False"], Schedule(stream_k="two_tile")),
        (["--workgroupMapping=-1,-1", "--workgroupMapping -1,-1 --streamKTwoTileDPFirst=False"], Schedule()),
        (
            ["--workgroupMappingDim 1 --workgroupMappingValue 3", "--workgroupMapping=1,3"],
            Schedule(tile_order=("n", 3)),
        ),
        (["--workgroupRemapXCC", "--workgroupRemapXCC --workgroupRemapXCCValue 8"], Schedule(xcc=8)),
        (["--workgroupRemapXCC=False"], Schedule(xcc=1)),
        (["--scheduler RoundRobin"], Schedule(scheduler="round_robin")),
    ],
)
def test_spellings(lines, schedule):
    for line in lines:
        assert translated(line) == (schedule, [])


def test_on_hopper_a_wave_is_a_warpgroup():
    line = "--hgemm --wgs 256x1 --load_A TDMToLDS --storeLDS_D --workgroup_cluster_size_x 2"
    assert translated(line, "sm_90a") == (Schedule(waves=(2, 1), load_a="tma", store="tma", cluster=2), [])


def test_sizes_in_every_form():
    for line in ("-M 5 -N 6 -K 7", "--M=5 --n 6 --k=7", "-m5 -N=6 -K7", "-M 1 -M 5 -N 6 -K 7"):
        assert flags.parse(line.split()).settings == {"M": 5, "N": 6, "K": 7}


@pytest.mark.parametrize(
    "flag",
    [
        "--prefetchLDSFactor=0",
        "--betaInFma",
        "--unroll_x 2",
        "--padLDS_A -1,-1",
        "--sts 64x4/32x8",
        "--pretileB 16x16",
        "--schedulerCost LinearWeightedSimple",
        "--visualize",
        "--loadLDS_A=False",
        "--storeLDS_D",
        "--numWGs 4",
        "--prefetchInFlight 2",
        "--workgroupMappingValue 2",
        "--workgroupRemapXCCValue 2",
        "--loadLDSScale_B",
        "--scaleValue_A 2",
        "--scaleSkipPermlane",
    ],
)
def test_a_hint_with_no_meaning_says_so_in_one_line(flag, folder):
    (line,) = gemm(f"{SMALL} {flag} exampleProblem p.yaml").stderr.splitlines()
    assert line.startswith("note: ")
    assert "no meaning" in line


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("--prefech generate", 1, "did you mean --prefetch?"),
        ("--num_warmups 1", 1, "did you mean --num_warmup?"),
        ("genrate", 1, "did you mean generate?"),
        ("--arch gfx1 generate", 1, "unknown target"),
        ("--mac_m 3 generate", 1, "must be a multiple of"),
        ("--mac_m 0 generate", 1, "--mac_m is '0'"),
        ("--mac_m generate", 1, "--mac_m needs a value"),
        ("-M -4", 1, "-M is '-4'"),
        ("--alpha nan", 1, "--alpha is 'nan'"),
        ("--type_A int", 1, "use one of float"),
        ("--prefetch=maybe", 1, "true or false"),
        ("--mi 32x32", 1, "MxNxKxB"),
        ("--wave_m 32", 1, "give all of"),
        ("--workgroup_size_x 100", 1, "multiple of 64"),
        ("--hgemm --type_D float", 1, "hgemm and type_D disagree"),
        ("--direct2LDS_A --load_A BufferToVGPR", 1, "disagree"),
        ("--streamKTwoTile", 1, "needs streamK"),
        ("--streamKTwoTileDPFirst", 1, "streamKTwoTileDPFirst needs streamK"),
        ("--workgroupMapping 2,6", 1, "as in 0,6"),
        ("--workgroupMapping 0", 1, "as in 0,6"),
        ("--workgroupMapping 0,6 --workgroupMappingValue 4", 1, "disagree"),
        ("--scale_A Separate", 1, "8 bits or fewer"),
        ("--type_A fp4 -M 70", 1, "M is 70"),
        ("validate --asm k.s", 1, "--asm belongs to generate"),
        ("generate --yaml r.yaml", 1, "--yaml belongs to validate or benchmark"),
        ("example", 1, "example needs a file"),
        ("-M 100000 -K 100000 --streamK None validate", 1, "37.3 GiB, and a run is limited to 8"),
        ("--arch gfx942 --hgemm --mi 16x16x128 generate", 3, "no matrix instruction"),
        ("--arch gfx942 --hgemm --mi 16x16x32 generate", 3, "16x16x32 for these types"),
        ("--arch gfx942 --mi 16x16x8 generate", 3, "16x16x8 for these types"),
        ("--arch gfx90a --workgroupRemapXCC generate", 3, "chiplets"),
        ("--arch gfx1201 --d2lds AB generate", 3, "straight into LDS"),
        ("--load_A TDMToLDS generate", 3, "no engine"),
        ("--type_A fp4 --scale_A Separate --scaleBlockSize 64 generate", 3, "blocks of 16 and 32"),
    ],
)
def test_errors_go_to_standard_error(line, code, message):
    result = gemm(f"{SMALL} {line}", code)
    assert (result.stdout, result.stderr[:7]) == ("", "Error: ")
    assert message in result.stderr


def test_the_help_has_every_flag():
    text = gemm("generate --help").output
    assert all(f"--{flags._SPELLED.get(key, key)}" in text for key in BY_KEY)


def test_a_command_as_rrperf_gave_it_in_2025():
    line = """--mac_m=64 --mac_n=32 --mac_k=16 --wave_m=-1 --wave_n=-1 --wave_k=-1 --wave_b=-1 --workgroup_size_x=128
    --workgroup_size_y=2 --workgroupMapping=-1,-1 --workgroupRemapXCC=False --workgroupRemapXCCValue=-1 --unroll_x=0
    --loadLDS_A=True --loadLDS_B=True --storeLDS_D=True --betaInFma=True --direct2LDS_A=False --scheduler=Priority
    --prefetch=True --prefetchInFlight=2 --scale_A=None --scaleType_A=None --scaleBlockSize=-1 --loadLDSScale_A=False
    --streamK=False --numWGs=0 --streamKTwoTile=False --streamKTwoTileDPFirst=False --match_memory_access=True"""
    assert "correct in all 2048 elements" in gemm(f"{SMALL} {line} validate").output


def test_the_manuals_recipe_gives_rocrollers_defaults():
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")
    output = gemm(f"--arch gfx942 {re.search('^--wgts .*', manual, re.MULTILINE)[0]} generate").output
    assert "tile=(64, 64, 64), waves=(2, 2), instruction=(32, 32, 2), stages=1" in output
