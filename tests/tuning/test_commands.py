"""`tileroller build` and `tileroller tune`, and the list that they read."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from tuning.support import EmulatedBench, InProcess, small_operands, stored

import tileroller as tr
from tileroller.api import building
from tileroller.cli import main
from tileroller.cli.kernel_list import read_list
from tileroller.codegen import assembler
from tileroller.library.matmul import gemm
from tileroller.targets import find_target

A, B = small_operands()
PRODUCT = "  - {name: product, arguments: {a: f16 24x32, b: f16 32x32 transposed}}\n"
LIST = """\
version: 1
kernels:
  - name: weights
    sizes: {M: [1, 16], K: 64}
    arguments:
      a: bf16 MxK
      b: mxfp4 32xK transposed
      out_dtype: f32
  - name: scaled
    kernel: layers.py:scaled
    arguments: {x: f32 8x64, factor: 0.5, negate: true}
    out: f16 8x64
    schedule: {tile: [8, 64]}
"""
needs_assembler = pytest.mark.skipif(not assembler(find_target("gfx950")), reason="needs LLVM")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, results_file):
    monkeypatch.chdir(tmp_path)
    Path("list.yaml").write_text(LIST)
    Path("layers.py").write_text(
        "import tileroller as tr\n"
        "scaled = tr.kernel(lambda x, factor, negate: (-x if negate else x) * factor)\n"
        "broken = tr.kernel(lambda x: 1 // 0)\n"
    )


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr("tileroller.api.workers.LocalPool", lambda workers: InProcess())


def tileroller(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@needs_assembler
def test_build_saves_kernels_that_run():
    assert "built 3 kernels into out/amd" in tileroller("build list.yaml --target gfx950 -o out/amd --workers 1")
    x, q = np.ones((16, 64), tr.bf16.numpy), tr.quantize(np.full((32, 64), 3, np.float32), "mxfp4")
    result = tr.load("out/amd/weights-M16.gfx950.tr")(x, q.T)
    assert result.dtype == np.float32 and (result == 192).all()
    result = tr.load("out/amd/scaled.gfx950.tr")(np.ones((8, 64), np.float32), 3.0)
    assert result.dtype == np.float16 and (result == -3).all()


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_build_fills_the_cache_for_later_calls(monkeypatch, in_process, target):
    if not assembler(find_target(target)):
        pytest.skip("needs the target's assembler")
    monkeypatch.setenv("TILEROLLER_CACHE", "cache")
    Path("list.yaml").write_text("kernels: [{name: ragged, arguments: {a: f16 24x35, b: f16 35x32}}]")
    tileroller(f"build list.yaml --target {target}")
    building._code.cache_clear()
    monkeypatch.setattr(building, "generate", None)
    assert target in gemm.compile(tr.Tensor((24, 35), tr.f16), tr.Tensor((35, 32), tr.f16), target=target).assembly
    monkeypatch.setattr(InProcess, "known", {})
    assert "built 1 kernel into cache" in tileroller(f"build list.yaml --target {target}")


@needs_assembler
def test_build_goes_on_past_failures_and_names_them(in_process):
    Path("list.yaml").write_text(
        "kernels:\n"
        "  - {name: shapes, arguments: {a: f16 8x8, b: f16 9x8}}\n"
        "  - {name: unfit, arguments: {a: f16 8x8, b: f16 8x8}, schedule: {cluster: 2}}\n"
        "  - {name: raises, kernel: 'layers.py:broken', arguments: {x: f16 8}}\n"
        "  - {name: absent, kernel: 'layers.py:nothing', arguments: {x: f16 8}}\n" + PRODUCT
    )
    output = tileroller("build list.yaml --target gfx950 -o out", 1)
    for part in ("shapes: cannot multiply", "has no clusters", "raises: ZeroDivisionError", "it has scaled, broken"):
        assert part in output
    assert output.endswith("4 failed: shapes, raises, absent, unfit.gfx950\n")
    assert os.listdir("out") == ["product.gfx950.tr"]


@needs_assembler
def test_build_says_when_it_can_keep_nothing(monkeypatch, in_process):
    Path("list.yaml").write_text("kernels:\n" + PRODUCT)
    assert "give --output" in tileroller("build list.yaml --target gfx950", 1)
    assert "cannot make the folder" in tileroller("build list.yaml --target gfx950 -o list.yaml/out", 1)
    monkeypatch.setenv("TILEROLLER_CACHE", "list.yaml/cache")
    assert "cannot write to the kernel cache" in tileroller("build list.yaml --target gfx950", 1)


@needs_assembler
def test_an_interrupted_build_leaves_only_whole_files():
    Path("list.yaml").write_text(
        f"kernels: [{{name: p, sizes: {{M: {list(range(1, 100))}}}, arguments: {{a: f16 Mx32, b: f16 32x32}}}}]"
    )
    command = [sys.executable, "-m", "tileroller", *shlex.split("build list.yaml --target gfx950 -o out --workers 1")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TILEROLLER_CACHE": "cache"}
    with subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as process:
        while process.poll() is None and not list(Path().glob("out/*.tr")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()  # ends only when the workers have ended too
    assert process.returncode == 1 and "Aborted" in errors and "Traceback" not in errors
    assert 0 < len([tr.load(path) for path in Path("out").iterdir()]) < 99
    assert {path.suffix for path in Path("cache/kernels").iterdir()} == {".kernel"}


@needs_assembler
def test_build_takes_the_schedules_that_tune_has_found(monkeypatch, in_process, results_file):
    monkeypatch.setattr("tileroller.cli.batch.bench_for", lambda device: EmulatedBench())
    Path("list.yaml").write_text("kernels:\n  - {name: shapes, arguments: {a: f16 8x8, b: f16 9x8}}\n" + PRODUCT)
    output = tileroller("tune list.yaml --candidates 2", 1)
    assert f") with {stored(results_file)[0]['best']}\n" in output and output.endswith("1 failed: shapes\n")
    assert gemm.compile(A, B).report.schedule.stages == 5
    tileroller("build list.yaml --target gfx950 -o out", 1)
    assert tr.load("out/product.gfx950.tr").assembly == gemm.compile(A, B).assembly

    monkeypatch.setenv("TILEROLLER_TUNED", "off")
    assert "nowhere to keep the results" in tileroller("tune list.yaml", 1)


def described(text, encoding="utf-8"):
    Path("list.yaml").write_text(text, encoding)
    return repr(read_list(Path("list.yaml")))


def test_a_list_may_be_typed_in_other_ways():
    clean = described(LIST)
    assert described(LIST.replace("\n", "\r\n\r\n"), "utf-8-sig") == clean == described(LIST, "utf-16")
    assert described(LIST.replace("bf16 MxK", "BF16  m × k").replace("transposed", "Transposed")) == clean
    assert described(LIST.replace("[8, 64]", "8x64").replace("name:", "Name:").replace("true", "True")) == clean


@pytest.mark.parametrize(
    "text",
    [
        *("no", "No", "off", "yes", "ON", "true", "n", "null", "~", "", "none", "None", "gelu-tanh", "größe"),
        *('"none"', '"no"', "'true'", '"null"', '"7"', '"two  words"', '""', "!!str no", "!!float 1"),
        *("-7", "007", "0x1F", "0b11", "1_000", "1.", ".5", "1.0e-3", "-.inf", ".nan"),
    ],
)
def test_an_argument_is_read_as_a_yaml_library_reads_it(text):
    Path("list.yaml").write_text(f"kernels:\n- name: k\n  kernel: k.py:k\n  arguments:\n    x: {text}\n", "utf-8")
    assert repr(read_list(Path("list.yaml"))[0].arguments) == repr(yaml.safe_load(f"x: {text}"))


def test_a_list_may_be_written_by_a_library():
    assert described(json.dumps(yaml.safe_load(LIST))) == described(LIST)
    assert described(LIST.replace("0.5", "5e-1").replace("64}", "0x40}")) == described(LIST)
    open_choices = LIST.replace("64]}", "64], stages: null}").replace(
        "    sizes:", "    out:\n    kernel: ~\n    sizes:"
    )
    assert described(open_choices) == described(LIST)
    assert "persistent=False" in described(LIST.replace("64]}", "64], persistent: no}"))


@needs_assembler
def test_merge_keys_truth_values_and_names_in_any_script(in_process):
    Path("layers.py").write_text(
        "import tileroller as tr\n"
        "@tr.kernel\n"
        "def größe(x, µ, relu, approximate):\n"
        "    return (tr.relu(x) if relu else x) * µ + {'none': 0, 'tanh': 1}[approximate]\n",
        "utf-8",
    )
    Path("list.yaml").write_text(
        "kernels:\n"
        "  - &first\n"
        "    name: größe\n"
        "    kernel: layers.py:größe\n"
        '    arguments: &usual {x: f32 8, µ: 1.0, relu: no, approximate: "none"}\n'
        "  - name: परत\n"
        "    <<: *first\n"
        "    arguments: {<<: [{approximate: tanh}, *usual], relu: yes}\n",
        "utf-8",
    )
    tileroller("build list.yaml --target gfx950 -o out")
    x = np.full(8, -3, np.float32)
    assert (tr.load("out/größe.gfx950.tr")(x=x, μ=2.0) == -6).all()
    assert (tr.load("out/परत.gfx950.tr")(x=x, μ=2.0) == 1).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2\nlater: 1", "line 1: version is '2'"),
        ("out:", "result:", "line 12: there is no key 'result' here; use name, kernel"),
        ("name: scaled", "name: Weights-M1", "line 9: the name Weights-M1 is taken"),
        ("name: scaled", "name: ../scaled", "line 9: .* names a file"),
        ("out_dtype: f32", "a: f32 8x8", "line 8: a appears twice"),
        ("bf16 MxK", "bf17 MxK", "line 6: unknown element type bf17"),
        ("bf16 MxK", "bf16 MxN", "line 6: N has no value"),
        ("bf16 MxK", "bf16[M, K]", "line 6: .* is no number and no array"),
        ("bf16 MxK", "bf16 MxK lane_words.1", "line 6: .* only a quantized one"),
        ("bf16 MxK", "e4m3 MxK zeros", "line 6: .* which block= or scales= makes of it"),
        ("bf16 MxK", "int4 MxK block=wide", "line 6: block is 'wide'"),
        ("bf16 MxK", "int4 MxK block=32 block=64", "line 6: after the sizes may come"),
        ("bf16 MxK", "nvfp4 MxK zeros", "line 6: nvfp4 has no zero points"),
        ("transposed", "flipped", "line 7: after the sizes may come"),
        ("K: 64", "K: 40", "line 7: .* multiples of 32"),
        ("K: 64", "K: 64, k: 32", "line 4: k appears twice"),
        ("K: 64", "K: 64, N: 32", "line 4: no array has the size N"),
        ("K: 64", "K: -1", "line 4: K should be a whole number"),
        ("K: 64", f"K: {list(range(70))}, N: {list(range(70))}", "more than 4096 kernels"),
        ("layers.py:scaled", "layers.py", "line 10: .* a file and a name"),
        ("[8, 64]", "[8, 0]", "line 13: Schedule.tile"),
        ("      a:", "\ta:", "indent with spaces"),
        (LIST, "kernels: []", "expected `kernels:`"),
        ("factor: 0.5", "factor: 010", "line 11: 010 is 8 to some YAML libraries"),
        ("factor: 0.5", "factor: 1:30", "line 11: 1:30 is 90 to some YAML libraries"),
        ("factor: 0.5", "factor: 2025-01-02", "line 11: .* as a date"),
        ("factor: 0.5", "factor: !!bool maybe", "line 11: 'maybe' cannot be read as bool"),
        ("factor: 0.5", "factor: 0.5f", "line 11: '0.5f' is no number"),
        ("factor: 0.5", "<<: 7", "line 11: << merges only mappings"),
        (LIST, "kernels: [{name: É, arguments: {}}, {name: e\u0301, arguments: {}}]", "is taken"),
    ],
    ids=range(30),
)
def test_a_wrong_list_is_refused_with_its_line(old, new, message):
    with pytest.raises(tr.Error, match=message):
        described(LIST.replace(old, new))


@pytest.mark.parametrize(
    ("text", "block", "arrays"),
    [
        ("int4 8x256 zeros order", 128, ["u8 8 128", "bf16 8 2", "i8 8 2", "i32 256"]),
        ("NVFP4 3x8x64 lane_words.1", 16, ["u8 3 8 32", "u8 3 8 4", "f32 3 1 1"]),
        ("e4m3 200x256 block=128x128", (128, 128), ["u8 200 256", "f32 2 2"]),
        ("int8 8x50 scales=f16", None, ["i8 8 50", "f16 8 1"]),
        ("int8 50x8 block=-1 column_blocks", None, ["i8 50 8", "bf16 1 8"]),
        ("mxfp4 40x64 preswizzled.1", 32, ["u8 40 32", "u8 2 256"]),
    ],
)
def test_quantized_arguments(text, block, arrays):
    Path("list.yaml").write_text(f"kernels:\n  - name: k\n    arguments:\n      b: {text}\n")
    q = read_list(Path("list.yaml"))[0].arguments["b"]
    assert (q.block, [" ".join(map(str, (x.dtype, *x.shape))) for x in q.arrays().values()]) == (block, arrays)
