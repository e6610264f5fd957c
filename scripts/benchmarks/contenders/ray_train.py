"""Ray Train: the tuned DDP loop inside a TorchTrainer. It reports nothing, and is timed in the workers."""

import queue
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np
import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue

from ..job import Job, Step
from ..timer import Timer
from . import WORKERS, pytorch


def trainer_of(job: Job, loop: Any) -> TorchTrainer:
    return TorchTrainer(
        loop,
        torch_config=TorchConfig(backend="gloo"),
        scaling_config=ScalingConfig(num_workers=WORKERS, placement_strategy="SPREAD"),
        run_config=RunConfig(storage_path=str(job.folder / "runs")),
    )


def step_in_worker(job: Job) -> Step:
    return pytorch.train(replace(job, rank=ray.train.get_context().get_world_rank(), ranks=WORKERS), tuned=True)


class Remote:
    """Has the methods of a `Timer`, and calls those of each worker's."""

    def __init__(self, job: Job) -> None:
        ray.init("auto", logging_level="error", log_to_driver=False)
        self._requests = requests = [Queue() for _ in range(WORKERS)]
        self._replies = replies = Queue()
        stored = ray.put(job.portable())

        def loop() -> None:
            timer = Timer(step_in_worker(ray.get(stored)))
            while True:
                method, steps = requests[ray.train.get_context().get_world_rank()].get()
                replies.put(getattr(timer, method)(steps))

        self._fit = ThreadPoolExecutor().submit(trainer_of(job, loop).fit)

    def _ask(self, method: str, steps: int) -> list[Any]:
        for requests in self._requests:
            requests.put((method, steps))
        replies: list[Any] = []
        while len(replies) < WORKERS:
            try:
                replies.append(self._replies.get(timeout=5))
            except queue.Empty:
                if self._fit.done():
                    raise RuntimeError("Ray Train ended") from self._fit.exception()
        return replies

    def answers(self, steps: int) -> list[float]:
        return np.mean(self._ask("answers", steps), axis=0).tolist()

    def seconds(self, steps: int) -> list[float]:
        return max(self._ask("seconds", steps), key=median)
