"""Expressions as text."""

from tileroller.expr.node import Expr

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip
_LONGEST = 400  # shared subexpressions are written out each time, which can double with every level


def show(root: Expr) -> str:
    done: dict[Expr, str] = {}

    def operand(x: Expr) -> str:
        while x.op == "assume":
            x = x.args[0]
        return f"({visit(x)})" if x.op in _INFIX or x.op == "sum" else visit(x)

    def spell(x: Expr) -> str:
        match x.op:
            case "const":
                return str(x.value)
            case "var":
                return f"%{x.value}" if isinstance(x.value, int) else str(x.value)
            case "assume":
                return visit(x.args[0])
            case "sum":
                parts = [f"{c}*{operand(atom)}" for atom, c in zip(x.args, x.value, strict=False)]
                parts = [part.removeprefix("1*") for part in parts] + [str(x.value[-1])] * bool(x.value[-1])
                return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ")
            case op if op in _INFIX:
                return f" {_INFIX[op]} ".join(map(operand, x.args))
        name = {"convert": x.dtype.name, "bitcast": f"as_{x.dtype.name}"}.get(x.op, x.op)
        return f"{name}({', '.join(map(visit, x.args))})"

    def visit(x: Expr) -> str:
        if x not in done:
            spelled = spell(x)
            done[x] = spelled if len(spelled) <= _LONGEST else f"{x.op}(…)"
        return done[x]

    return visit(root)
