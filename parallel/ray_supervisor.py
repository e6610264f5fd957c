"""The program that runs a private Ray, and ends every part of it when its parent goes or tells it to."""

import contextlib
import os
import shutil
import signal
import threading
import time
import traceback
from pathlib import Path

import psutil

from parallel.lifeline import when_orphaned
from parallel.pulse import BEAT_SECONDS


def main(parent: int, folder: str, cores: int, report: int, takes_jobs: bool) -> None:
    ending = threading.Event()

    def end_everything() -> None:
        ending.wait()
        # Left alone, Ray's agents would linger for a minute.
        while descendants := [p for p in psutil.Process().children(recursive=True) if _is_running(p)]:
            for process in descendants:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)  # this process leads its own group

    threading.Thread(target=end_everything).start()
    when_orphaned(parent, ending.set)
    try:
        address = _start(folder, cores, takes_jobs)
        signal.signal(signal.SIGTERM, lambda *_: ending.set())
        os.write(report, f"{address}\n".encode())
        while True:  # a signal that lands on one of Ray's threads waits for this one to wake
            time.sleep(BEAT_SECONDS)
    except BaseException:
        traceback.print_exc()
    finally:
        ending.set()
        threading.Event().wait()


def _start(folder: str, cores: int, takes_jobs: bool) -> str:
    """`ray.init` would start an autoscaler, and give the job agent a fixed port, which another Ray here may hold."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.utils import write_ray_address

    if not takes_jobs:  # with no dashboard to serve, that process would only be there to report usage
        Node.start_api_server = lambda *_, **__: None
    ports = {"dashboard_port": 0, "dashboard_agent_listen_port": 0}
    settings = RayParams(num_cpus=cores, include_dashboard=takes_jobs, no_monitor=True, temp_dir=folder, **ports)
    settings.worker_path = str(Path(__file__).with_name("ray_worker_start.py"))
    node = Node(settings, head=True, shutdown_at_exit=False, spawn_reaper=False)
    write_ray_address(node.gcs_address, folder)  # or a job may join any Ray that it finds among the processes
    return str(node.webui_url if takes_jobs else node.gcs_address)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
