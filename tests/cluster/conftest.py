import os
import secrets
import sys
from pathlib import Path

import pytest
import threadpoolctl

from cluster.access import Access
from parallel.ray_connection import supervised_head
from scripts.hosts.bare import make_python
from tests.cluster.support import make_wheel
from tests.scripting import ROOT


@pytest.fixture(autouse=True)
def _in_an_empty_project(monkeypatch, tmp_path):
    """With none of the settings, and not the token, of whoever runs the tests."""
    for name in "RAY_API_SERVER_ADDRESS", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN_PATH":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def _head(tmp_path_factory):
    """A real Ray head with its dashboard. Its Python lacks Branchwise and one library that Branchwise needs, and its
    pip has no index but a folder."""
    python, wheels, token = tmp_path_factory.mktemp("python"), tmp_path_factory.mktemp("wheels"), secrets.token_hex(32)
    make_python(python, lacking=["threadpoolctl"])
    make_wheel(wheels, "threadpoolctl", threadpoolctl.__version__, Path(threadpoolctl.__file__).read_text())
    make_wheel(wheels, "greeting", "1.0", "TEXT = 'hello'")
    settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    settings |= {"PATH": os.pathsep.join([str(python / "bin"), *os.get_exec_path()]), "PYTHONPATH": ""}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", str(python / "bin" / "python"))
        with supervised_head(settings, takes_jobs=True) as (address, _):
            patch.undo()
            yield Access(f"http://{address}", token)


@pytest.fixture
def head(_head, _in_an_empty_project, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", _head.url)
    monkeypatch.setenv("RAY_AUTH_TOKEN", _head.token)
    return _head
