"""One race of the workers suite, run in its setting. It finds the heat in a file, and leaves the figures there."""

import pickle
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from . import private_start, twin
from .contenders import WORKERS
from .description import Case, Input, nn
from .job import Job
from .models import MODELS, UNTUNED
from .race import Pace, check_losses, check_output, race
from .runner import BenchmarkError
from .suites import loss_check
from .workers import Heat


def _fan_out(heat: Heat, pace: Pace) -> dict[str, float]:
    job = Job(Case(nn.Identity(), 256, (Input((512,)),)), Path(tempfile.gettempdir()), WORKERS)
    expected = np.tile(job.sample(), WORKERS)
    return race(job, heat.contenders, lambda own: check_output(own.name, own.ask("answers", 1)[0][0], expected), pace)


def measure(heat: Heat, pace: Pace) -> dict[str, float]:
    if heat.model is None:
        return _fan_out(heat, pace)
    with twin.job_for((MODELS | UNTUNED)[heat.model]) as job:
        job = replace(job, cores=WORKERS)  # of all hosts together
        if heat.setting != "start":
            return race(job, heat.contenders, loss_check(job, heat.contenders), pace)
        expected = {name: twin.first_losses(job, own.replicas, 1) for name, own in heat.contenders.items()}
        return private_start.race(job, expected, lambda name, loss: check_losses(name, [loss], expected[name]), pace)


if __name__ == "__main__":
    letter = Path(sys.argv[1])
    try:
        letter.write_bytes(pickle.dumps(measure(*pickle.loads(letter.read_bytes()))))
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
