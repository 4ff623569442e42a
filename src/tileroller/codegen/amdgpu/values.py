"""Instructions for expressions. What all lanes share goes to the scalar unit, if that has the operation.

A condition is a mask of lanes in scalar registers.
"""

from abc import ABC
from collections.abc import Sequence

from tileroller.codegen.amdgpu.instructions import File, Instruction, Negated, Register, Unit
from tileroller.codegen.amdgpu.operands import Operands, Value, is_scalar
from tileroller.codegen.arguments import Slot
from tileroller.codegen.lane.statements import THREAD, WORKGROUP
from tileroller.codegen.lane.words import Word, halves, join
from tileroller.errors import GraphError
from tileroller.expr import Expr, Stage, bitcast, const, node, select
from tileroller.expr.algebra import COMPARISONS
from tileroller.numerics.types import DType, boolean, f32, f64, i32, u32
from tileroller.targets import Target

_PRELOADED_BYTES = 192  # arguments up to here are fetched together at the start, and the others when needed
_LOW_HALVES = (0, 1, 4, 5)  # as the bytes of a `permute`

# The scalar and the vector opcode. * is i or u.
_INTEGER = {
    "add": ("s_add_u32", "v_add_u32"),
    "sub": ("s_sub_u32", "v_sub_u32"),
    "mul": ("s_mul_i32", "v_mul_lo_u32"),
    "mulhi": ("s_mul_hi_u32", "v_mul_hi_u32"),
    "and": ("s_and_b32", "v_and_b32"),
    "or": ("s_or_b32", "v_or_b32"),
    "xor": ("s_xor_b32", "v_xor_b32"),
    "not": ("s_not_b32", "v_not_b32"),
    "min": ("s_min_*32", "v_min_*32"),
    "max": ("s_max_*32", "v_max_*32"),
    "shl": ("s_lshl_b32", "v_lshlrev_b32"),
    "shr": ("s_lshr_b32", "v_lshrrev_b32"),
}
_ARITHMETIC_SHIFT = ("s_ashr_i32", "v_ashrrev_i32")
_FLOAT = {"add": "add", "sub": "sub", "mul": "mul", "fma": "fma", "fast_min": "min", "fast_max": "max", "rsqrt": "rsq"}
_FLOAT |= {"floor": "floor", "ceil": "ceil", "rint": "rndne"}
_SINGLE = {"rcp": "rcp", "sqrt": "sqrt", "exp2": "exp"}


