import gc
import os
from zlib import crc32

os.environ["TILEROLLER_CACHE"] = "off"  # the user's own is neither read nor filled
os.environ.pop("TILEROLLER_TUNED", None)  # so tuning results go where the cache does


def pytest_addoption(parser):
    parser.addoption("--gpu-as", metavar="TARGET", help="treat the GPU as an earlier one, such as sm_80")
    parser.addoption("--every-case", action="store_true", help="also of the tests that are marked as sampled")


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        return (
            item.get_closest_marker("sampled")
            and not item.get_closest_marker("gpu")
            and crc32(item.name.encode()) % 7 < 3
        )

    if not config.getoption("--every-case"):
        config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
        items[:] = [item for item in items if not is_left_out(item)]


def pytest_configure(config):
    config.addinivalue_line("markers", "sampled: without a GPU or --every-case, a fixed four in seven of its cases run")
    if name := config.getoption("--gpu-as"):
        from tileroller.runtime.gpu import Gpu
        from tileroller.targets import find_target

        Gpu.default_target = find_target(name)


def pytest_sessionfinish():
    """pytest collects garbage twice as it exits, which takes seconds with all the kernels that the caches hold.

    A parallel worker has by then reported that it is done, and is sent SIGINT after 5 s. So we collect before that
    report, and leave nothing for pytest to look through.
    """
    gc.collect()
    gc.freeze()
