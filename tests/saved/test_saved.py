import json
import weakref
import zipfile
from pathlib import Path

import numpy as np
import pytest
from machines import BF16, F16, F32, Padded, assert_same, exact, integers, run, where_code_runs

import tileroller as tr
from tileroller.api.saved import archive

VERSION_1 = Path(__file__).parents[1] / "released" / "layer.gfx950.tr"


@tr.kernel
def layer(x, w, bias, alpha):
    return tr.relu(alpha * (x @ w.T) + bias).astype(tr.f32)


def operands(m, n, k, seed=0):
    rng = np.random.default_rng(seed)
    return integers(rng, (m, k), F16), integers(rng, (n, k), F16), integers(rng, n)


def wanted(x, w, bias, alpha):
    return np.maximum(alpha * (exact(x) @ exact(w).T) + exact(bias), 0)


@pytest.fixture
def again(tmp_path):
    def saved_and_loaded(kernel):
        kernel.save(tmp_path / "k.tr")
        return tr.load(tmp_path / "k.tr")

    return saved_and_loaded


@pytest.fixture(scope="module")
def old():
    """`layer` on (32, 32, 32) for gfx950, with Stream-K on 3 workgroups. The file must never be written again."""
    return tr.load(VERSION_1)


@where_code_runs
@pytest.mark.parametrize(("depth", "schedule"), [(64, None), (67, None), (64, tr.Schedule(stream_k="two_tile"))])
def test_a_loaded_kernel_runs_on_other_sizes(target, depth, schedule, again):
    """On Hopper an odd depth takes aligning copies."""
    if schedule and target == "gfx950":
        schedule = tr.Schedule(stream_k="two_tile", workgroups=3)
    kernel = layer.compile(*operands(64, 64, depth), 1.0, target=target, schedule=schedule)
    loaded = again(kernel)
    assert (loaded.assembly, loaded.binary, loaded.report) == (kernel.assembly, kernel.binary, kernel.report)
    for sizes in ((70, 40, depth + 64), (1, 8, depth), (0, 8, depth)):
        arguments = *operands(*sizes), 3
        got = run(lambda *arguments, target: loaded(*arguments), target, *arguments)
        assert_same(got, wanted(*arguments))


def test_copies_are_saved_with_a_kernel(again):
    kernel = layer.compile(*operands(64, 64, 67), 1.0, target="sm_90a")
    assert again(kernel).report == kernel.report
    assert kernel.report.aligning_copies == 2


def test_one_kernel_always_gives_the_same_bytes(tmp_path):
    for name in "ab":
        layer.compile(*operands(32, 32, 32), 1.0).save(str(tmp_path / name))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_quantized_operands_constants_keywords_and_several_results(again):
    @tr.kernel
    def both(x, q, dtype, unused=None, *, seed):
        y = x @ q
        return y.astype(dtype), tr.dropout(y, 0.5, seed).astype(tr.f32)

    rng = np.random.default_rng(1)
    x, q = integers(rng, (20, 64), BF16), tr.quantize(integers(rng, (16, 64)), "mxfp4")
    kernel = both.compile(x, seed=1, dtype=tr.f16, q=q.T)
    loaded = again(kernel)
    for got in (loaded(x, q.T, np.float16, seed=2**63), loaded(seed=2**63, q=q.T, x=x)):
        for own, theirs in zip(got, kernel(x, q.T, tr.f16, seed=2**63), strict=True):
            assert_same(own, theirs)
    for arguments, keywords, message in [
        ((x, q.T, tr.f32), {"seed": 1}, "saved with f16"),
        ((x, q.T), {"seed": 0.5}, "whole number"),
        ((x, q.T, tr.f16, 1), {}, r"both\(x, q, dtype, seed=\)"),
        ((x, q), {"seed": 1}, "the .T of a Quantized"),
        ((x, q.relayout("gfx950").T), {"seed": 1}, "another layout"),
    ]:
        with pytest.raises(tr.Error, match=message):
            loaded(*arguments, **keywords)


def test_only_a_seed_may_pass_63_bits(again):
    kernel, x = tr.kernel(lambda x, seed, *, n: tr.dropout(x * n, 0.5, seed)), np.ones(64, F32)
    loaded = again(kernel.compile(x, 1, n=1))
    assert_same(loaded(x, 10**19, n=-3), kernel(x, 10**19, n=-3))
    with pytest.raises(tr.Error, match=r"n is 2\^63 or more"):
        loaded(x, 1, n=10**19)


