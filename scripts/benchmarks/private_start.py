"""From a program's start to the end of its first step on a Ray of its own.

Run as a program, with a contender's name and a job's file, this is the one that is timed.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import fmean, median

from .contenders import OURS, WORKERS
from .job import Job, Step
from .race import Pace
from .runner import BenchmarkError

_ISOLATED = Path(__file__).parents[1] / "isolated"


def race(job: Job, names: Collection[str], check: Callable[[str, float], None], pace: Pace) -> dict[str, float]:
    """Median milliseconds. A first round fills the kernel cache and the page cache, and is not counted."""
    rounds = [{name: _launch(name, job, check) for name in names} for _ in range(1 + pace.rounds)]
    return {name: 1000 * median(seconds[name] for seconds in rounds[1:]) for name in names}


def _launch(name: str, job: Job, check: Callable[[str, float], None]) -> float:
    """In namespaces of its own, so that none of its Ray lingers into the next one's time."""
    from parallel.ray_connection import quiet_home

    with tempfile.TemporaryDirectory(prefix="bw") as temporary:
        folder, environment = Path(temporary), os.environ | {"TMPDIR": temporary, "RAY_ADDRESS": "local"}
        if name != OURS:  # which starts Ray quietly by itself
            environment |= quiet_home(folder) | {"GLOO_SOCKET_IFNAME": "lo"}
        (folder / "job").write_bytes(pickle.dumps(job))
        command = [_ISOLATED, sys.executable, "-m", __name__, name, folder]
        began = time.monotonic()
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise BenchmarkError(f"{name} died:\n{result.stderr[-3000:]}")
        losses, moments = zip(*(json.loads(path.read_text()) for path in folder.glob("step-*")), strict=True)
    check(name, fmean(losses))
    return max(moments) - began


def main(name: str, folder: Path) -> None:
    job = pickle.loads((folder / "job").read_bytes())

    def first(step: Step) -> None:
        (folder / f"step-{os.getpid()}").write_text(json.dumps([step(0), time.monotonic()]))

    if name == OURS:
        from .contenders import branchwise

        first(branchwise.train(job, engine="Ray"))
    else:
        import ray

        from .contenders import ray_train

        ray.init("local", num_cpus=WORKERS, include_dashboard=False)
        ray_train.trainer_of(job, lambda: first(ray_train.step_in_worker(job))).fit()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
