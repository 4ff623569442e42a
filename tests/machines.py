"""The places where a kernel can run, behind one interface, and arrays that show a stray access."""

import mmap
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest

import tileroller as tr
from tileroller.targets import TARGETS, find_target, runs_on

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32
POISON = 0xFF  # NaN in every float type


@cache
def gpu_target():
    """The name of the local GPU's target, without its modes, if there is one that kernels run on."""
    if not find_spec("torch"):
        return None
    from tileroller.runtime.pytorch import current_gpu

    try:
        return (gpu := current_gpu()) and gpu.default_target.name.partition(":")[0]
    except tr.Error:
        return None


def has_gpu():
    return gpu_target() is not None


def on_amd_gpu():
    return has_gpu() and gpu_target().startswith("gfx")


def is_local(target):
    """Whether the GPU runs its code, as Hopper does that for sm_80."""
    return has_gpu() and target is not None and runs_on(find_target(target), gpu_target())


GPU_MARKS = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="needs a GPU and PyTorch")]
HOPPER_MARKS = [pytest.mark.gpu, pytest.mark.skipif(gpu_target() != "sm_90a", reason="needs a Hopper GPU and PyTorch")]


def on_targets(*emulated, needs_code=False):
    """These, Hopper, and the local GPU's target. `run` uses the GPU for those that it can run.

    A test that `needs_code`, such as one of a saved kernel, cannot use the interpreter in Hopper's place.
    """
    names = dict.fromkeys([*emulated, "sm_90a", gpu_target() or "sm_90a"])
    marks = dict.fromkeys(filter(is_local, names), GPU_MARKS) | ({"sm_90a": HOPPER_MARKS} if needs_code else {})
    return pytest.mark.parametrize("target", [pytest.param(name, marks=marks.get(name, ())) for name in names])


_IN_TURN = ("gfx942", "sm_90a", "gfx950", "gfx1100", "sm_80", "gfx1201", "gfx1030")


def in_turns(cases, each=2):
    """Each case runs on so many of the targets in turn, and on the GPU."""
    pairs = []
    for number, case in enumerate(cases):
        own = [_IN_TURN[(number + 3 * turn) % len(_IN_TURN)] for turn in range(each)]
        local = [gpu_target(), *filter(is_local, _IN_TURN)] if gpu_target() else []
        pairs += [pytest.param(case, x, marks=GPU_MARKS if is_local(x) else ()) for x in dict.fromkeys(own + local)]
    return pytest.mark.parametrize(("case", "target"), pairs)


EVERY_AMD = [name for name, target in TARGETS.items() if target.language == "amdgpu"]
AMD_DIALECTS = sorted({TARGETS[name].dialect: name for name in reversed(EVERY_AMD)}.values())  # without siblings
AMD = ("gfx942", "gfx950")
everywhere = on_targets(*AMD)
on_both_vendors = on_targets("gfx950")
where_code_runs = on_targets("gfx950", needs_code=True)
on_hopper = pytest.mark.parametrize(
    "target", [pytest.param("sm_90a", marks=GPU_MARKS if gpu_target() == "sm_90a" else ())]
)


@dataclass
class Padded:
    """A view into a buffer whose other bytes are poison."""

    buffer: np.ndarray
    view: np.ndarray

    @staticmethod
    def of(values, *, transposed=False, pad=0, offset=0, align=1):
        """Rows (or columns) are rounded up to `align` elements, and then get `pad` more."""
        values = np.asarray(values)
        stored = values.swapaxes(-1, -2) if transposed else values
        *outer, length = stored.shape
        pitch, size = -(-length // align) * align + pad, values.itemsize
        count, margin = int(np.prod(outer)) * pitch, 256 // size
        buffer = np.full((count + offset + 2 * margin) * size, POISON, np.uint8)
        view = buffer.view(values.dtype)[margin + offset :][:count].reshape(*outer, pitch)[..., :length]
        view[...] = stored
        return Padded(buffer, view.swapaxes(-1, -2) if transposed else view)

    @staticmethod
    def result(shape, dtype, **layout):
        return Padded.of(np.full(shape, np.nan).astype(dtype), **layout)

    def padding_is_intact(self):
        kept = self.view.copy()
        self.view[...] = np.full(self.view.itemsize, POISON, np.uint8).view(self.view.dtype)[0]
        intact = (self.buffer == POISON).all()
        self.view[...] = kept
        return intact


def spread(values, pitch):
    """With rows `pitch` bytes apart. The pages between them are never touched, so they take no memory."""
    memory = mmap.mmap(-1, pitch * len(values), mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000))
    array = np.ndarray(values.shape, values.dtype, memory, strides=(pitch, *values.strides[1:]))
    array[...] = values
    return array


def run(function, target, *arguments, emulated=False, **options):
    """Calls `function` on NumPy or `Padded` arrays, on the GPU if that runs `target`. Returns NumPy arrays."""
    copies = []

    def placed(x):
        if isinstance(x, tuple):
            return tuple(map(placed, x))
        if isinstance(x, tr.Quantized) and isinstance(x.data, np.ndarray) and is_local(target) and not emulated:
            return x.with_arrays(placed)
        if emulated or not is_local(target) or not isinstance(x, Padded | np.ndarray):
            return x.view if isinstance(x, Padded) else x
        x = x if isinstance(x, Padded) else Padded(x.copy().reshape(-1).view(np.uint8), x.copy())
        buffer, view = to_gpu(x)
        copies.append((x, buffer))
        return view

    result = function(*map(placed, arguments), **{name: placed(x) for name, x in options.items()}, target=target)
    for padded, buffer in copies:
        padded.buffer[...] = buffer.cpu().numpy()
    return tuple(map(to_numpy, result)) if isinstance(result, tuple) else to_numpy(result)


def to_gpu(padded):
    import torch

    view = padded.view
    inside = np.shares_memory(view, padded.buffer)
    start = (view.ctypes.data - padded.buffer.ctypes.data) // view.itemsize if inside else 0
    buffer = torch.from_numpy(padded.buffer).cuda()
    typed = buffer.view(getattr(torch, view.dtype.name)) if len(buffer) else buffer.to(getattr(torch, view.dtype.name))
    return buffer, typed.as_strided(view.shape, [stride // view.itemsize for stride in view.strides], start)


def to_numpy(x):
    if isinstance(x, np.ndarray):
        return x
    if isinstance(x, tr.Quantized):
        return x.with_arrays(to_numpy)
    from tileroller.runtime.pytorch import download

    return download(x)


def integers(rng, shape, dtype=F32, largest=3):
    """Small and never zero, so that every product is exact and every term counts."""
    return (rng.integers(1, largest + 1, shape) * rng.choice([-1, 1], shape)).astype(dtype)


def exact(x):
    return np.asarray(x.view if isinstance(x, Padded) else x).astype(np.float64)


def assert_same(got, wanted, note=""):
    """Every element, after `wanted` is rounded to the type of `got`."""
    got = got.view if isinstance(got, Padded) else got
    assert got.shape == np.shape(wanted)
    np.testing.assert_array_equal(exact(got), exact(np.asarray(wanted).astype(got.dtype)), note)


def capturing(graph):
    """Another framework's threads, which other tests have started, would spoil a global capture."""
    import torch

    return torch.cuda.graph(graph, capture_error_mode="thread_local")
