"""The kinds of value that a flag or a key can have. Each is read from text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from tileroller.errors import Error
from tileroller.numerics.types import f32
from tileroller.targets import find_target


@dataclass(frozen=True)
class ValueType:
    form: str  # for --help
    parse: Callable[[str], Any]  # raises ValueError, or an Error that says more
    advice: str
    bare: str | None = None  # what a flag stands for when it has no value

    def read(self, text: str, where: str) -> Any:
        try:
            return self.parse(text.strip())
        except ValueError:
            raise Error(f"{where} is {text!r:.60}; use {self.advice}") from None
        except Error as error:
            raise Error(f"{where}: {error}") from None


def folded(name: str) -> str:
    """Names are the same whatever their letter case, hyphens and underscores."""
    return re.sub("[-_]", "", name.lower())


def suggestion(name: str, known: Iterable[str]) -> str:
    spellings = {folded(word): word for word in known}
    nearest = get_close_matches(folded(name)[:80], spellings, n=1, cutoff=0.5)
    return f"; did you mean {spellings[nearest[0]]}?" if nearest else "; `tileroller gemm --help` lists them all"


def whole(least: int, most: int = 2**40) -> ValueType:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,18}(\.0+)?", text) or not least <= int(text.partition(".")[0]) <= most:
            raise ValueError
        return int(text.partition(".")[0])

    return ValueType("N", parse, f"a whole number from {least}" + f" to {most}" * (most < 2**40))


def count_or(*nothing: int, most: int = 2**20) -> ValueType:
    """A positive number, or one of those that leave the choice open, which is read as None."""

    def parse(text: str) -> int | None:
        number = whole(min(nothing), most).parse(text)
        if number < 1 and number not in nothing:
            raise ValueError
        return None if number in nothing else int(number)

    return ValueType("N", parse, f"a whole number from 1 to {most}, or {nothing[0]} to leave it open")


def one_of(*names: str, bare: str | None = None, **others: str) -> ValueType:
    """`others` are further spellings."""
    spellings = {folded(spelling): name for spelling, name in [*zip(names, names, strict=True), *others.items()]}

    def parse(text: str) -> str:
        if folded(text) not in spellings:
            raise ValueError
        return spellings[folded(text)]

    return ValueType("|".join(names), parse, f"one of {', '.join(names)}", bare)


_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def switch_or(off: str, on: str, *more: str) -> ValueType:
    """A choice that was a boolean in the older client."""
    return one_of(off, on, *more, bare=on, **{word: on if truth else off for word, truth in _TRUTH.items()})


def numbers(form: str, *lengths: int, least: int = 1) -> ValueType:
    """Such as 64x64x32, 128,2 or 64x4/32x8."""

    def parse(text: str) -> tuple[int, ...]:
        parts = re.split("[xX×,/]", text) if text else []
        if len(parts) not in lengths:
            raise ValueError
        return tuple(whole(least).parse(part.strip()) for part in parts)

    return ValueType(form, parse, f"whole numbers in the form {form}")


def letters(allowed: str) -> ValueType:
    def parse(text: str) -> str:
        if set(text.upper()) - set(allowed):
            raise ValueError
        return text.upper()

    return ValueType(allowed, parse, f"any of the letters {allowed}")


def _boolean(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError
    return _TRUTH[text.lower()]


def _real(text: str) -> float:
    if not abs(number := float(text)) <= f32.largest:
        raise ValueError
    return number


def _mapping(text: str) -> tuple[int, int | None]:
    dimension, group = text.split(",")
    return whole(-1, 1).parse(dimension.strip()), count_or(-1).parse(group.strip())


def _architecture(text: str) -> str | None:
    return None if text.lower() == "gfxunknown" else find_target(text).name


class Initialisation(NamedTuple):
    mode: str
    mean: float = 0
    deviation: float = 1

    def __str__(self) -> str:
        return self.mode + f"({self.mean}, {self.deviation})" * (self.mode == "NormalFromFloat")


_MODE = one_of("Bounded", "BoundedAlternatingSign", "Unbounded", "Identity", "Ones", "Zeros", "TrigonometricFromFloat")


def _initialisation(text: str) -> Initialisation:
    if found := re.fullmatch(r"NormalFromFloat\s*\(([^,]*),([^,]*)\)", text, re.IGNORECASE):
        return Initialisation("NormalFromFloat", *map(_real, found.groups()))
    return Initialisation(_MODE.parse(text))


BOOLEAN = ValueType("", _boolean, "true or false", bare="true")
REAL = ValueType("X", _real, "a number within the range of float, such as 0.5")
TEXT = ValueType("TEXT", str, "text")
MAPPING = ValueType("DIM,VALUE", _mapping, "0 or 1 and the tiles in a group, as in 0,6; or -1,-1 to leave them open")
ARCHITECTURE = ValueType("TARGET", _architecture, "a target")
INITIALISATION = ValueType("MODE", _initialisation, f"{_MODE.advice}, NormalFromFloat(mean, deviation)")
