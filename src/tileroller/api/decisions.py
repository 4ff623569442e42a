"""Remembering what a slow function makes of some sizes, for all sizes that it would treat alike.

The function runs once on watched numbers. Its tape becomes a path: Python code that asks the same questions, and then
puts the result together. Where an answer differs, the code says which, and another path may start there.

    m == 1? no -> m <= 2048? yes -> result
        | yes          | no
        path           path
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tileroller.expr.script import Script, Term, function_of, tuple_of
from tileroller.expr.watched import Tape, Watched

_Result = TypeVar("_Result")
_Exit = tuple[int, Any]  # the number of a question, and the other answer


class _Path(NamedTuple):
    follow: Callable[[Sequence[int]], tuple[_Exit | None, Any]]
    answers: list[tuple[Term, Any]]
    exits: dict[Hashable, "_Path"]


_FAULTS = ArithmeticError, ValueError  # which the slow function will meet too
_START, _FAULT = (-1, None), (0, ArithmeticError)


class Decisions(Generic[_Result]):
    """Any thread may `find` while one learns."""

    def __init__(self) -> None:
        self._script, self._first = Script(), dict[Hashable, _Path]()

    def find(self, numbers: Sequence[int]) -> _Result | None:
        path = self._first.get(_START)
        while path:
            follow, _, exits = path
            try:  # `_follow`, without the call
                left_at, result = follow(numbers)
            except _FAULTS:
                left_at = _FAULT
            if not left_at:
                found: _Result = result
                return found
            path = exits.get(left_at)
        return None

    def learn(self, numbers: Sequence[int], decide: Callable[[Sequence[int]], _Result]) -> _Result:
        """The result may have the numbers, and what is computed of them, in tuples, lists and dicts only."""
        tape = Tape(self._script)
        watched = [tape.watch(number, place) for place, number in enumerate(numbers)]
        try:
            result = decide(watched)
        except TypeError:  # they have gone where they cannot be watched, so the path will serve these numbers alone
            tape.answers.clear()
            result = decide([int(number) for number in watched])
        self._add(numbers, tape.answers, result)
        found = self.find(numbers)
        assert found is not None
        return found

    def _add(self, numbers: Sequence[int], answers: dict[Term, Any], result: _Result) -> None:
        """Where these numbers leave the known paths. What was asked on the way there is not asked again."""
        exits, asked = self._first, set[Term]()
        left_at: _Exit | None = _START
        while left_at and (path := exits.get(left_at)):
            exits, (left_at, _) = path.exits, _follow(path, numbers)
            if left_at and left_at is not _FAULT:
                asked.update(question for question, _ in path.answers[: left_at[0] + 1])
        if left_at:
            own = [(question, answer) for question, answer in answers.items() if question not in asked]
            tests = (_test(number, *pair) for number, pair in enumerate(own))
            exits[left_at] = _Path(function_of([*tests, Term("return None, {}", (_rebuilt(result),))]), own, {})


def _follow(path: _Path, numbers: Sequence[int]) -> tuple[_Exit | None, Any]:
    try:
        return path.follow(numbers)
    except _FAULTS:
        return _FAULT, None


def _test(number: int, question: Term, answer: Any) -> Term:
    if isinstance(answer, bool):
        return Term(f"if {'not ' * answer}{{}}: return ({number}, {not answer}), None", (question,))
    # In a tuple it stays out of the text, so paths that differ only in such answers are compiled once.
    return Term(f"if {{0}} != {{1}}[0]: return ({number}, {{0}}), None", (question, (answer,)))


def _rebuilt(thing: Any) -> Any:
    """A term that makes it anew, or itself if nothing in it is watched."""
    if type(thing) is Watched:
        return thing.term
    if not isinstance(thing, tuple | list | dict):
        return thing
    items = [_rebuilt(item) for item in (thing.values() if isinstance(thing, dict) else thing)]
    if not any(isinstance(item, Term) for item in items):
        return thing
    if isinstance(thing, dict):
        entries = (x for pair in zip(thing, items, strict=True) for x in pair)
        return Term("{{" + "{}: {}, " * len(items) + "}}", tuple(entries))
    if isinstance(thing, list):
        return Term("[" + "{}, " * len(items) + "]", tuple(items))
    if type(thing) is tuple:
        return tuple_of(items)
    return Term("{}({}, {})", (tuple.__new__, type(thing), tuple_of(items)))  # which takes half of a NamedTuple's time
