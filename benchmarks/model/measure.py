"""Times candidates on the local GPU, while other processes compile the next ones."""

import random
import time
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from multiprocessing import get_context

import numpy as np
import torch

import tileroller as tr
from benchmarks.model.timings import Timings
from benchmarks.model.workloads import TARGET, Workload, drawn, product
from tileroller.api.building import Built, build_choice
from tileroller.api.calls import Call, keys_and_values
from tileroller.api.kernel import signature_of
from tileroller.autotune.bench import sets_to_rotate
from tileroller.errors import Unfit
from tileroller.plan.choosing.candidates import Candidate, candidates
from tileroller.plan.choosing.defaults import choices
from tileroller.plan.choosing.model import current_fit, estimate

_FAVOURITES, _OTHERS, _PATIENCE = 8, 32, 0.07  # the others are drawn less often by e for each such loss
_ROUNDS, _SAMPLE_NANOSECONDS, _MOST_LAUNCHES = 3, 200_000, 24
_HOST_NANOSECONDS, _CYCLES_IN_A_NANOSECOND = 25_000, 2  # for each launch, and at most
_REST = 1.3  # beside a sample's time, so that the power cap never lowers the clock


def measured(seed, seconds, jobs):
    end, workloads, codes = time.monotonic() + seconds, drawn(seed), {}
    with get_context("spawn").Pool(jobs) as pool:
        pending = deque(pool.apply_async(compiled, (x.name, seed)) for x in islice(workloads, 4 * jobs))
        machine = torch.cuda.get_device_name(), _units()
        while time.monotonic() < end:
            name, ways = pending.popleft().get()
            pending.append(pool.apply_async(compiled, (next(workloads).name, seed)))
            if ways:
                vendor, times = _times(Workload(*name), list(map(Candidate._make, ways)), codes)
                yield Timings(1, *machine, name, vendor, [tuple(map(int, way)) for way in ways], times)


def compiled(name, seed):
    """Into the disk cache. Returns those that fit."""
    workload, fitting = Workload(*name), []
    for way in _worth_timing(workload, seed) if workload.traits else ():
        with suppress(Unfit):
            build_choice(_choice(workload, way))
            fitting.append(tuple(way))
    return name, fitting


def _worth_timing(workload, seed):
    """The present model's favourites, and others that it may have misjudged.

    A candidate has the same luck with every workload, so that few need compiling.
    """
    sizes = workload.sizes
    options = candidates(workload.traits, TARGET, sizes.n, tr.Schedule())
    times = estimate(workload.traits, current_fit(), options, sizes._replace(m=np.array([sizes.m])))[:, 0]
    dice = np.array([hash((seed, *way)) % 9973 + 1 for way in options]) / 9974
    luck = -np.log(-np.log(dice))
    order = dict.fromkeys([*times.argsort()[:_FAVOURITES], *(np.log(times) / _PATIENCE - luck).argsort()])
    return [options[i] for i in islice(order, _FAVOURITES + _OTHERS)]


def _choice(workload, way):
    launch = workload.launch
    return next(choices(launch.problem, launch.sizes, TARGET, way.schedule(workload.traits, tr.Schedule())))


def _units():
    a = torch.zeros(512, 512, dtype=torch.bfloat16, device="cuda")
    signature = signature_of(product, (a, a), {})
    launch = signature.launches().main
    schedules = (tr.Schedule(tile=(128, 128, 64), cluster=size) for size in (1, 2, 4, 8))
    kernels = (build_choice(next(choices(launch.problem, launch.sizes, TARGET, x))) for x in schedules)
    return tuple(signature.device.capacity(built.code) for built in kernels)


def _times(workload, ways, codes):
    kernel, *first = workload.call("cuda")
    size = sum(x.nbytes for x in keys_and_values(first)[1] if isinstance(x, torch.Tensor))
    count = sets_to_rotate(size, torch.cuda.get_device_properties().L2_cache_size)
    sets = [first, *(workload.call("cuda")[1:] for _ in range(count - 1))]
    signature, sides = signature_of(kernel, first, {}), []
    layout, turns = signature.layout(tr.Schedule()), cycle([(x, *keys_and_values(x)[1:]) for x in sets])
    if len(layout.launches) > 1:
        layout = layout._replace(launches=[signature.launches().main])
    for way in ways:
        if (choice := _choice(workload, way)).kernels not in codes:
            codes[choice.kernels] = build_choice(choice).code
        call = Call(layout, [Built(choice, codes[choice.kernels])], signature.device, allocates=True)
        sides.append(partial(lambda call, _, parts, values: call.run(list(parts), list(values)), call))
    if is_plain := kernel is product and isinstance(first[1], torch.Tensor):
        sides.append(lambda arguments, *_: torch.matmul(*arguments))
    times = _side_by_side(sides, turns)
    return times.pop() if is_plain else None, times


def _side_by_side(sides, turns):
    """The least nanoseconds of a launch. Noise comes from a host that is held up, and only ever adds."""
    sides[0](*next(turns))
    once = _read(*_sample(sides[0], turns, 1, 0))
    count = min(max(round(_SAMPLE_NANOSECONDS / once), 1), _MOST_LAUNCHES)
    samples = [[] for _ in sides]
    for _ in range(_ROUNDS):
        for i in random.sample(range(len(sides)), len(sides)):
            samples[i].append(_sample(sides[i], turns, count, _REST * count * once))
    return [round(min(_read(*events) for events in own) / count) for own in samples]


def _sample(launch, turns, count, rest):
    """The GPU spins until all launches are queued."""
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int(max(rest, (count + 4) * _HOST_NANOSECONDS) * _CYCLES_IN_A_NANOSECOND))
    before.record()
    for arguments in islice(turns, count):
        launch(*arguments)
    after.record()
    return before, after


def _read(before, after):
    after.synchronize()
    return before.elapsed_time(after) * 1e6
