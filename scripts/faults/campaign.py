"""Running scenarios, each as a program of its own, and holding them to the promises."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import psutil

from .scenarios import IN_RECOVERY, Scenario
from .tripwires import FOLDER

Delay = tuple[str, str, float | None]  # what, in which phase, and the seconds until a step had ended again
_SECONDS_PER_FAULT, _SECONDS_TO_END = 90, 10
_ROOT = Path(__file__).parents[2]


def play(scenario: Scenario) -> list[Delay]:
    """It raises if the run hangs, differs from the undisturbed one, or leaves anything."""
    is_driver, shared = scenario.setting == "driver", set(os.listdir("/dev/shm"))
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(len(scenario.faults) if is_driver else 0):
            _launch(scenario, turn, folder, -signal.SIGKILL)
        result = json.loads(_launch(scenario, len(scenario.faults), folder, 0))
    if scenario.setting == "hosts":  # fewer workers add in another order
        np.testing.assert_equal(result["lost"], len(scenario.faults))
        np.testing.assert_allclose(result["found"], result["expected"], rtol=1e-7, atol=1e-8)
    else:
        np.testing.assert_array_equal(result["found"], result["expected"])
    if left := set(os.listdir("/dev/shm")) - shared:
        raise AssertionError(f"shared memory was left: {left}")
    delays = [(what, phase, None) for _, what, phase in scenario.faults] if is_driver else result["delays"]
    if len(delays) != sum(1 + (phase in IN_RECOVERY) for _, _, phase in scenario.faults):
        raise AssertionError(f"of {scenario.faults}, only these went off: {delays}")
    return list(map(tuple, delays))


def _launch(scenario: Scenario, turn: int, folder: str, code: int) -> str:
    command = [sys.executable, "-m", f"{__package__}.victim", json.dumps(dataclasses.asdict(scenario)), str(turn)]
    if scenario.setting == "hosts":
        command = [sys.executable, "-m", "scripts.hosts", "--hosts", str(2 + len(scenario.faults)), "--", *command]
    environment, limit = (
        os.environ | {FOLDER: folder, "PYTHONPATH": str(_ROOT)},
        _SECONDS_PER_FAULT * len(scenario.faults),
    )
    with tempfile.TemporaryFile("w+") as log:
        ended = subprocess.run(command, env=environment, cwd=folder, stdout=log, stderr=log, timeout=limit + 60)
        log.seek(0)
        output = log.read()
    if ended.returncode != code:
        raise AssertionError(f"{scenario} ended with {ended.returncode}:\n{output[-4000:]}")
    deadline = time.monotonic() + _SECONDS_TO_END
    while left := _working_in(folder):
        if time.monotonic() > deadline:
            raise AssertionError(f"processes were left: {left}")
        time.sleep(0.1)
    return next((line for line in output.splitlines() if line.startswith('{"found"')), "")


def _working_in(folder: str) -> list[psutil.Process]:
    """All that a run starts stays in its folder, whoever its parent has become."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd() == folder:
                found.append(process)
    return found


def report(scenarios: Iterable[Scenario]) -> str:
    delays = defaultdict(list)
    for scenario in scenarios:
        for what, phase, seconds in (played := play(scenario)):
            delays[scenario.setting, what].append(None if phase == "before another" else seconds)
        print(f"{scenario.setting}, {scenario.strategy}: {played}", file=sys.stderr, flush=True)
    lines = ["| Setting | Fault | Count | Median, s | Longest, s |", "|---|---|---|---|---|"]
    for (setting, what), own in delays.items():
        timed = [seconds for seconds in own if seconds is not None]
        figures = f"{np.median(timed):.1f} | {max(timed):.1f}" if timed else " | "
        lines.append(f"| {setting} | {what} | {len(own)} | {figures} |")
    return "\n".join([*lines, "", f"{sum(map(len, delays.values()))} faults; every run ended as the undisturbed one."])