def test_a_keyword_may_have_any_name(again):
    kernel = tr.kernel(lambda x, **more: x * more["x.stride0"] + more["%0"] + more["x.scales"])
    x = integers(np.random.default_rng(5), (4, 8))
    loaded = again(kernel.compile(x, **{"x.stride0": 1, "%0": 1.0, "x.scales": x}))
    assert_same(loaded(x, **{"x.stride0": 3, "%0": 0.5, "x.scales": x}), 4 * x + 0.5)


def test_a_size_that_the_function_divides_by_may_change(again):
    mean = tr.kernel(lambda x, v: x @ v / x.shape[-1])
    x, v = np.ones((8, 16), F32), np.ones(16, F32)
    loaded = again(mean.compile(x, v))
    assert_same(loaded(np.ones((24, 16), F32), v), np.ones(24))
    assert_same(loaded(np.ones((8, 32), F32), np.ones(32, F32)), np.ones(8))


def test_sizes_that_must_be_equal_still_change_together(again):
    loaded = again(tr.kernel(lambda x: x @ x.T).compile(np.ones((8, 16), F32)))
    x = integers(np.random.default_rng(2), (12, 8))
    assert_same(loaded(x), exact(x) @ exact(x).T)


def test_out_is_written_and_may_be_an_input_read_in_place(again):
    x = integers(np.random.default_rng(3), (8, 8))
    loaded = again(tr.kernel(lambda a, b: a + b.T).compile(x, x))
    a = Padded.of(x)
    assert loaded(a.view, x, out=a.view) is a.view
    assert_same(a, x + x.T)
    assert a.padding_is_intact()
    with pytest.raises(tr.Error, match="overlaps b"):
        loaded(a.view, x, out=x)


def test_a_compiled_kernel_keeps_no_array_alive():
    x, w, bias = operands(32, 32, 32)
    kernel, reference = layer.compile(x, w, bias, 1.0), weakref.ref(x)
    del x
    assert reference() is None
    assert kernel.assembly


X, W, BIAS = operands(32, 32, 32)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"x": X.astype(F32)}, "x is an array of f32, and the saved kernel takes f16"),
        ({"x": X.T}, "x has a stride of 2 bytes along dimension 0"),
        ({"x": np.repeat(X, 2, 1)[:, ::2]}, "takes contiguous elements"),
        ({"x": X[::-1]}, "x has a stride of -64 bytes"),
        ({"x": Padded.of(X, offset=1).view}, "address of x is no multiple of 16"),
        ({"x": X[:, :12], "w": W[:, :12]}, "k0 is 12, and the saved kernel takes a multiple of 8"),
        ({"x": X[:, :16]}, r"w has shape \(32, 32\), and the saved kernel takes \(n=32, k0=16\)"),
        ({"x": X[None]}, "x has shape"),
        ({"bias": BIAS[:1]}, "bias has shape"),
        ({"bias": 1.0}, "bias is a float"),
        ({"bias": tr.Tensor((32,), tr.f32)}, "bias is a Tensor"),
        ({"alpha": "1"}, "takes a number"),
        ({"beta": 1}, r"layer\(x, w, bias, alpha\)"),
        ({"out": np.zeros((32, 32), F32).T}, "out0 has a stride"),
        ({"out": np.zeros((32, 16), F32)}, "out0 has shape"),
        ({"out": np.broadcast_to(F32(0), (32, 32))}, "read-only"),
        ({"out": [X, X]}, "out= has 2 arrays"),
    ],
)
def test_a_call_that_the_code_does_not_suit_is_refused(old, changed, message):
    with pytest.raises(tr.Error, match=message):
        old(**{"x": X, "w": W, "bias": BIAS, "alpha": 1.0} | changed)


