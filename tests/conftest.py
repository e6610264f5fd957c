"""Engines that the tests share, because starting workers is slow."""

import gc
import os
import signal

import platformdirs
import pytest

import containers
from parallel import Processes, Ray, Serial, Threads
from parallel.ray_connection import LEAN

# For all that tests start: these kernels, even under another HOME, and Ray workers that get their turn at the cores.
os.environ.setdefault("BRANCHWISE_CACHE", platformdirs.user_cache_dir("branchwise"))
os.environ.update(LEAN, RAY_worker_niceness="0")
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")  # idle threads would spin on busy cores


def pytest_configure():
    """Under `&` or `nohup` these signals are ignored, and the programs that tests send them to would inherit that.
    A handler is not inherited."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks through all of PyTorch


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    containers.manual_seed(0)


@pytest.fixture(scope="session")
def processes():
    with Processes(workers=2) as engine:
        yield engine


@pytest.fixture(scope="session")
def ray():
    """On a private cluster. Tests that need another cluster run in a process of their own."""
    with Ray("local", workers=2) as engine:
        yield engine


@pytest.fixture
def serial():
    return Serial()


@pytest.fixture(scope="session")
def threads():
    with Threads(3) as engine:
        yield engine


@pytest.fixture(params=["serial", "threads", "processes", "ray"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["processes", "ray"])
def remote(request):
    return request.getfixturevalue(request.param)
