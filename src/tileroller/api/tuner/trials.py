"""Running candidates for one launch, on arrays of the tuner's own."""

from functools import partial
from typing import Any

from tileroller.api.building import COMPILING, Built
from tileroller.api.calls import Call
from tileroller.api.launches import Launch
from tileroller.api.tuner.request import TuningRequest
from tileroller.autotune.bench import Bench, Run, sets_to_rotate
from tileroller.autotune.validation import Validation
from tileroller.schedule import Schedule


class Trials:
    def __init__(self, request: TuningRequest, given: Schedule, launch: Launch, bench: Bench) -> None:
        signature, self._bench = request.example.signature, bench
        with COMPILING:
            launches = signature.launches(given)
            sizes, accumulation = launches.partition.sizes, launches.schedule_for(launch, given).accumulation
            arrays = signature.tensors | {x.name: x.placed(sizes, 0) for x in launches.partition.temporaries}
            name, stores = launch.fusion.nest.name, launch.fusion.stores
            self.validation = validation = Validation(name, stores, sizes, arrays, request.numbers, accumulation)
            self._layout = signature.layout(given)._replace(  # of a call that makes only this launch
                names=[*validation.numbers, *validation.buffers],
                tensors={name: arrays[name] for name in validation.buffers},
                results=[(arrays[name].shape, arrays[name].dtype) for name in validation.results],
                assemblers=[None] * len(validation.results),
                launches=[launch],
                temporaries={},
            )
        self._results = {name: bench.upload(validation.buffers[name].data) for name in validation.results}
        size = sum(len(buffer.data) for name, buffer in validation.buffers.items() if name not in self._results)
        self._sets = [self._upload() for _ in range(sets_to_rotate(size, bench.cache_bytes))]

    def runs(self, built: Built) -> list[Run]:
        """One for each set of arrays."""
        with COMPILING:
            call = Call(self._layout, [built], self._bench.device, allocates=False)
        return [partial(call.run, list(arrays.values()), values) for arrays, values in self._sets]

    def fault(self, runs: list[Run]) -> str | None:
        return self.validation.fault(self._bench.run(runs[0], [array for array, _ in self._results.values()]))

    def _upload(self) -> tuple[dict[str, Any], list[Any]]:
        """The arguments by name, and what `keys_and_values` would give for each."""
        arrays, values = dict.fromkeys(self._layout.names), dict(self.validation.numbers)
        for name, buffer in self.validation.buffers.items():
            arrays[name], address = self._results.get(name) or self._bench.upload(buffer.data)
            values[name] = address + buffer.offset
        return arrays, [values[name] for name in arrays]
