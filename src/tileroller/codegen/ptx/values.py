"""PTX for expressions. Registers are untyped, so a bit cast costs nothing."""

from collections import Counter

from tileroller.codegen.arguments import Slot
from tileroller.codegen.lane.statements import THREAD, WORKGROUP
from tileroller.codegen.lane.words import join
from tileroller.codegen.lowering import Lowering
from tileroller.codegen.selector import Selector
from tileroller.errors import GraphError
from tileroller.expr import TRUE, Expr, Stage, bitcast, const, equal, node, select, terms, total, variable
from tileroller.expr.algebra import COMPARISONS
from tileroller.numerics.types import DType, boolean, f16, f64, i64, u32
from tileroller.targets import Target

LDS = variable("lds", stage=Stage.UNIFORM, hi=2**16, multiple=1024)
LDS_IN_WORKGROUP = variable("own lds", stage=Stage.UNIFORM, hi=2**16, multiple=1024)
_SPECIAL = {THREAD.value: "%tid.x", WORKGROUP.value: "%ctaid.x", LDS.value: "lds"}
_NEGATIVE_ZEROS = const(0x80008000, u32)  # of 16 bits
_CLASSES = {"p": "pred", "h": "b16", "r": "b32", "d": "b64"}
_BITWISE = {"and", "or", "xor", "not", "shl"}
_INTEGER = {"add": "add", "sub": "sub", "mul": "mul.lo", "mulhi": "mul.hi", "min": "min", "max": "max", "shr": "shr"}
_FLOAT = {op: f"{op}.rn" for op in ("add", "sub", "mul", "div", "fma", "sqrt")}
_FLOAT |= {"neg": "neg", "abs": "abs", "fast_min": "min", "fast_max": "max", "rsqrt": "rsqrt.approx.ftz"}
_TO_WHOLE = {"floor": "rmi", "ceil": "rpi", "rint": "rni"}
_SINGLE = {
    "rcp": "rcp.approx.ftz",
    "exp2": "ex2.approx.ftz",
    "min": "min.NaN",
    "max": "max.NaN",
}


