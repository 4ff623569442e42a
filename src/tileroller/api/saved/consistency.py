"""That the parts of a file belong together: a call can give each value that its formulas and its code need."""

from collections.abc import Iterable

from tileroller.api.saved.contents import Contents, needed_values
from tileroller.api.saved.interface import Interface, Range
from tileroller.errors import Error
from tileroller.expr import Expr


def check_consistent(contents: Contents) -> None:
    interface = contents.interface
    sizes = _sizes(interface)
    _check_results(interface)
    addresses = {array.name for array in interface.arrays}
    strides = {x.stride_name(d) for x in interface.arrays for d, s in enumerate(x.strides) if isinstance(s, Range)}
    formulas = [x for condition in interface.conditions for x in (condition.test, condition.unless)]
    formulas += [*interface.in_place.values(), *contents.temporaries.values()]
    for step in contents.steps:
        formulas += [step.is_skipped, *step.values.values(), *(offset for _, offset in step.views.values())]
    _check_known("a formula", _names(formulas), sizes | addresses | strides)

    addresses |= contents.temporaries.keys()
    numbers = _numbers(interface, sizes | addresses | strides.union(*(step.own_values for step in contents.steps)))
    for step in contents.steps:
        arrays = {array for array, _ in step.views.values()}.union(*step.copied)
        _check_known("a step", arrays, addresses)
        _check_known("its code", needed_values(step.code), step.own_values | addresses | numbers)


def _sizes(interface: Interface) -> set[str]:
    free = {size.name for size in interface.sizes if size.equals is None}
    given = {size.value for array in interface.arguments for size in array.shape if size.op == "var"}
    _check_known("a size", free | _names(size.equals for size in interface.sizes if size.equals is not None), given)
    for array in interface.arrays:
        if len(array.shape) != len(array.strides) or _names(array.shape) - free:
            raise Error(f"the shape and strides of {array.label} do not fit together")
    return free


def _check_results(interface: Interface) -> None:
    if not interface.results or sum(len(x.arrays) if x else 1 for x in interface.recipes) != len(interface.results):
        raise Error("the interface should have results: one for each array returned, or that a Quantized is made of")


def _numbers(interface: Interface, taken: set[str]) -> set[str]:
    numbers: set[str] = set()
    for p in interface.parameters:
        if [bool(p.arrays), bool(p.number), p.constant is not None].count(True) != 1 or p.constant == "":
            raise Error(f"the parameter {p.name} should be one of an array, a number and a constant")
        if p.number and p.value_name in taken | numbers:
            raise Error(f"its code takes the parameter {p.name} for another value of that name; save it again")
        numbers |= {p.value_name} if p.number else set()
    return numbers


def _names(formulas: Iterable[Expr]) -> set[str]:
    return {var.value for x in formulas for var in x.variables}


def _check_known(user: str, needed: set[str], known: set[str]) -> None:
    if unknown := needed - known:
        raise Error(f"{user} needs the value {min(unknown)!r}, which its interface lacks")
