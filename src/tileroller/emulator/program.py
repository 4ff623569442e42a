"""A kernel that is ready to run."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from tileroller.emulator.memory.buffers import Buffer, Memory
from tileroller.emulator.memory.visibility import GlobalMemory
from tileroller.emulator.running.execution import Code
from tileroller.emulator.running.launch import Statistics, launch
from tileroller.emulator.running.workgroup import Workgroup
from tileroller.emulator.text.descriptor import Descriptor, read_descriptor
from tileroller.emulator.text.source import read_source
from tileroller.errors import EmulatorError

_ARGUMENT_ALIGNMENT = 16  # compilers widen the last load of the arguments up to this
_MOST_WORKGROUPS = 1 << 22
_MOST_PACKED_IDS = 1 << 16  # on gfx12, y and z each have half of ttmp7


class Program:
    """The one kernel of an assembly text. Every line is decoded here, whether or not it will run."""

    def __init__(self, assembly: str) -> None:
        source = read_source(assembly)
        self._descriptor = read_descriptor(source)
        self._code = Code(source, self._descriptor)
        self.target: str = source.target.name
        self.name: str = source.name
        self.metadata: dict[str, Any] = source.metadata
        self.workgroup_size: int = prod(self._descriptor.workgroup_shape)

    def run(
        self,
        grid: tuple[int, int, int],
        arguments: bytes,
        memory: Memory,
        *,
        workgroups: Sequence[int] | None = None,
        seed: int = 0,
        resident: int | None = None,
        dynamic_lds: int = 0,
    ) -> Statistics:
        """Runs a grid of workgroups, or those of it whose flat numbers (x fastest) are in `workgroups`.

        `seed` chooses the order in which they start and interleave, with at most `resident` under way at once.
        Each has `dynamic_lds` bytes of LDS after those that the descriptor asks for.
        """
        if len(grid) != 3 or not all(0 <= extent < 2**32 for extent in grid):
            raise EmulatorError(f"the grid {grid} must be three counts of workgroups")
        if resident is not None and resident < 1:
            raise EmulatorError(f"resident is {resident}, and must be at least 1")
        self._check_ids_fit(grid)
        descriptor = self._with_dynamic_lds(dynamic_lds)
        width, height, depth = map(int, grid)
        total = width * height * depth
        if workgroups is None and total > _MOST_WORKGROUPS:
            raise EmulatorError(f"the grid has {total} workgroups, and at most {_MOST_WORKGROUPS} can be emulated")
        numbers = range(total) if workgroups is None else [int(number) for number in workgroups]
        if workgroups is not None and len({number for number in numbers if 0 <= number < total}) != len(numbers):
            raise EmulatorError(f"the sample of workgroups must be different numbers below {total}")
        segment = self._argument_segment(arguments)
        global_memory = GlobalMemory([*memory.buffers, segment])

        def start(number: int) -> Workgroup:
            ids = number % width, number // width % height, number // (width * height)
            return Workgroup(number, ids, self._code, descriptor, global_memory, segment)

        with np.errstate(all="ignore"), closing(global_memory):
            return launch(start, numbers, total, seed, resident)

    def _check_ids_fit(self, grid: tuple[int, int, int]) -> None:
        if self._descriptor.mode.target.generation < 12:
            return
        for axis in self._descriptor.workgroup_id_sgprs.values():
            if axis and grid[axis] > _MOST_PACKED_IDS:
                raise EmulatorError(
                    f"the grid has {grid[axis]} workgroups along {'xyz'[axis]}, "
                    f"and {self.target} can number only {_MOST_PACKED_IDS}"
                )

    def _with_dynamic_lds(self, size: int) -> Descriptor:
        fixed = self._descriptor.lds_bytes
        room = self._descriptor.mode.target.lds_bytes - fixed
        if not 0 <= size <= room:
            raise EmulatorError(f"dynamic_lds is {size}, and {self.name} leaves room for 0 to {room} bytes")
        return replace(self._descriptor, lds_bytes=fixed + size)

    def _argument_segment(self, arguments: bytes) -> Buffer:
        size = self._descriptor.kernarg_bytes
        padded = size + -size % _ARGUMENT_ALIGNMENT
        if not size <= len(arguments) <= padded:
            raise EmulatorError(f"{self.name} takes {size} bytes of arguments, and was given {len(arguments)}")
        data = np.frombuffer(bytes(arguments).ljust(padded, b"\xff"), np.uint8).copy()
        return Buffer("the arguments", data, data.ctypes.data, data.ctypes.data + padded, writable=False)
