"""Finding the fastest schedule by measuring."""

from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tileroller.api.building import COMPILING, Options
from tileroller.api.launches import Launch
from tileroller.api.tuner.request import TuningRequest
from tileroller.api.tuner.search import Search, SearchResult
from tileroller.api.workers import Pool, open_pool
from tileroller.autotune.bench import Bench
from tileroller.autotune.validation import Uncheckable
from tileroller.errors import Error
from tileroller.runtime.device import Device, FrameworkArray
from tileroller.runtime.emulated import Emulator
from tileroller.runtime.gpu import Gpu
from tileroller.schedule import Schedule

if TYPE_CHECKING:
    from rich.progress import Progress

__all__ = ["CANDIDATES", "MOST_CANDIDATES", "TuningRequest", "bench_for", "progress_bars", "tune", "tune_on"]

CANDIDATES, MOST_CANDIDATES = 16, 1024


def tune(
    function: Any,
    /,
    *args: Any,
    out: FrameworkArray | None = None,
    target: str | None = None,
    schedule: Schedule | None = None,
    candidates: int = CANDIDATES,
    again: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    **kwargs: Any,
) -> Schedule:
    """Find the fastest schedule for `function(*args, **kwargs)` on the arrays' GPU. Later calls like it use that.

    Each launch is tuned, and the schedule of the one with the most work is returned.
    `function` is `matmul` or a kernel. The arrays are neither read nor written, and may be `Tensor`s. The fields of
    `schedule` stay as they are given. Measurements that are stored already are made `again` only on request.
    Candidates compile in `workers` local processes, or on the cluster whose scheduler has the address `dask`.
    """
    if type(candidates) is not int or not 1 <= candidates <= MOST_CANDIDATES:
        raise Error(f"candidates is {candidates!r}; give a number of schedules from 1 to {MOST_CANDIDATES}")
    options, request = Options.of(target, schedule, None), TuningRequest.of(function, args, kwargs, out)
    bench = bench_for(request.example.signature.device)
    with open_pool(workers, dask) as pool:
        return tune_on(bench, pool, request, options, candidates, again=again).schedule


def tune_on(
    bench: Bench, pool: Pool, request: TuningRequest, options: Options, candidates: int, *, again: bool
) -> SearchResult:
    if options.schedule.accumulation in ("f16", "bf16"):
        raise Error("sums in 16 bits are never exact, so the tuner cannot check them; leave accumulation out")
    bench.device.check(target := options.target or bench.device.default_target)
    with COMPILING:
        launches = request.example.signature.launches(options.schedule)
    with progress_bars() as progress:

        def search(launch: Launch) -> SearchResult:
            return Search(request, launch, target, options.schedule, bench, pool, progress).run(candidates, again=again)

        outcome, others = search(launches.main), []
        for number, launch in enumerate(launches.each, 1):
            if launch is not launches.main and 0 not in launch.sizes.values():
                try:
                    others.append((number, search(launch)))
                except Uncheckable as error:
                    progress.console.out(f"launch {number} keeps its default: {error}", highlight=False)
        return replace(outcome, others=tuple(others))


def bench_for(device: Device | None) -> Bench:
    """For the current GPU, unless `device` is another."""
    if isinstance(device, Emulator):
        raise Error("NumPy arrays run on the emulator, which has no clock to tune by; pass GPU arrays")
    if not find_spec("torch"):
        raise Error("tuning times kernels on a GPU through PyTorch; install it")
    from tileroller.autotune.gpu_bench import GpuBench
    from tileroller.runtime.pytorch import TorchGpu, current_gpu

    if (gpu := current_gpu()) is None:
        raise Error("tuning needs a GPU, and PyTorch finds none; the emulator has no clock to tune by")
    return GpuBench(TorchGpu(device.ordinal, gpu.is_amd) if isinstance(device, Gpu) else gpu)


def progress_bars() -> "Progress":
    """On standard error."""
    from rich.console import Console  # slow to import
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
