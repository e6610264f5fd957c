"""Plain Ray tasks that copy their input, joined as a Concat would join them."""

import numpy as np
import ray

from ..job import Job, Step
from . import WORKERS


@ray.remote
def _copy(x: np.ndarray) -> np.ndarray:
    return x.copy()


def fan_out(job: Job) -> Step:
    ray.init("auto", logging_level="error")
    x = job.sample()

    def step(number: int) -> np.ndarray:
        shared = ray.put(x)
        return np.concatenate(ray.get([_copy.remote(shared) for _ in range(WORKERS)]), axis=1)

    return step
