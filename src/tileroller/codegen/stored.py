"""A generated kernel as JSON data and bytes, and back.

A record is stored under the names of its fields, so those names are part of the format of saved kernels. A new
field needs a default, which stands in for it in older files. Expressions go into one table and are referred to
by key. Reading creates expressions, so it needs the same lock as compiling does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property
from inspect import Parameter, signature
from math import isfinite
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from tileroller.codegen.amdgpu.assemble import assemble
from tileroller.codegen.arguments import TENSOR_MAP_BYTES
from tileroller.codegen.code import Code, Launch, Registers
from tileroller.errors import Error
from tileroller.expr import Expr, Stage, const, evaluate, node, variable
from tileroller.expr.node import UNBOUNDED
from tileroller.numerics.types import DType, as_dtype, index
from tileroller.targets import Target, find_target

Json = Any
_PLAIN = (NoneType, bool, int, float, str)
_DEEPEST = 400  # expressions are evaluated by recursion
_MOST_ARGUMENT_BYTES = 2**15


@dataclass(frozen=True, kw_only=True)
class _Restored(Code):
    used: Registers
    assembled: bytes
    loop: tuple[tuple[str, int], ...]

    @cached_property
    def _binary(self) -> bytes:
        return self.assembled or assemble(self.assembly, self.target.name)

    def binary(self) -> bytes:
        return self._binary

    def registers(self) -> Registers:
        return self.used

    def main_loop(self) -> Mapping[str, int]:
        return dict(self.loop)


def store(code: Code, *, needs_binary: bool = True) -> tuple[dict[str, Json], bytes]:
    """One launch, without its `copies`. Unless it `needs_binary`, AMD code is assembled when that is asked for."""
    writer = Writer()
    data = {field.name: writer.write(getattr(code, field.name)) for field in fields(Code) if field.name != "copies"}
    data["main_loop"] = writer.write(tuple(code.main_loop().items()))
    data |= {"registers": writer.write(code.registers()), "expressions": writer.expressions}
    return data, code.binary() if needs_binary or code.target.language != "amdgpu" else b""


def restore(data: Json, binary: bytes) -> Code:
    parts = dict(_expect(dict, data, "the code"))
    reader = Reader(parts.pop("expressions", None))
    used = reader.read(Registers, parts.pop("registers", None), "registers")
    loop = reader.read(tuple[tuple[str, int], ...], parts.pop("main_loop", []), "main_loop")
    if "copies" in parts:
        raise Error("the code has 'copies', which are stored beside it")
    code = _Restored(**reader.members(Code, parts, "the code"), used=used, assembled=binary, loop=loop)
    if not binary and code.target.language != "amdgpu":
        raise Error(f"the code for {code.target} has no binary")
    _check(code.launch)
    return code


def _check(launch: Launch) -> None:
    """The launcher writes arguments straight into memory."""
    if launch.threads < 1 or launch.lds_bytes < 0 or not 0 <= launch.argument_bytes <= _MOST_ARGUMENT_BYTES:
        raise Error("the launch has an impossible number of threads, bytes of LDS or bytes of arguments")
    for argument in launch.arguments:
        (offset, size), value = argument.slot, argument.value
        if isinstance(value, Expr):
            suits = size in (4, 8) and (value.dtype is index or value.dtype.bits <= 8 * size)
        else:
            suits = size == TENSOR_MAP_BYTES
        if not suits or not 0 <= offset <= launch.argument_bytes - size:
            raise Error(f"the argument of {size} bytes at {offset} does not fit its value or the block of arguments")


class Writer:
    """Turns records, tuples, types and launch-time expressions into JSON data."""

    def __init__(self) -> None:
        self.expressions: dict[str, Json] = {}  # each after its arguments
        self._keys: dict[Expr, str] = {}

    def write(self, value: Any) -> Json:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Expr):
            return self._reference(value)
        if isinstance(value, DType | Target):
            return value.name
        if type(value) is tuple:
            return [self.write(item) for item in value]
        return {name: self.write(getattr(value, name)) for name in _members(type(value))}  # type: ignore[arg-type]

    def _reference(self, x: Expr) -> str | int:
        if x.op == "const" and x.dtype is index:
            return int(x)
        if x not in self._keys:
            assert x.stage <= Stage.LAUNCH
            entry: dict[str, Json] = {"op": x.op, "type": x.dtype.name}
            if x.args:
                entry["args"] = list(map(self._reference, x.args))
            if x.value is not None:  # JSON has no NaN or infinity
                is_special = isinstance(x.value, float) and not isfinite(x.value)
                entry["value"] = repr(x.value) if is_special else self.write(x.value)
            if (x.lo, x.hi, x.multiple) != (-UNBOUNDED, UNBOUNDED, 1):
                entry |= {"min": x.lo, "max": x.hi, "multiple": x.multiple}
            is_named = x.op == "var" and x.value not in self.expressions
            self._keys[x] = x.value if is_named else f"%{len(self.expressions)}"
            self.expressions[self._keys[x]] = entry
        return self._keys[x]


class _Entry(NamedTuple):
    op: str
    type: DType
    args: tuple[Expr, ...] = ()
    value: object = None
    min: int = -UNBOUNDED
    max: int = UNBOUNDED
    multiple: int = 1


class Reader:
    """The reverse of `Writer`, led by type annotations. `where` names the data in errors."""

    def __init__(self, expressions: Json) -> None:
        self._expressions: dict[str, Expr] = {}
        depths: dict[Expr, int] = {}
        for key, data in _expect(dict, expressions, "expressions").items():
            where = f"expression {key}"
            x = self._expressions[key] = self._node(self.read(_Entry, data, where), where)
            depths[x] = 1 + max((depths.get(arg, 0) for arg in x.args), default=0)
            if depths[x] > _DEEPEST:
                raise Error(f"{where} is nested more than {_DEEPEST} deep")

    def read(self, kind: Any, data: Json, where: str) -> Any:
        if kind is object:
            return data
        if kind in _PLAIN:
            return _expect(kind, data, where)
        if kind is Expr:
            if type(data) is not int and _expect(str, data, where) not in self._expressions:
                raise Error(f"{where} refers to {data!r}, which is not among the expressions before it")
            return const(data) if type(data) is int else self._expressions[data]
        if kind is DType:
            return index if data == index.name else as_dtype(_expect(str, data, where))
        if kind is Target:
            return find_target(data)
        if get_origin(kind) is tuple:
            return self._items(get_args(kind), _expect(list, data, where), where)
        if get_origin(kind) is UnionType:
            return self.read(_alternative(kind, type(data)), data, where)  # type: ignore[arg-type]
        return kind(**self.members(kind, data, where))

    def members(self, kind: Any, data: Json, where: str) -> dict[str, Any]:
        members, given = _members(kind), _expect(dict, data, where)
        if unknown := given.keys() - members.keys():
            raise Error(f"{where} has {min(unknown)!r}, which this release does not know")
        if missing := [name for name, (_, is_needed) in members.items() if is_needed and name not in given]:
            raise Error(f"{where} lacks {missing[0]!r}")
        return {name: self.read(members[name][0], item, f"{name!r} of {where}") for name, item in given.items()}

    def _items(self, kinds: tuple[Any, ...], items: list[Json], where: str) -> tuple[Any, ...]:
        if kinds[-1] is ...:
            options = get_args(kinds[0]) if get_origin(kinds[0]) is UnionType else kinds[:1]
            return tuple(item if type(item) in options else self.read(kinds[0], item, where) for item in items)
        if len(kinds) != len(items):
            raise Error(f"{where} has {len(items)} items, and should have {len(kinds)}")
        return tuple(self.read(kind, item, where) for kind, item in zip(kinds, items, strict=True))

    def _node(self, entry: _Entry, where: str) -> Expr:
        op, dtype, args, value, lo, hi, multiple = entry
        if op == "var":
            return variable(_expect(str, value, where), dtype, Stage.LAUNCH, lo, hi, multiple)
        if op == "const":
            number = float(value) if dtype.is_float and value in ("nan", "inf", "-inf") else value
            return node(op, (), dtype, _expect(float if dtype.is_float else int, number, where))
        value = self.read(tuple[(int,) * (len(args) + 1)] if op == "sum" else NoneType, value, where)  # type: ignore[misc]
        try:  # shows whether there is such an operator for such arguments
            evaluate(node(op, tuple(const(1, arg.dtype) for arg in args), dtype, value), {})
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Error(f"{where}: there is no operator {op!r} of {[arg.dtype for arg in args]}") from None
        return node(op, args, dtype, value, lo, hi, multiple)


def _expect(kind: type, data: Json, where: str) -> Any:
    if type(data) is not kind:
        raise Error(f"{where} is {data!r:.60}, and should be of type {kind.__name__}")
    return data


@cache
def _members(kind: Any) -> Mapping[str, tuple[Any, bool]]:
    """The type of each field of a dataclass or named tuple, and whether it must be given."""
    types = get_type_hints(kind)
    return {name: (types[name], p.default is Parameter.empty) for name, p in signature(kind).parameters.items()}


@cache
def _alternative(union: Any, stored: type) -> Any:
    """The member of a union that is stored as this type of JSON data; or else the first, which will object."""

    def is_stored_so(kind: Any) -> bool:
        if is_dataclass(kind) or hasattr(kind, "_fields"):
            return stored is dict
        return stored is (list if get_origin(kind) is tuple else kind) or (
            kind in (Expr, DType) and stored in (str, int)
        )

    return next(filter(is_stored_so, get_args(union)), get_args(union)[0])
