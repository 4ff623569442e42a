import json
from dataclasses import fields
from functools import cache

import msgspec
import pytest

import tileroller as tr
from tileroller.codegen import Code
from tileroller.codegen.stored import restore, store
from tileroller.codegen.stored.expressions import ExpressionReader, ExpressionWriter
from tileroller.codegen.stored.schema import Expression, checked
from tileroller.expr import Stage, const, select, variable


@tr.kernel
def layer(x, w, gain, seed):
    return tr.dropout(x @ w.T * tr.sigmoid(gain), 0.1, seed)


@cache
def code_for(target):
    x = tr.Tensor((256, 256), tr.bf16)
    schedule = tr.Schedule(tile=(64, 64, 64), stream_k="two_tile")
    return layer.compile(x, x, 0.5, 7, target=target, schedule=schedule)._built.code


def as_json(data):
    return json.loads(json.dumps(data, allow_nan=False))


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
def test_code_comes_back_exactly(target):
    code = code_for(target)
    data, binary = store(code)
    back = restore(as_json(data), binary)
    for field in fields(Code):  # expressions compare by identity
        assert getattr(back, field.name) == getattr(code, field.name)
    assert (back.binary(), back.registers(), back.occupancy()) == (code.binary(), code.registers(), code.occupancy())


def test_amd_code_can_be_assembled_later():
    data, binary = store(code_for("gfx950"), needs_binary=False)
    assert binary == b""
    assert restore(data, binary).binary() == code_for("gfx950").binary()


@pytest.mark.parametrize("number", [float("nan"), float("-inf"), -0.0, 0.1])
def test_float_constants(number):
    x = variable("x", tr.f32, Stage.LAUNCH)
    write, wanted = ExpressionWriter(), select(x < 1, const(number, tr.f32), x)
    key = write(wanted)
    table = checked(as_json(msgspec.to_builtins(write.table)), dict[str, Expression])
    assert ExpressionReader(table)(key) is wanted


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.pop("launch"), "missing required field `launch`"),
        (lambda data: data.pop("expressions"), "missing required field `expressions`"),
        (lambda data: data.update(target="gfx1"), "unknown target"),
        (lambda data: data["launch"].update(colour=1), "unknown field `colour`"),
        (lambda data: data["launch"].update(threads="64"), "got `str` - at .*launch.threads"),
        (lambda data: data["launch"].update(grid="%9999"), "not among the expressions"),
        (lambda data: data["launch"].update(checks=[[1]]), "length 2"),
        (lambda data: data["launch"]["arguments"][0]["slot"].update(offset=9999), "does not fit"),
        (lambda data: data["expressions"].update(x={"op": "open", "type": "index", "args": [1]}), "no operator"),
        (lambda data: data["expressions"].update(x={"op": "mul", "type": "index", "args": [1]}), "no operator"),
        (lambda data: data["expressions"].update(x={"op": "sum", "type": "index", "value": [1, 2]}), "cannot have"),
        (lambda data: data["expressions"].update(x={"op": "const", "type": "f32", "value": "1"}), "cannot have"),
        (lambda data: data["expressions"].update(x={"op": "neg", "type": "index", "args": ["x"]}), "not among"),
    ],
)
def test_malformed_data_is_refused(damage, message):
    data = as_json(store(code_for("gfx950"), needs_binary=False)[0])
    damage(data["code"])
    with pytest.raises(tr.Error, match=message):
        restore(data, b"")


def test_a_cluster_keeps_its_size():
    """A persistent grid is sized by it, and one too large takes twice the time."""
    a = tr.Tensor((512, 512), tr.bf16)
    schedule = tr.Schedule(tile=(128, 128, 64), cluster=(2, 2))
    code = tr.kernel(lambda a, b: a @ b).compile(a, a, target="sm_90a", schedule=schedule)._built.code
    assert restore(*store(code)).cluster == code.cluster == 4
