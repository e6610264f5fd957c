"""How long a user waits for the first step."""

import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import median


def _launch(model: str, cache: str) -> dict[str, float]:
    command, began = [sys.executable, "-m", f"{__package__}.first_steps", model], time.monotonic()
    times = json.loads(subprocess.check_output(command, env=os.environ | {"BRANCHWISE_CACHE": cache}))
    return times | {"program": times["done_at"] - began, "extra": times["first"] - times["steady"]}


def _warm(models: list[str], cache: str, rounds: int) -> list[dict[str, float]]:
    """They take turns, after one that fills the cache."""
    turns = [[_launch(model, cache) for model in models] for _ in range(1 + rounds)][1:]
    return [{stage: median(run[stage] for run in runs) for stage in runs[0]} for runs in zip(*turns, strict=True)]


def measure(rounds: int) -> dict[str, float]:
    """Seconds, by what they were spent on."""
    with tempfile.TemporaryDirectory(prefix="branchwise-kernels-") as folder:
        caches = [f"{folder}/{number}" for number in range(rounds)]
        cold = median(_launch("inception", cache)["first"] for cache in caches)
        warm, few, many = _warm(["inception", "200", "2000"], caches[0], rounds)
        return {
            "first step of inception, empty kernel cache": cold,
            "program start to the end of that step, warm cache": warm["program"],
            "`import containers`": warm["import"],
            "planning 200 branches": few["planning"],
            "planning 2000 branches": many["planning"],
            "first step less a steady one, 200 branches": few["extra"],
            "first step less a steady one, 2000 branches": many["extra"],
        }