class Values(Selector[str, tuple[str, int | None]]):
    def __init__(self, target: Target) -> None:
        super().__init__(Lowering(target))
        self._is_before_hopper = target.dialect == "sm_80"
        self._counts: Counter[str] = Counter()
        self._variables: dict[Expr, str] = {}

    def declarations(self) -> list[str]:
        return [f".reg .{_CLASSES[letter]} %{letter}<{count}>;" for letter, count in self._counts.items()]

    def fresh(self, dtype: DType) -> str:
        letter = "p" if dtype is boolean else {16: "h", 32: "r", 64: "d"}[dtype.bits]
        self._counts[letter] += 1
        return f"%{letter}{self._counts[letter] - 1}"

    def line(self, opcode: str, *operands: object) -> None:
        self.emit((f"  {opcode} {', '.join(map(str, operands))}".rstrip() + ";", self.origin))

    def result(self, dtype: DType, opcode: str, *operands: object) -> str:
        self.line(opcode, dest := self.fresh(dtype), *operands)
        return dest

    def operand(self, x: Expr) -> str:
        """A register, or a constant as it is."""
        if x.op != "const" or x.dtype is boolean:
            return self.value(x)
        if not x.dtype.is_float:
            return str(x.value)
        return f"0d{bitcast(x, i64).value % 2**64:016X}" if x.dtype.bits == 64 else f"0f{bitcast(x, u32).value:08X}"

    def register_of(self, var: Expr) -> str:
        if var not in self._variables:
            self._variables[var] = self.fresh(var.dtype)
        return self._variables[var]

    def only_if(self, guard: Expr) -> str:
        return "" if guard is TRUE else f"@{self.value(self.lower(guard))} "

    def in_lds(self, offset: Expr) -> str:
        parts, constant = terms(offset + LDS)
        return f"[{self.value(self.lower(total(parts)))}+{constant}]"

    def in_cluster(self, offset: Expr, rank: str) -> str:
        """The same place in the LDS of the workgroup that has this rank."""
        return f"[{self.result(u32, 'mapa.shared::cluster.u32', self.value(self.lower(offset + LDS)), rank)}]"

    def compute(self, x: Expr) -> str:
        dtype = x.dtype
        match x.op, x.args:
            case "const", _:
                return self.result(dtype, f"mov.{_name(dtype)}", x.value if dtype is boolean else self.operand(x))
            case "var", _ if isinstance(x.value, Slot):
                return self.result(dtype, f"ld.param.b{dtype.bits}", f"[arguments+{x.value.offset}]")
            case "var", _ if x.value == LDS_IN_WORKGROUP.value:  # in a cluster, an address has the rank on top
                return self.result(dtype, "and.b32", self.value(self.lower(LDS)), hex(2**24 - 1))
            case "var", _:
                return self.result(dtype, "mov.u32", _SPECIAL[x.value]) if x.value in _SPECIAL else self.register_of(x)
            case "bitcast", (a,):
                return self.value(a)
            case "join", (low, high):
                return self.result(dtype, "mov.b64", f"{{{self.value(low)}, {self.value(high)}}}")
            case "low" | "high", (a,):
                pair = self.fresh(u32), self.fresh(u32)
                self.line("mov.b64", f"{{{pair[0]}, {pair[1]}}}", self.value(a))
                return pair[x.op == "high"]
            case "vote", (a,):
                return self.result(dtype, "vote.sync.any.pred", self.value(a), -1)
            case "uniform", (a,):  # tells ptxas that it may use the uniform datapath
                return self.result(dtype, "shfl.sync.idx.b32", self.value(a), 0, 31, -1)
            case "select", (condition, a, b):
                return self.result(
                    dtype, f"selp.{_name(dtype)}", self.operand(a), self.operand(b), self.value(condition)
                )
            case "permute", (a, b):
                picks = sum(pick << 4 * i for i, pick in enumerate(x.value))
                return self.result(dtype, "prmt.b32", self.operand(a), self.operand(b), hex(picks))
            case "byte", (word, number):
                return self.result(dtype, "prmt.b32", self.value(word), 0, self.operand(number + 0x4440))
            case "funnel", (low, high, count):
                return self.result(
                    dtype, "cvt.u32.u64", self.result(i64, "shr.u64", self.value(join(low, high)), self.value(count))
                )
            case "mul_pair", (a, b) if self._is_before_hopper:
                return self.value(node("fma_pair", (a, b, _NEGATIVE_ZEROS), u32, x.value))
            case "mul_pair" | "fma_pair", _:
                return self.result(dtype, f"{x.op[:3]}.rn.{x.value}x2", *map(self.value, x.args))
            case "widen", (a,) if x.value.bits == 8:
                self.line("cvt.u16.u32", half := self.fresh(f16), self.value(a))
                return self.result(dtype, "cvt.f32.f16", self.result(u32, f"cvt.rn.f16x2.{x.value}x2", half))
            case "round_pair", (low, high) if x.value.bits == 8:
                pair_of_bytes = self.result(
                    f16, f"cvt.rn.satfinite.{x.value}x2.f32", self.operand(high), self.operand(low)
                )
                return self.result(dtype, "cvt.u32.u16", pair_of_bytes)
            case "widen", (a,):
                return self.result(dtype, f"cvt.f32.{x.value}", self.value(a))
            case "round_pair", (low, high):
                return self.result(dtype, f"cvt.rn.{x.value}x2.f32", self.operand(high), self.operand(low))
            case "tf32", (a,) if self._is_before_hopper:  # whose own instruction rounds ties away from zero
                bits = bitcast(a, u32)
                return self.value(select(equal(a, a), bits + 0xFFF + (bits >> 13 & 1), 0x7FFFFFFF) & 0xFFFFE000)
            case "tf32", (a,):
                return self.result(dtype, "cvt.rn.tf32.f32", self.value(a))
            case "ordered", (a, b):
                return self.result(dtype, f"setp.num.{a.dtype}", self.operand(a), self.operand(b))
            case "convert", (a,) if a.dtype is f64 and dtype.is_integer:  # from an f64, NaN would set the top bit
                whole = self.result(dtype, _opcode(x), self.value(a))
                return self.result(dtype, f"selp.{_name(dtype)}", whole, 0, self.value(equal(a, a)))
            case "neg", (a,) if dtype.is_integer:
                return self.result(dtype, f"neg.s{dtype.bits}", self.value(a))
        return self.result(dtype, _opcode(x), *map(self.operand, x.args))


def _name(dtype: DType) -> str:
    return "pred" if dtype is boolean else f"{dtype.kind.replace('i', 's')}{dtype.bits}"


def _opcode(x: Expr) -> str:
    source = x.args[0].dtype
    if x.op in COMPARISONS:
        return f"setp.{'neu' if x.op == 'ne' and source.is_float else x.op}.{_name(source)}"
    if x.op == "convert":
        exact = source.bits < x.dtype.bits and source.is_float == x.dtype.is_float
        return f"cvt{'' if exact else '.rn' if x.dtype.is_float else '.rzi'}.{_name(x.dtype)}.{_name(source)}"
    if x.op in _TO_WHOLE and source.is_float:
        return f"cvt.{_TO_WHOLE[x.op]}.{source}.{source}"
    if x.op in _BITWISE:
        return f"{x.op}.{'pred' if source is boolean else f'b{source.bits}'}"
    table = _INTEGER if source.is_integer else _FLOAT | _SINGLE if source.bits == 32 else _FLOAT
    if x.op not in table:
        raise GraphError(f"PTX has no {x.op} for {source}")
    return f"{table[x.op]}.{_name(source)}"
