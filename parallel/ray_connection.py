"""This process's connection to Ray: to a cluster that the user named, or to a private one.

Started plainly, Ray asks cloud metadata addresses which cloud it is on, and listens on every interface. The private
cluster does neither. It runs under a supervisor with an environment of its own, so the user's stays as it was.
"""

import contextlib
import logging
import os
import secrets
import site
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from parallel.cores import available_cores
from parallel.errors import WorkerError
from parallel.lifeline import spawn

QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray to loopback on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
LEAN = {
    # Nobody reads a private cluster's metrics, and a worker that is started in advance may never be needed.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",  # look for new log files twice a second, and not ten times
    # Ray would end a worker after a second's pause, and the next call would wait for a new one.
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
}
_ADDRESSES = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS")


def quiet_home(folder: Path) -> dict[str, str]:
    """The environment for Ray's own processes. Finding a cluster configuration in HOME, they ask no cloud."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return QUIET | {"HOME": str(folder)}


class _Connection:
    """Engines share it. The last to leave closes it, unless it was the user's own."""

    def __init__(self) -> None:
        self._lock, self._users = threading.RLock(), 0
        self._undo = contextlib.ExitStack()
        self._is_private = False

    @contextlib.contextmanager
    def use(self, address: str | None) -> Iterator[bool]:
        """Yields whether the cluster is private."""
        with self._lock:
            self._connect(address)
            self._users += 1
        try:
            yield self._is_private
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._undo.close()

    def _connect(self, address: str | None) -> None:
        import ray

        if ray.is_initialized():
            current = ray.get_runtime_context().gcs_address
            if address not in (None, "auto", "local") and not _same_port(address, current):
                raise ValueError(f"cannot join {address}: this process is connected to the Ray at {current}")
            return
        address = address or os.environ.get("RAY_ADDRESS") or "local"
        with contextlib.ExitStack() as undo:
            _restore_later(os.environ, ["PYTHONBREAKPOINT"], undo)  # Ray points it at its own debugger
            if address == "local":
                undo.enter_context(_private_cluster())
                self._is_private = True
                undo.callback(setattr, self, "_is_private", False)
            else:
                ray.init(address, logging_level=logging.ERROR)
                undo.callback(ray.shutdown)
            self._undo = undo.pop_all()


def _same_port(address: str | None, current: str) -> bool:
    """A host has many names, so only the port is compared."""
    return str(address).rpartition(":")[2] == current.rpartition(":")[2]


CONNECTION = _Connection()


@contextlib.contextmanager
def _private_cluster() -> Iterator[None]:
    import ray

    access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with supervised_head(access) as (address, _), quiet_driver(access):
        try:
            ray.init(address, logging_level=logging.ERROR)
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def supervised_head(access: Mapping[str, str], takes_jobs: bool = False) -> Iterator[tuple[str, Path]]:
    """Yields its address, which is its dashboard's if it takes jobs, and the folder of its files."""
    folder = Path(tempfile.mkdtemp(prefix="bw"))  # short, because Ray's socket paths must be
    environment = {name: value for name, value in os.environ.items() if name not in _ADDRESSES}
    environment |= {**quiet_home(folder), **LEAN, **access, "PYTHONUSERBASE": site.getuserbase()}
    environment |= {"BRANCHWISE_RAYS_HOME": str(folder), "BRANCHWISE_USERS_HOME": str(Path.home())}
    reading, writing = os.pipe()
    with open(reading) as report, tempfile.TemporaryFile("w+") as log:
        with open(writing, "w"):
            supervisor = spawn(
                "parallel.ray_supervisor",
                str(folder),
                available_cores(),
                writing,
                takes_jobs,
                pass_fds=[writing],
                env=environment,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        try:
            if not (address := report.readline().strip()):
                log.seek(0)
                raise WorkerError(f"the private Ray did not start:\n{log.read()[-2000:]}")
            yield address, folder
        finally:
            supervisor.terminate()
            supervisor.wait()


@contextlib.contextmanager
def quiet_driver(access: Mapping[str, str]) -> Iterator[None]:
    """Put this process on loopback, with that token. Ray reads both on import, which the user may have done before."""
    from ray import _raylet
    from ray._private import ray_constants

    def reread_token() -> None:
        _raylet.Config.initialize("")
        _raylet.AuthenticationTokenLoader.instance().reset_cache()

    with contextlib.ExitStack() as undo:
        undo.callback(reread_token)
        _override(os.environ, {**QUIET, **access}, undo)
        _override(vars(ray_constants), {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}, undo)
        reread_token()
        yield


def _override(settings: MutableMapping[str, Any], values: Mapping[str, Any], undo: contextlib.ExitStack) -> None:
    _restore_later(settings, values, undo)
    settings.update(values)


def _restore_later(settings: MutableMapping[str, Any], names: Iterable[str], undo: contextlib.ExitStack) -> None:
    for name in names:
        if name in settings:
            undo.callback(settings.__setitem__, name, settings[name])
        else:
            undo.callback(settings.pop, name, None)
