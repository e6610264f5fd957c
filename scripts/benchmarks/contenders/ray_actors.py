"""Ray actors around PyTorch, as one would write them for a Concat and a head.

Each actor owns a share of the branches, with their optimizer. The driver does the head.
"""

from typing import Any

import numpy as np
import ray
import torch
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ..job import Job, Step
from . import WORKERS, pytorch
from .torch_layers import Concat


def _model_on_one_thread(job: Job) -> Any:
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    return pytorch.model_of(job, tuned=True)


@ray.remote(num_cpus=1)
class Share:
    def __init__(self, job: Job, index: int) -> None:
        branches = list(_model_on_one_thread(job)[0])
        self._branches = Concat(*branches[index * len(branches) // WORKERS : (index + 1) * len(branches) // WORKERS])
        self._optimizer = pytorch.optimizer_of(job, self._branches, tuned=True)

    def forward(self, x: np.ndarray) -> np.ndarray:
        self._output = self._branches(torch.tensor(x))
        return self._output.detach().numpy()

    def backward(self, gradient: np.ndarray) -> None:
        self._output.backward(torch.tensor(gradient))
        self._optimizer.step()
        self._optimizer.zero_grad()


def train(job: Job) -> Step:
    ray.init("auto", logging_level="error")
    group, stored = ray.util.placement_group([{"CPU": 1}] * WORKERS, "SPREAD"), ray.put(job.portable())
    places = [PlacementGroupSchedulingStrategy(group, index) for index in range(WORKERS)]
    actors = [Share.options(scheduling_strategy=place).remote(stored, index) for index, place in enumerate(places)]
    batch, head = job.batches(), _model_on_one_thread(job)[1:]
    optimizer, updates = pytorch.optimizer_of(job, head, tuned=True), []

    def step(number: int) -> float:
        """The updates are not waited for: the next batch travels meanwhile, and queues behind them."""
        x, labels = batch(number)
        shared = ray.put(x)
        outputs = [actor.forward.remote(shared) for actor in actors]
        ray.get(updates)
        parts = ray.get(outputs)
        joined = torch.from_numpy(np.concatenate(parts, axis=1)).requires_grad_()
        loss = torch.nn.functional.cross_entropy(head(joined), torch.from_numpy(labels))
        loss.backward()
        gradients = joined.grad.split([part.shape[1] for part in parts], dim=1)
        updates[:] = [a.backward.remote(own.contiguous().numpy()) for a, own in zip(actors, gradients, strict=True)]
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step
