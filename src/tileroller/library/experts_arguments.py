"""What `grouped_matmul` and `moe` ask of their arguments."""

from tileroller.expr import Expr
from tileroller.numerics.types import i32
from tileroller.tracing.array import Array
from tileroller.tracing.recording import refuse, sizes


def check_grouped(a: Array, b: Array, ends: Array) -> int:
    """Returns the size that `ends` cuts up."""
    if not all(isinstance(x, Array) for x in (a, b)) or a.ndim != 2 or b.ndim not in (2, 3):
        refuse(f"a is {a!r:.60} and b is {b!r:.60}; give [T, K] and [E, K, N], or [M, T] and [T, N]")
    known: dict[str, Expr] = {}
    _fit("a", a, "TK" if b.ndim == 3 else "MT", known)
    _fit("b", b, "EKN" if b.ndim == 3 else "TN", known)
    _fit("ends", ends, "E", known, integers=True)
    if not sizes().holds((known["E"] > 0) & (known["T"] <= i32.largest)):
        refuse(
            f"ends is {ends!r}, for {sizes().of(known['T'])} rows; give one group at least, and fewer than 2^31 rows"
        )
    return a.shape[b.ndim == 2]


def check_layer(
    x: Array,
    gate_up: Array,
    down: Array,
    experts: Array,
    weights: Array,
    activation: object,
    gate_up_bias: Array | None,
    down_bias: Array | None,
) -> None:
    known: dict[str, Expr] = {}
    _fit("x", x, "TH", known)
    _fit("gate_up", gate_up, "EGH", known)
    _fit("down", down, "EHI", known)
    _fit("experts", experts, "Tk", known, integers=True)
    _fit("weights", weights, "Tk", known)
    for name, bias, letters in (("gate_up_bias", gate_up_bias, "EG"), ("down_bias", down_bias, "EH")):
        if bias is not None:
            _fit(name, bias, letters, known)
    if activation is None and not sizes().unify(known["G"], 2 * known["I"]):
        refuse(f"gate_up is {gate_up!r}; give each expert twice as many rows as down, {down!r}, has columns")
    if activation is not None and not callable(activation):
        refuse(f"activation is {activation!r:.60}; give a function from [..., 2I] to [..., I]")
    if not sizes().holds((known["E"] > 0) & (known["T"] * known["k"] <= i32.largest)):
        refuse(f"gate_up is {gate_up!r} and experts {experts!r}; give one expert at least, and fewer than 2^31 choices")


def check_activated(activated: object, hidden: Array, down: Array) -> Array:
    wanted = hidden.sizes[0], down.sizes[-1]
    if not isinstance(activated, Array) or activated.ndim != 2 or not all(map(sizes().unify, activated.sizes, wanted)):
        refuse(f"activation makes {activated!r:.60} of {hidden!r}, and down needs {tuple(map(sizes().of, wanted))}")
    return activated


def _fit(name: str, array: Array, letters: str, known: dict[str, Expr], *, integers: bool = False) -> None:
    """Each letter stands for one size in all arguments."""
    earlier = dict(known)
    fits = isinstance(array, Array) and array.ndim == len(letters) and (array.dtype.is_integer or not integers)
    if not fits or not all(
        sizes().unify(known.setdefault(x, size), size) for x, size in zip(letters, array.sizes, strict=True)
    ):
        wanted = ", ".join(str(sizes().of(known[x])) if x in earlier else x.replace("G", "2I") for x in letters)
        refuse(f"{name} is {array!r:.60}; give {'integers' if integers else 'an array'} of shape [{wanted}]")
