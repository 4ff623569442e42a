"""NumPy arrays: AMD's code runs on the emulator, and any other target's graph on the interpreter."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.codegen import Code
from tileroller.emulator import Memory, Program
from tileroller.emulator import Statistics as Statistics
from tileroller.errors import Error
from tileroller.graph.interpreter import Bytes
from tileroller.numerics.types import DType, as_dtype
from tileroller.program.tensor import Strided
from tileroller.runtime.device import Allocator, Launchable, Launcher, LaunchValues
from tileroller.runtime.interpreted import InterpretedLaunch, Sample
from tileroller.runtime.packing import ArgumentBlock
from tileroller.targets import Target, find_target

_program = lru_cache(maxsize=32)(Program)


def describe(array: NDArray[Any]) -> Strided:
    if not array.dtype.isnative:
        raise Error(f"an array of {array.dtype} is in the other byte order; convert it with astype")
    return Strided(array.shape, as_dtype(array.dtype), tuple(8 * stride for stride in array.strides), array.ctypes.data)


def spanned_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """From the array's first byte to its last, in place."""
    first, end = describe(array).extent()
    interface = {
        "shape": (end - first,),
        "typestr": "|u1",
        "data": (array.ctypes.data + first, not array.flags.writeable),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def bytes_of(array: NDArray[Any]) -> Bytes:
    return Bytes(spanned_bytes(array), origin=-describe(array).extent()[0])


def _has_emulator(target: Target) -> bool:
    return target.language == "amdgpu"


@dataclass(frozen=True)
class Emulator:
    """`sample` picks the workgroups to run, given their number. `seed` and `resident` are the emulator's own."""

    sample: Sample | None = None
    seed: int = 0
    resident: int | None = None
    log: Callable[[Statistics], object] | None = None  # of each launch

    def __str__(self) -> str:
        return "emulator"

    @property
    def default_target(self) -> Target:
        return find_target("gfx950")

    def capacity(self, code: Code) -> int:
        """Only ptxas knows the occupancy of PTX, and a result must not depend on whether that is installed."""
        return code.target.compute_units * (code.occupancy() if _has_emulator(code.target) else 1)

    def check(self, target: Target) -> None:
        """Every target runs here."""

    def allocator(self, shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False) -> Allocator:
        def allocate() -> tuple[NDArray[Any], int]:
            try:
                array = (np.zeros if zeroed else np.empty)(shape, dtype.numpy)
            except (MemoryError, ValueError):
                raise Error(f"a result of {dtype}{list(shape)} does not fit in memory; compute it in parts") from None
            return array, array.ctypes.data

        return allocate

    def launcher(self, kernel: Launchable, fixed: LaunchValues, tensors: Sequence[str], written: int) -> Launcher:
        if _has_emulator(kernel.code.target):
            return self._emulating(kernel.code, fixed, tensors, written)
        interpreted = InterpretedLaunch(kernel, fixed, self.sample)

        def launch(changing: LaunchValues, arrays: Iterable[NDArray[Any]]) -> None:
            memory = {name: bytes_of(getattr(x, "array", x)) for name, x in zip(tensors, arrays, strict=True)}
            for name, address in changing.items():
                if (base := name.partition(".view")[0]) != name:
                    memory[name] = Bytes(memory[base].data, memory[base].origin + address - changing[base])
            interpreted.launch(changing, memory)

        return launch

    def _emulating(self, code: Code, fixed: LaunchValues, tensors: Sequence[str], written: int) -> Launcher:
        block, program, lock = ArgumentBlock(code.launch, fixed), _program(code.assembly), Lock()

        def launch(changing: LaunchValues, arrays: Iterable[NDArray[Any]]) -> Statistics:
            memory = Memory()
            for number, (name, array) in enumerate(zip(tensors, arrays, strict=True)):
                memory.map(
                    spanned_bytes(getattr(array, "array", array)), writable=number >= len(tensors) - written, name=name
                )
            scratch = {}
            for name, size, is_kept in block.scratch:
                scratch[name] = memory.map(np.full(size, 0 if is_kept else 0xFF, np.uint8), writable=True, name=name)
            with lock:
                block.update({**changing, **scratch})
                arguments = bytes(block.data)
            chosen = self.sample(block.grid) if self.sample else None
            statistics = program.run(
                (block.grid, 1, 1), arguments, memory, workgroups=chosen, seed=self.seed, resident=self.resident
            )
            if self.log:
                self.log(statistics)
            return statistics

        return launch
