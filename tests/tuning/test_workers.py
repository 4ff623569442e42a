"""Compiling in local processes, and on a real Dask cluster on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from tuning.support import EmulatedBench, InProcess, run_search, small_operands, stored

import tileroller as tr
from tileroller.api import building
from tileroller.api.kernel import signature_of
from tileroller.api.workers import CompileJob, compile_all, open_pool
from tileroller.api.workers.signals import repeating
from tileroller.cli import main
from tileroller.errors import Unfit
from tileroller.library.matmul import gemm

A, B = small_operands()
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}


def job(kernel, *arguments, **given):
    signature = signature_of(kernel, arguments, {})
    return CompileJob(
        signature.launches().main.problem, signature.launches().main.sizes, "gfx950", tr.Schedule(**given)
    )


def test_a_local_worker_makes_the_same_code_and_is_replaced_if_it_dies():
    fused = tr.kernel(lambda a, b, seed: tr.dropout(tr.gelu(a @ b), 0.1, seed))
    with open_pool(1, None) as pool:
        outcomes = dict(compile_all(pool, [job(fused, A, B, 7), job(gemm, A, B, tile=(4096, 4096, 64))]))
        assert outcomes[0].code.assembly == fused.compile(A, B, 7).assembly
        assert "accumulator registers" in str(outcomes[1])
        pool._processes[0].kill()
        assert dict(compile_all(pool, [job(gemm, A, B)]))[0].code.assembly == gemm.compile(A, B).assembly
    assert len(pool._processes) == 2 and all(process.returncode is not None for process in pool._processes)


@pytest.mark.parametrize(("fails", "rounds"), [(False, [2]), (True, [2, 1])])
def test_jobs_with_the_same_code_are_compiled_once_unless_that_fails(fails, rounds):
    sent = []

    class Counting(InProcess):
        def replies(self, source, jobs):
            sent.append(len(jobs))
            for number, reply in super().replies(source, jobs):
                yield number, {"failure": "lost"} if fails and (len(sent), number) == (1, 0) else reply

    jobs = [job(gemm, A, B, tile_order=("m", 2)), job(gemm, A, B, tile_order=("m", 3)), job(gemm, A, B, stages=3)]
    outcomes = dict(compile_all(Counting(), jobs))
    assert sent == rounds and isinstance(outcomes[0], tr.Error) == fails
    assert outcomes[1].schedule.tile_order == ("m", 3) and outcomes[2].schedule.stages == 3


def test_a_worker_settles_on_the_same_schedule_as_a_call(monkeypatch):
    generate, tries = building.generate, []

    def unfit_at_first(*arguments):
        tries.append(arguments)
        if len(tries) <= 3:
            raise Unfit("too many registers")
        return generate(*arguments)

    monkeypatch.setattr(building, "generate", unfit_at_first)
    monkeypatch.setattr(InProcess, "known", {})
    product, x = tr.kernel(lambda a, b: a @ b - 17), tr.Tensor((256, 256), tr.f16)
    ((_, built),) = compile_all(InProcess(), [job(product, x, x)])
    tries.clear()
    assert built.schedule == product.compile(x, x).report.schedule


def test_a_script_needs_no_guard_and_a_worker_of_another_version_is_refused(tmp_path):
    shutil.copytree(Path(tr.__file__).parent, tmp_path / "tileroller")
    (tmp_path / "script.py").write_text("""
import tileroller as tr
from tuning.support import run_search
from tileroller.api.workers import open_pool

print("started")
with open_pool(1, None) as pool:
    print(run_search(tr.kernel(lambda x: -x), x := tr.Tensor((4, 64), "f32"), pool=pool, candidates=1).schedule.waves)
with open(tr.__file__, "a") as source:
    source.write("# upgraded meanwhile")
with open_pool(1, None) as pool:
    run_search(tr.kernel(lambda x: x + 1), x, pool=pool)
""")
    done = subprocess.run([sys.executable, tmp_path / "script.py"], env=ENVIRONMENT, capture_output=True, text=True)
    assert done.stdout == "started\n(4, 1)\n"
    assert f"a worker has another version of tileroller, in {tmp_path}" in done.stderr


@pytest.mark.parametrize(
    ("workers", "dask", "message"),
    [(0, None, "from 1 to 256"), (None, " ", "a scheduler's address"), (None, 8786, "a scheduler's address")],
)
def test_bad_pools_are_refused(workers, dask, message):
    with pytest.raises(tr.Error, match=message), open_pool(workers, dask):
        pass


@pytest.mark.parametrize("listens", [False, True])
def test_an_address_with_no_scheduler_is_a_quick_error(monkeypatch, listens):
    pytest.importorskip("distributed")
    monkeypatch.setattr("tileroller.api.workers.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        address, start = f"tcp://127.0.0.1:{own.getsockname()[1]}", time.monotonic()
        with pytest.raises(tr.Error, match=f"cannot reach a Dask scheduler at {address}"), open_pool(None, address):
            pass
    assert time.monotonic() - start < 5


# Once the file `kill` is there, the first worker to see it dies in the middle of its next job.
WORKER = """
import asyncio, os, signal, sys
from distributed import Worker
from tileroller.api.workers import jobs