def rewritten(path, change, original=VERSION_1):
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as copy:
        members = {name: source.read(name) for name in source.namelist()}
        members["kernel.json"] = json.loads(members["kernel.json"])
        change(members, members["kernel.json"])
        for name, data in members.items():
            copy.writestr(name, data if isinstance(data, bytes) else json.dumps(data))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members, data: data.update(version=3), "version 3 of the format, and this release reads 1 to 2"),
        (lambda members, data: data.update(format="other"), "does not describe a kernel"),
        (lambda members, data: data.update(launches=[]), "length >= 1 - at .*launches"),
        (lambda members, data: data["schedule"].update(warp=1), "does not know"),
        (lambda members, data: data["interface"]["parameters"].pop(), r"needs the value '\$alpha'"),
        (lambda members, data: data["interface"]["parameters"][3].update(name="x.stride0"), "another value of that"),
        (lambda members, data: data["interface"]["sizes"].pop(), "do not fit together"),
        (lambda members, data: data["interface"].update(results=[]), "should have results"),
        (lambda members, data: members.pop("kernel.co"), "has no kernel.co"),
        (lambda members, data: members.update({"kernel.json": b"[" * 10**5}), "damaged"),
        (lambda members, data: members.update({"kernel.s": bytes(2**20)}), "unpacked, it is larger than the limit"),
    ],
)
def test_a_wrong_description_is_refused(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(archive, "LARGEST", 2**20)
    with pytest.raises(tr.Error, match=message):
        tr.load(rewritten(tmp_path / "k.tr", change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members, data: data["steps"].pop(), "steps and its launches do not fit"),
        (lambda members, data: data.update(main=2), "should have a main step"),
        (lambda members, data: data["launches"][0].update(target="gfx942"), "one target"),
        (lambda members, data: data.pop("temporaries"), "needs the value 'temp0'"),
        (lambda members, data: data["steps"][0]["values"].pop("m"), "needs the value 'm'"),
        (lambda members, data: data["steps"][0].update(copied=[["$x", "out7"]]), "needs the value 'out7'"),
        (lambda members, data: data["steps"][0].update(is_skipped="%999"), "not among the expressions"),
        (lambda members, data: data["interface"]["sizes"].pop(), "do not fit together"),
        (lambda members, data: data["interface"].update(formats=["mxfp4"]), "that a Quantized is made of"),
        (lambda members, data: [members.pop(name) for name in list(members) if "launch" in name], "has no launch"),
    ],
)
def test_a_wrong_description_of_several_launches_is_refused(tmp_path, change, message):
    tr.kernel(lambda x: x - x.mean(0) - x.mean(1)[:, None]).compile(X).save(tmp_path / "good.tr")
    with pytest.raises(tr.Error, match=message):
        tr.load(rewritten(tmp_path / "k.tr", change, tmp_path / "good.tr"))


def test_the_rows_of_a_tensor_map_need_no_unknown_value(tmp_path):
    def change(members, data):
        (launch,) = data["launches"]
        launch["expressions"]["lost"] = {"op": "var", "type": "index", "value": "lost"}
        launch["launch"]["arguments"][0]["value"]["rows"] = "lost"

    layer.compile(*operands(64, 64, 64), 1.0, target="sm_90a").save(tmp_path / "good.tr")
    with pytest.raises(tr.Error, match="needs the value 'lost'"):
        tr.load(rewritten(tmp_path / "k.tr", change, tmp_path / "good.tr"))


def test_a_damaged_file_is_refused_or_unchanged(tmp_path, old):
    rng, good = np.random.default_rng(4), VERSION_1.read_bytes()
    places = [*rng.integers(len(good), size=40), *range(30), *range(len(good) - 250, len(good), 3)]
    flipped = [good[:i] + bytes([good[i] ^ 0xFF]) + good[i + 1 :] for i in places]
    for data in [b"", good[:-1], good[: len(good) // 2], *flipped]:
        (tmp_path / "k.tr").write_bytes(data)
        try:
            loaded = tr.load(tmp_path / "k.tr")
        except tr.Error as error:
            assert "k.tr" in str(error)
        else:
            assert (loaded.assembly, loaded.binary) == (old.assembly, old.binary)


def test_bad_paths_and_large_files(tmp_path):
    kernel = layer.compile(X, W, BIAS, 1.0)
    for path in (tmp_path / "no" / "k.tr", tmp_path, None):
        for action in (kernel.save, tr.load):
            with pytest.raises(tr.Error):
                action(path)
    with (tmp_path / "large").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(tr.Error, match="limit of 64 MiB"):
        tr.load(tmp_path / "large")


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (path := tmp_path / "k.tr").write_bytes(b"old")
    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        layer.compile(X, W, BIAS, 1.0).save(path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]
