"""What Python and NumPy may ask of an array, and a kernel cannot do."""

from collections.abc import Callable
from typing import Any, NoReturn

from tileroller.command.recording import refuse

_TOO_EARLY = "the function runs once, before any data is known"


def _refusal(message: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse(message)


class Unfusable:
    """The base of a traced value. Each refusal names the user's line."""

    __bool__ = _refusal(f"a traced value has no truth value: {_TOO_EARLY}; use tileroller.where, or pass a bool")
    __float__ = __index__ = _refusal(f"a traced value is not a number yet: {_TOO_EARLY}")
    __array__ = _refusal("NumPy cannot work on a traced value; use tileroller's functions")
    __getitem__ = _refusal("indexing cannot be fused; slice the array before passing it, which copies nothing")
    __setitem__ = __delitem__ = _refusal("a kernel cannot change its arguments; return a result, and call it with out=")
    __iter__ = __reversed__ = __contains__ = _refusal("a loop over an array cannot be fused; work on the whole array")
    __call__ = _refusal("a traced value cannot be called; .T needs no parentheses")
    __round__ = __trunc__ = __floor__ = __ceil__ = _refusal("rounding cannot be fused; astype(i32) truncates")
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __divmod__ = __rdivmod__ = _refusal(
        "// and % cannot be fused; do them before or after the kernel"
    )
    __rpow__ = __rlshift__ = __rrshift__ = _refusal("an exponent or a shift must be a number written in the function")

    def __format__(self, specification: str) -> str:
        return self.__float__() if specification else repr(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f".{name} cannot be fused; do it before or after the kernel")
