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


def start_ray(index: int, slots: int) -> object:
    """`ray start` would do, but it joins a cluster only with the setting that looks up a route to a public address."""
    os.environ.update(quiet_home(files.HOME))
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    role = {"gcs_address": RAY_ADDRESS} if index else {"gcs_server_port": RAY_PORT, "no_monitor": True}
    settings = RayParams(node_ip_address=network.address_of(index), num_cpus=slots, include_dashboard=False, **role)
    if index:
        sys.stdin.read()  # closed once the head is up
    return Node(settings, head=not index, shutdown_at_exit=False, spawn_reaper=False)


def main(index: int, slots: int, ready: int, hidden: list[Path]) -> None:
    socket.sethostname(network.name_of(index))
    files.make_own_folders()
    if index:
        os.chdir(files.WORK)
        files.hide(hidden)
    _node = start_ray(index, slots)
    os.write(ready, b"ready\n")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # as process 1 it inherits orphans, and this reaps them
    while True:
        signal.pause()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), list(map(Path, sys.argv[4:])))
