"""Running a test's Python in a process of its own."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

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


def survivors(processes, seconds=10):
    """Those of `processes` that still run after a wait."""

    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while (processes := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return processes
