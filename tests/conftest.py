import gc
import os

os.environ["TILEROLLER_CACHE"] = "off"  # the user's own is neither read nor filled
os.environ.pop("TILEROLLER_TUNED", None)  # so tuning results go where the cache does
gc.set_threshold(100_000, 10, 50)  # by default it spends a tenth of the time looking through the caches of kernels


def pytest_addoption(parser):
    parser.addoption("--gpu-as", metavar="TARGET", help="treat the GPU as an earlier one, such as sm_80")


def pytest_configure(config):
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