address, folder = sys.argv[1:]
generate_all = jobs.generate_all

def generate_or_die(choice):
    try:
        os.unlink(f"{folder}/kill")
    except FileNotFoundError:
        return generate_all(choice)
    os.kill(os.getpid(), signal.SIGKILL)

async def serve():
    async with Worker(address, host="127.0.0.1", nthreads=1, dashboard_address="127.0.0.1:0", dashboard=False,
                      local_directory=folder) as worker:
        await worker.finished()

jobs.generate_all = generate_or_die
asyncio.run(serve())
"""


class Cluster:
    def __init__(self, address, folder):
        self.address, self.folder, self.workers = address, folder, []

    def with_two_workers(self):
        from distributed import Client

        while len(self.alive()) < 2:
            command = [sys.executable, "-c", WORKER, self.address, self.folder]
            self.workers.append(subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL))
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)

    def alive(self):
        return [worker for worker in self.workers if worker.poll() is None]

    def lose_a_worker_soon(self):
        (self.folder / "kill").touch()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=scheduler) as local:
        yield (cluster := Cluster(local.scheduler_address, tmp_path_factory.mktemp("cluster")))
        for worker in cluster.workers:
            worker.kill()
            worker.wait()


def test_a_cluster_without_workers_is_an_error(cluster, monkeypatch):
    for worker in cluster.alive():
        worker.kill()
        worker.wait()
    monkeypatch.setattr("tileroller.api.workers.cluster.IDLE_SECONDS", 0.1)
    with pytest.raises(tr.Error, match="has had no worker"), open_pool(None, cluster.address) as pool:
        list(compile_all(pool, [job(gemm, A, B)]))


def test_a_search_on_a_cluster_survives_the_loss_of_a_worker(cluster, results_file):
    class Unlucky(EmulatedBench):
        def times(self, candidates, rounds):
            if len(self.timed) == 1:
                cluster.lose_a_worker_soon()
            return super().times(candidates, rounds)

    cluster.with_two_workers()
    with open_pool(None, cluster.address) as pool:
        outcome = run_search(tr.matmul, A, B, pool=pool, bench=Unlucky())
    assert len(cluster.alive()) == 1
    assert outcome == run_search(tr.matmul, A, B, bench=EmulatedBench(name="Local"))
    assert stored(results_file)[0]["trials"] == stored(results_file)[1]["trials"]


def test_a_build_on_a_cluster_survives_the_loss_of_a_worker(cluster, tmp_path):
    pytest.importorskip("ziglang")
    (tmp_path / "list.yaml").write_text(
        "kernels: [{name: p, sizes: {M: [8, 24, 40, 56]}, arguments: {a: f16 Mx32, b: f16 32x32 transposed}}]"
    )
    cluster.with_two_workers()
    cluster.lose_a_worker_soon()
    line = ["build", f"{tmp_path}/list.yaml", "--target=gfx950", f"--output={tmp_path}", f"--dask={cluster.address}"]
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert (result.exit_code, len(cluster.alive()), len(list(tmp_path.glob("*.tr")))) == (0, 1, 4)
    assert (tr.load(tmp_path / "p-M24.gfx950.tr")(A, B) == 32).all()


def test_a_cluster_of_another_version_is_refused(cluster, monkeypatch):
    if not cluster.alive():
        cluster.with_two_workers()
    monkeypatch.setattr("tileroller.runtime.cache.SOURCE_DIGEST", "another")
    with pytest.raises(tr.Error, match="another version of tileroller"), open_pool(None, cluster.address) as pool:
        list(compile_all(pool, [job(gemm, A, B)]))


def test_a_worker_without_tileroller_can_say_so(monkeypatch):
    protocol = pytest.importorskip("distributed.protocol.pickle")
    from tileroller.api.workers.cluster import _task

    sent = protocol.dumps(_task("any"))
    for name in [name for name in sys.modules if name.startswith("tileroller")]:
        monkeypatch.setitem(sys.modules, name, None)
    assert "another version of tileroller, or none" in protocol.loads(sent)(b"")["refusal"]


def test_a_signal_that_python_drops_in_a_callback_comes_again():
    class Freed:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with pytest.raises(SystemExit), repeating(signal.SIGTERM, SystemExit):
            Freed()
            for _ in range(500):
                time.sleep(0.01)
    finally:
        signal.signal(signal.SIGTERM, usual)
