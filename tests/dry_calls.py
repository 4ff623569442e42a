"""Calls that compile and run nothing, and tell all that they would have done. Their arrays have no memory."""

from math import prod
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import tileroller as tr
from tileroller.api import building
from tileroller.api.decisions import Decisions
from tileroller.api.kernel import _Function
from tileroller.errors import Unfit
from tileroller.runtime.emulated import Emulator

_APART = 2**48


class _Hollow(np.ndarray):
    def __repr__(self):
        """The report of a failure must not read its elements."""
        return f"<hollow {self.dtype}{list(self.shape)}, strides {self.strides}>"

    __str__ = __repr__


def hollow(shape, dtype=np.float16, *, number=0, strides=None, offset=0):
    """Arrays with different numbers lie apart. The strides and the offset are in elements."""
    dtype = np.dtype(dtype)
    strides = [prod(shape[d + 1 :]) for d in range(len(shape))] if strides is None else strides
    interface = {
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.itemsize for stride in strides),
        "typestr": f"|V{dtype.itemsize}",
        "data": ((number + 1) * _APART + offset * dtype.itemsize, False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype, _Hollow)


class _Code(NamedTuple):
    problem: object
    plan: object
    copies: tuple = ()

    def after(self, copies):
        return self._replace(copies=copies)


def _code(problem, plan):
    if plan.tile[:2] == (64, 64) and not plan.chain:  # so that some first choices give way, as in code generation
        raise Unfit("this tile is said not to fit")
    return _Code(problem, plan)


class DryRuns:
    """While it is installed, NumPy's device only takes notes."""

    def __init__(self, monkeypatch):
        self.traces = self.lessons = 0
        self.escapes = []  # where watched numbers went that they cannot go
        self._notes = []
        monkeypatch.setattr(building, "_code", _code)
        monkeypatch.setattr(Emulator, "capacity", lambda device, code: 132)
        monkeypatch.setattr(Emulator, "allocator", self._allocator)
        monkeypatch.setattr(Emulator, "launcher", self._launcher)
        signature, learn = _Function.signature, Decisions.learn

        def counted_signature(*arguments):
            self.traces += 1
            return signature(*arguments)

        def counted_learn(decisions, numbers, decide):
            def watched(own):
                try:
                    return decide(own)
                except TypeError as error:
                    self.escapes.append(error)
                    raise

            self.lessons += 1
            return learn(decisions, numbers, watched)

        monkeypatch.setattr(_Function, "signature", counted_signature)
        monkeypatch.setattr(Decisions, "learn", counted_learn)

    def _allocator(self, shape, dtype):
        def allocate():
            self._notes.append((shape, dtype))
            array = hollow(shape, dtype.numpy, number=100 + len(self._notes))
            return array, array.ctypes.data

        return allocate

    def _launcher(self, kernel, fixed, tensors, written):
        assert all(type(value) is int for value in fixed.values())
        return lambda changing, arrays: self._notes.append((kernel, fixed, changing, tensors, written))

    def outcome(self, kernel, *args, **kwargs):
        """The arrays that it makes, and its launches with their kernels, schedules and values; or else its error."""
        self._notes = []
        try:
            returned = kernel(*args, **kwargs)
        except (tr.Error, ArithmeticError, KeyError) as error:
            return type(error), str(error)
        return self._notes, [(type(x), x.shape) for x in (returned if isinstance(returned, tuple) else [returned])]

    def first_outcome(self, kernel, *args, **kwargs):
        """As if no call had come before."""
        return self.outcome(tr.kernel(kernel.__wrapped__), *args, **kwargs)
