"""Running a test's Python in a process of its own."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]


def command(folder, source):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    return [sys.executable, str(script)]


def run_script(folder, source, prefix=(), **environment):
    result = subprocess.run(
        [*prefix, *command(folder, source)], capture_output=True, text=True, env=os.environ | environment, timeout=280
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def mounting():
    """The prefix for a script that mounts file systems of its own. The test is skipped where it could not."""
    prefix = ["unshare", "--mount", *["--map-root-user"] * bool(os.getuid())]
    if subprocess.run([*prefix, "mount", "-t", "tmpfs", "none", "/dev/shm"], capture_output=True).returncode:
        pytest.skip("nothing can be mounted here")
    return prefix


def survivors(processes, seconds=10):
    """Those of `processes` that still run after a wait."""

    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while (processes := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return processes