class Values(Operands, ABC):
    def __init__(self, target: Target, *, hoist: bool) -> None:
        super().__init__(target, hoist=hoist)
        self.prologue: list[Instruction] = []
        self.in_accumulators: set[int] = set()  # groups
        self._arguments = Register.fresh("s", 2, first=0)
        self._groups: dict[int, Register] = {}
        self._variables = {
            self.lower(WORKGROUP): Register.fresh("s", first=self.dialect.user_registers),
            self.lower(THREAD): Register.fresh("v", first=0),
        }
        if self.dialect.major >= 12:
            self.prologue.append(
                Instruction(Unit.SCALAR, "s_mov_b32", (self._variables[self.lower(WORKGROUP)],), ("ttmp9",))
            )

    def register_of(self, var: Expr) -> Register:
        if isinstance(word := var.value, Word):
            if word.group not in self._groups:
                self._groups[word.group] = Register.fresh(
                    "a" if word.group in self.in_accumulators else "v", word.group_size
                )
            return self._groups[word.group].part(word.position, var.dtype.bits // 32)
        if var not in self._variables:
            self._variables[var] = Register.fresh("s" if var.stage <= Stage.UNIFORM else "v")
        return self._variables[var]

    def keep_together(self, words: Sequence[Expr]) -> None:
        """If `words` are whole groups, put those side by side, so that the loads that fill them need no copies."""
        names = [word.value for word in words if isinstance(word.value, Word)]
        groups = {name.group: name.group_size for name in names}
        in_order = [(group, position) for group, size in groups.items() for position in range(size)]
        if (
            len(names) == len(words)
            and [name[:2] for name in names] == in_order
            and self._groups.keys().isdisjoint(groups)
        ):
            whole = Register.fresh("v", len(words))
            self._groups |= {
                name.group: whole.part(i, name.group_size) for i, name in enumerate(names) if not name.position
            }

    def set_scc(self, condition: Expr) -> None:
        """To whether a condition holds in any lane."""
        if condition.op in COMPARISONS and condition.args[0].dtype.is_integer and self._are_scalar(*condition.args):
            name = f"s_cmp_{condition.op.replace('ne', 'lg')}_{_name(condition.args[0].dtype)}"
            self.scalar(name, None, *map(self.value, condition.args))
        else:
            self.scalar(f"s_cmp_lg_u{self.target.wave_size}", None, self.value(condition), 0)

    def compute(self, x: Expr) -> Value:
        match x.op, x.args:
            case "const", _:
                return self._constant(x)
            case "var", _ if isinstance(x.value, Slot):
                return self._argument(x)
            case "var", _:
                home = self.register_of(x)  # arithmetic cannot read an accumulator
                if home.file != "a":
                    return home
                self.move(result := _fresh("v", x.dtype), home)
                return result
            case "literal", (user,):
                return self._constant(user.args[x.value])
            case "ordered", (a, b):
                return self.arithmetic(f"v_cmp_o_{a.dtype}", self.mask(), a, b)
            case "bitcast" | "vote", (a,):  # a branch looks for any lane anyway
                return self.value(a)
            case "placed", (a,):
                self.move(result := _fresh(x.value, x.dtype), self.value(a))
                return result
            case "uniform", (a,):
                return self.register(a, "s")
            case "descriptor", words:
                return self._descriptor(words)
            case "join", words:
                return self.gather(words, "s" if x.stage <= Stage.UNIFORM and self._are_scalar(*words) else "v")
            case "fragment", words:
                return self.gather(words, "v")
            case "bit_field" | "add3", _:
                return self.arithmetic("v_add3_u32" if x.op == "add3" else "v_bfe_u32", Register.fresh("v"), *x.args)
            case "low" | "high", (a,):
                return self.register(a, "s" if self._are_scalar(a) else "v").part(x.op == "high")
            case "select", (condition, a, b):
                return self._select(condition, a, b)
            case "permute", (a, b) if x.value == _LOW_HALVES and self._round_in_place(a, b):
                return self._rounded_pair(self.register(a.args[0], "v"), self.register(b.args[0], "v"))
            case "permute", (a, b):
                picks = const(int.from_bytes(bytes(x.value), "little"), u32)
                return self.arithmetic("v_perm_b32", Register.fresh("v"), b, a, picks)
            case "prng", (a,):
                return self.arithmetic("v_prng_b32", Register.fresh("v"), a)
            case "widen" | "round" | "round_pair" | "round_randomly" | "convert", _:
                return self.arithmetic(_conversion(x), _fresh("v", x.dtype), *x.args)
        if x.dtype is boolean:
            return self._condition(x)
        return self._float(x) if x.dtype.is_float else self._integer(x)

    def _round_in_place(self, *words: Expr) -> bool:
        return self.dialect.major == 9 and all(word.op == "round" and not self.is_at_hand(word) for word in words)

    def _rounded_pair(self, low: Register, high: Register) -> Register:
        result = self.vector("v_cvt_f16_f32", Register.fresh("v"), low)
        modifiers = "dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:DWORD"
        self.emit(Instruction(Unit.VECTOR, "v_cvt_f16_f32_sdwa", (result,), (high,), modifiers, (self.exec, result)))
        return result

    def _descriptor(self, words: Sequence[Expr]) -> Register:
        """In a loop, the words that stay the same are written before it."""
        result, parts = Register.fresh("s", len(words)), list(enumerate(words))
        base = join(words[0], words[1])
        if base.op == "add" and self._are_scalar(*(half for term in base.args for half in halves(term))):
            with self.where_known(base):
                self._add_wide(base, result)
            del parts[:2]
        for i, word in parts:
            with self.where_known(word):
                self.assign(result.part(i), word)
        return result

    def _are_scalar(self, *expressions: Expr) -> bool:
        return all(is_scalar(self.value(x)) for x in expressions)

    def _constant(self, x: Expr) -> Value:
        if x.dtype is boolean:
            self.scalar(f"s_mov_b{self.target.wave_size}", mask := self.mask(), -x.value)
            return mask
        if x.dtype.bits == 64:
            return self.gather(halves(x), "s")
        bits: int = bitcast(x, u32).value
        return bits - 2**32 if bits >= 2**32 - 16 else bits

    def _argument(self, var: Expr) -> Register:
        if var in self._variables:
            return self._variables[var]
        result = _fresh("s", var.dtype)
        opcode = "s_load_dwordx2" if result.size == 2 else "s_load_dword"
        load = Instruction(Unit.SCALAR_MEMORY, opcode, (result,), (self._arguments, var.value.offset))
        if var.value.offset < _PRELOADED_BYTES:
            self.prologue.append(load)
            self._variables[var] = result
        else:
            self.emit(load)
        return result

    def _select(self, condition: Expr, a: Expr, b: Expr) -> Register:
        if condition.stage > Stage.UNIFORM or not self._are_scalar(a, b):
            return self.arithmetic("v_cndmask_b32", Register.fresh("v"), b, a, condition)
        self.set_scc(condition)
        self.scalar("s_cselect_b32", result := Register.fresh("s"), self.value(a), self.value(b))
        return result

    def _condition(self, x: Expr) -> Register:
        mask, lanes = self.mask(), self.target.wave_size
        if x.op not in COMPARISONS:
            op = {"eq": "xnor", "ne": "xor"}.get(x.op, x.op)
            self.scalar(f"s_{op}_b{lanes}", mask, *map(self.value, x.args))
        elif x.args[0].dtype.is_integer and self._are_scalar(*x.args):
            self.set_scc(x)
            self.scalar(f"s_cselect_b{lanes}", mask, -1, 0)
        else:
            op = "neq" if x.op == "ne" and x.args[0].dtype.is_float else x.op
            self.arithmetic(f"v_cmp_{op}_{_name(x.args[0].dtype)}", mask, *x.args)
        return mask

    def _integer(self, x: Expr) -> Value:
        if x.op == "neg":
            return self.value(0 - x.args[0])
        if x.dtype.bits == 64 and x.op == "add":
            return self._add_wide(x, Register.fresh("s", 2))
        if x.dtype.bits == 64 or x.op not in _INTEGER:
            raise GraphError(f"{self.target} has no {x.op} for {x.dtype}")
        names = _ARITHMETIC_SHIFT if x.op == "shr" and x.dtype is i32 else _INTEGER[x.op]
        scalar, vector = (name.replace("*", _name(x.dtype)[0]) for name in names)
        if not self._are_scalar(*x.args):
            return self.arithmetic(vector, Register.fresh("v"), *x.args[:: -1 if "rev" in vector else 1])
        self.scalar(scalar, result := Register.fresh("s"), *map(self.value, x.args))
        return result

    def _add_wide(self, x: Expr, result: Register) -> Register:
        """Into `result` if the sum is scalar."""
        a, b = x.args
        if max(a.stage, b.stage) > Stage.UNIFORM or not self._are_scalar(*halves(a), *halves(b)):
            (a0, a1), (b0, b1) = halves(a), halves(b)
            return self.gather((a0 + b0, select(a0 + b0 < b0, a1 + b1 + 1, a1 + b1)), "v")
        for i, opcode in enumerate(("s_add_u32", "s_addc_u32")):
            self.scalar(opcode, result.part(i), self.value(halves(a)[i]), self.value(halves(b)[i]))
        return result

    def _float(self, x: Expr) -> Value:
        result, name = _fresh("v", x.dtype), _name(x.dtype)
        match x.op, x.args:
            case "neg" | "abs", (a,):
                *low, high = halves(a) if a.dtype is f64 else (bitcast(a, u32),)
                high = high ^ 2**31 if x.op == "neg" else high & 2**31 - 1
                return self.value(join(low[0], high) if low else high)
            case "sub", (a, b) if x.dtype is f64:
                return self.arithmetic("v_add_f64", result, a, b, negated=[1])
            case "min" | "max", (a, b):  # these pass NaN on. gfx950 has no form with two operands
                return self.arithmetic(f"v_{x.op}imum3_{name}", result, *self._three_terms(x) or (a, b, b))
            case "fast_min" | "fast_max", _ if x.dtype is f32 and (terms := self._three_terms(x)):
                return self.arithmetic(f"v_{_FLOAT[x.op]}3_{name}", result, *terms)
            case "div", (a, b):
                return self._divide(self.register(a, "v"), self.register(b, "v"), x.dtype)
        table = _FLOAT | _SINGLE if x.dtype is f32 else _FLOAT
        if x.op not in table:
            raise GraphError(f"{self.target} has no {x.op} for {x.dtype}")
        return self.arithmetic(f"v_{table[x.op]}_{name}", result, *self._with_own_literals(x))

    def _three_terms(self, x: Expr) -> tuple[Expr, ...]:
        """Of an operation on another like it, unless that is at hand. A constant would need a register."""
        for inner, other in (x.args, x.args[::-1]):
            terms = (*inner.args, other)
            if inner.op == x.op and not self.is_at_hand(inner) and all(term.stage == Stage.LANE for term in terms):
                return terms
        return ()

    def _with_own_literals(self, x: Expr) -> list[Expr]:
        """An f64 constant is loaded anew just before each use: a few polynomials would fill the scalar registers."""
        if x.dtype is not f64:
            return list(x.args)
        for arg in x.args:
            if arg.op != "const":
                self.value(arg)
        return [node("literal", (x,), f64, i) if arg.op == "const" else arg for i, arg in enumerate(x.args)]

    def _divide(self, a: Register, b: Register, dtype: DType) -> Register:
        """Correctly rounded: scale both away from the ends of the range, refine by Newton's method, scale back."""

        def step(name: str, *operands: Register | Negated | str) -> Register:
            return self.vector(f"v_{name}_{dtype}", _fresh("v", dtype), *operands)

        below, above = _fresh("v", dtype), _fresh("v", dtype)
        for result, flag, source in ((below, self.mask(), b), (above, self.vcc, a)):
            self.emit(
                Instruction(Unit.VECTOR, f"v_div_scale_{dtype}", (result, flag), (source, b, a), "", (self.exec,))
            )
        inverse = step("rcp", below)
        for _ in range(dtype.bits // 32):
            inverse = step("fma", step("fma", Negated(below), inverse, "1.0"), inverse, inverse)
        quotient = step("mul", above, inverse)
        if dtype is f32:
            quotient = step("fma", step("fma", Negated(below), quotient, above), inverse, quotient)
        operands, scaled = (step("fma", Negated(below), quotient, above), inverse, quotient), _fresh("v", dtype)
        self.emit(Instruction(Unit.VECTOR, f"v_div_fmas_{dtype}", (scaled,), operands, "", (self.exec, self.vcc)))
        return step("div_fixup", scaled, b, a)


def _fresh(file: File, dtype: DType) -> Register:
    return Register.fresh(file, dtype.bits // 32)


def _name(dtype: DType) -> str:
    return f"{dtype.name[0]}{dtype.bits}"


def _conversion(x: Expr) -> str:
    if x.op == "convert":
        return f"v_cvt_{x.dtype}_{x.args[0].dtype}"
    narrow = {"e4m3": "fp8", "e5m2": "bf8"}.get(x.value.name[:4], x.value.name)
    kind = {"round_pair": "pk_", "round_randomly": "sr_"}.get(x.op, "")
    return f"v_cvt_f32_{narrow}" if x.op == "widen" else f"v_cvt_{kind}{narrow}_f32"
