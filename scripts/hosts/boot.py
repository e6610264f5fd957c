"""A host's first process: it makes the host's folders, starts its Ray node, says so, and stays."""

import os
import signal
import socket
import sys
from pathlib import Path

from parallel.ray_connection import quiet_home

from . import files, network

RAY_PORT = 6379
RAY_ADDRESS = f"{network.address_of(0)}:{RAY_PORT}"


def start_ray(index: int, slots: int, dashboard: bool) -> object:
    """`ray start` would do, but it joins a cluster only with the setting that looks up a route to a public address."""
    os.environ.update(quiet_home(files.HOME))
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    role = {"gcs_address": RAY_ADDRESS} if index else {"gcs_server_port": RAY_PORT, "no_monitor": True}
    address = network.address_of(index)
    settings = RayParams(
        node_ip_address=address, num_cpus=slots, include_dashboard=dashboard, dashboard_host=address, **role
    )
    if index:
        sys.stdin.read()  # closed once the head is up
    return Node(settings, head=not index, shutdown_at_exit=False, spawn_reaper=False)


def main(index: int, slots: int, ready: int, dashboard: int, is_bare: int, hidden: list[Path]) -> None:
    socket.sethostname(network.name_of(index))
    files.make_own_folders()
    if index:
        os.chdir(files.WORK)
        files.hide(hidden)
    if is_bare:
        sys.executable = str(files.BARE / "bin" / "python")  # with which Ray starts its processes
        os.environ["PYTHONPATH"] = ""
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])  # for jobs
    _node = start_ray(index, slots, bool(dashboard))
    os.write(ready, b"ready\n")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # as process 1 it inherits orphans, and this reaps them
    while True:
        signal.pause()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:6]), hidden=list(map(Path, sys.argv[6:])))
