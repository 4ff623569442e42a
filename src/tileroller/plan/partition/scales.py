"""An operand that the kernel itself quantises is stored, and then multiplied as a quantised argument is."""

from dataclasses import replace

from tileroller.expr import Expr, apply_scale, ceil_div
from tileroller.program.indexing import in_blocks
from tileroller.program.stages import DEPTH, Memory, Reduce, read, reads


def is_being_quantized(operand: Expr) -> bool:
    scales = operand.args[1:] if operand.op == "scaled" and operand.args[0].dtype.bits == 8 else ()
    return any(isinstance(x.value, Reduce) and DEPTH in x.variables for x in reads(scales))


def with_stored_blocks(operand: Expr, length: Expr) -> Expr:
    """Scales in a temporary are read at `k // block`. They get an indexing that says so, as an argument's have."""

    def indexed(x: Expr) -> Expr:
        if not isinstance(memory := x.value, Memory) or memory.indexing or x.args[-1].op != "floordiv":
            return x
        place, block = x.args[-1].args
        if (
            place is not DEPTH
            or block.op != "const"
            or memory.shape[-1] not in (length // block, ceil_div(length, block))
        ):
            return x
        whole = replace(memory, shape=(*memory.shape[:-1], length), indexing=in_blocks(1, int(block)))
        return read(whole, [*x.args[1:-1], DEPTH], x.args[0])

    return apply_scale(operand.args[0], *map(indexed, operand.args[1:])) if operand.op == "scaled" else operand
