"""Numbers that note what is asked of them.

Code that runs on these leaves a tape: each comparison that it made, and each value that it needed as it is. For other
numbers that give the same answers, that code takes the same steps, and so need not run again.
"""

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NoReturn, TypeVar, cast

from tileroller.expr.node import Expr
from tileroller.expr.script import Script, Term, python_type
from tileroller.expr.traversal import evaluate

_Answer = TypeVar("_Answer", bound=Hashable)
_Method = Callable[["Watched", Any], Any]


class Tape:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.answers: dict[Term, Any] = {}  # in the order of asking

    def watch(self, number: int, place: int) -> int:
        """In the type that it passes for."""
        return cast(int, Watched(number, self.script.given(place), self))

    def note(self, question: Term, answer: _Answer) -> _Answer:
        self.answers[question] = answer
        return answer


def unwatched(number: Any) -> Any:
    """Its value, with nothing noted."""
    return number.value if type(number) is Watched else number


def _operand(number: Any) -> Any:
    return number.term if type(number) is Watched else number


def _both_ways(method: Callable[["Watched", Any, Any], Any]) -> tuple[_Method, _Method]:
    return (lambda own, other: method(own, own, other)), (lambda own, other: method(own, other, own))


def _arithmetic(function: Callable[[Any, Any], Any], sign: str) -> tuple[_Method, _Method]:
    def method(own: "Watched", a: Any, b: Any) -> Any:
        if not all(type(x) in (Watched, int, float, bool) for x in (a, b)):
            return function(*map(_pinned, (a, b)))
        term = own.tape.script.term(f"{{}} {sign} {{}}", _operand(a), _operand(b))
        try:
            value = function(unwatched(a), unwatched(b))
        except (ArithmeticError, ValueError):
            return function(*map(_pinned, (a, b)))  # the caller may catch it
        if sign == "**" or (sign in ("/", "//", "%", "<<", ">>") and type(b) is Watched):
            own.tape.note(own.tape.script.term("{} is not None", term), True)  # it may fail, even if it is never used
        return Watched(value, term, own.tape)

    return _both_ways(method)


def _comparison(function: Callable[[Any, Any], bool], sign: str) -> _Method:
    def method(own: "Watched", other: Any) -> Any:
        if type(other) not in (Watched, int, float, bool):
            return function(_pinned(own), other)
        if type(other) is Watched and other.term is own.term and type(own.value) is int:
            return function(0, 0)
        question = own.tape.script.term(f"{{}} {sign} {{}}", own.term, _operand(other))
        return own.tape.note(question, function(own.value, unwatched(other)))

    return method


def _pinned(number: Any) -> Any:
    return number.tape.note(number.term, number.value) if type(number) is Watched else number


class Watched:
    """It is an int or a float in all but `type`.

    It cannot be hashed or given to NumPy, so it never ends up in a cache or in an expression. Use `int` there.
    """

    __slots__ = ("tape", "term", "value")
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None

    def __init__(self, value: Any, term: Term, tape: Tape) -> None:
        self.value, self.term, self.tape = value, term, tape

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    __add__, __radd__ = _arithmetic(operator.add, "+")
    __sub__, __rsub__ = _arithmetic(operator.sub, "-")
    __mul__, __rmul__ = _arithmetic(operator.mul, "*")
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, "/")
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, "//")
    __mod__, __rmod__ = _arithmetic(operator.mod, "%")
    __pow__, __rpow__ = _arithmetic(operator.pow, "**")
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, "<<")
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, ">>")
    __and__, __rand__ = _arithmetic(operator.and_, "&")
    __or__, __ror__ = _arithmetic(operator.or_, "|")
    __xor__, __rxor__ = _arithmetic(operator.xor, "^")
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")
    __eq__ = _comparison(operator.eq, "==")

    def __bool__(self) -> bool:
        return self.tape.note(self.term, self.value) if type(self.value) is bool else not self == 0  # noqa: SIM201

    def __neg__(self) -> "Watched":
        return Watched(-self.value, self.tape.script.term("-{}", self.term), self.tape)

    def __abs__(self) -> "Watched":
        return Watched(abs(self.value), self.tape.script.call(abs, self.term), self.tape)

    def __round__(self) -> int:
        return int(coarsely(round, self))

    def bit_length(self) -> int:
        return coarsely(int.bit_length, self)

    def bit_count(self) -> int:
        return coarsely(int.bit_count, self)

    def __index__(self) -> int:
        return operator.index(_pinned(self))

    def __int__(self) -> int:
        return int(_pinned(self))

    def __float__(self) -> float:
        return float(_pinned(self))

    def __repr__(self) -> str:
        return repr(_pinned(self))

    def __format__(self, style: str) -> str:
        return format(_pinned(self), style)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("NumPy cannot take a watched number; give it the int() of one")


def coarsely(function: Callable[..., _Answer], *numbers: Any) -> _Answer:
    """A pure function that gives the same for many numbers. Only its result is noted, not what it asks on the way."""
    tape = next((x.tape for x in numbers if type(x) is Watched), None)
    answer = function(*map(unwatched, numbers))
    return tape.note(tape.script.call(function, *map(_operand, numbers)), answer) if tape else answer


def value_of(x: Expr, values: Mapping[str, Any]) -> Any:
    """`evaluate`, as a Python number. It is watched if its variables are."""
    own = {var.value: values[var.value] for var in x.variables}
    value = python_type(x)(evaluate(x, {name: unwatched(number) for name, number in own.items()}))
    if tape := next((number.tape for number in own.values() if type(number) is Watched), None):
        term = tape.script.formula(x, lambda name: _operand(own[name]))
        assert isinstance(term, Term)
        return Watched(value, term, tape)
    return value
