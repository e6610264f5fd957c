"""The program that runs a private Ray, and ends every part of it when its parent goes or tells it to."""

import contextlib
import os
import shutil
import signal
import threading
import traceback

import psutil

from parallel.lifeline import when_orphaned


def main(parent: int, folder: str, cores: int, report: int) -> None:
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
        import ray

        context = ray.init("local", num_cpus=cores, include_dashboard=False, log_to_driver=False, _temp_dir=folder)
        signal.signal(signal.SIGTERM, lambda *_: ending.set())
        os.write(report, f"{context.address_info['gcs_address']}\n".encode())
        ending.wait()
    except BaseException:
        traceback.print_exc()
    finally:
        ending.set()
        threading.Event().wait()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
