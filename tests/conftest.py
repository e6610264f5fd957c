"""Engines that the tests share, because starting workers is slow."""

import pytest

import containers
from parallel import Processes, Ray, Serial, Threads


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
