import gc
import os
from collections import defaultdict

from sampling import sample

os.environ["TILEROLLER_CACHE"] = "off"  # the user's own is neither read nor filled
os.environ.pop("TILEROLLER_TUNED", None)  # so tuning results go where the cache does
if (
    "PYTEST_XDIST_WORKER" in os.environ
):  # each core has a worker, which idle threads of BLAS and PyTorch would slow down
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# By default a tenth of the time goes to full collections, which look through PyTorch and the caches of kernels.
# The youngest objects are best collected as often as usual, while they are still in the processor's cache.
USUAL_THRESHOLDS, LAZY_THRESHOLDS = gc.get_threshold(), (700, 100, 300)
gc.set_threshold(*LAZY_THRESHOLDS)


def pytest_addoption(parser):
    parser.addoption("--gpu-as", metavar="TARGET", help="treat the GPU as an earlier one, such as sm_80")
    parser.addoption("--every-case", action="store_true", help="also of the tests that are marked as sampled")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--every-case"):
        return
    tests, left_out = defaultdict(dict), set()
    for item in items:
        if (mark := item.get_closest_marker("sampled")) and not item.get_closest_marker("gpu"):
            tests[item.function, mark.kwargs.get("share", 1 / 2)][item.name] = item
    for (_, share), cases in tests.items():
        chosen = sample({name: item.callspec.params for name, item in cases.items()}, share)
        left_out.update(item for name, item in cases.items() if name not in chosen)
    config.hook.pytest_deselected(items=[item for item in items if item in left_out])
    items[:] = [item for item in items if item not in left_out]


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "sampled(share=1/2): of its cases off the GPU, only these run without --every-case"
    )
    if name := config.getoption("--gpu-as"):
        from tileroller.runtime.gpu import Gpu
        from tileroller.targets import find_target

        Gpu.default_target = find_target(name)


def pytest_runtest_setup(item):
    """A collection can spoil a capture, so the tests that could show this have them as often as users do."""
    may_capture = item.get_closest_marker("gpu") or item.path.name == "test_collector.py"
    gc.set_threshold(*(USUAL_THRESHOLDS if may_capture else LAZY_THRESHOLDS))


def pytest_sessionfinish():
    """pytest collects garbage twice as it exits, which takes seconds with all the kernels that the caches hold.

    A parallel worker has by then reported that it is done, and is sent SIGINT after 5 s. So we collect before that
    report, and leave nothing for pytest to look through.
    """
    gc.collect()
    gc.freeze()
