"""Tasks give the same bits in any order that their schedule allows."""

import numpy as np
import pytest

import containers as nn
from containers.kernels.crew import NEEDS
from containers.runtime import program
from containers.runtime.team import Tasks
from parallel import Threads


def towers():
    own = (nn.Sequential(nn.Linear(512, 700), nn.ReLU(), nn.Linear(700, 300), nn.ReLU()) for _ in range(3))
    return nn.Sequential(nn.Concat(*own), nn.Linear(900, 5)), (128, 512)


def convolutions():
    own = (nn.Sequential(nn.Conv2d(32, 48, size, padding=size // 2), nn.BatchNorm2d(48)) for size in (1, 3, 5))
    joined = nn.Concat(*own, nn.MaxPool2d(3, 1, 1))
    return nn.Sequential(joined, nn.ReLU(), nn.Conv2d(176, 5, 14), nn.Flatten()), (32, 32, 14, 14)


def trained(build):
    nn.manual_seed(0)
    model, shape = build()
    x, labels = np.random.default_rng(0).standard_normal(shape, "float32"), np.arange(shape[0]) % 5
    with Threads(2) as engine:
        with nn.Trainer(model, nn.CrossEntropyLoss(), nn.Adam(), engine=engine) as trainer:
            losses = [trainer.step(x, labels) for _ in range(2)]
        y, backward = model.forward(x, engine=engine)
        return [losses, backward(y), *model.state_dict().values(), *(own.grad for _, own in model.named_parameters())]


@pytest.mark.parametrize("build", [towers, convolutions])
def test_a_task_may_overtake_all_that_it_does_not_need(build, monkeypatch):
    overtaking = []

    def most_eager_order(phases, lanes):
        """All in one queue, for the calling thread alone."""
        tasks = Tasks(phases, lanes)
        phase = np.repeat(np.arange(tasks.phases), np.diff(tasks.bounds[::lanes]))
        overtaking.append(np.sum(tasks.table[:, NEEDS] < phase))
        tasks.table = tasks.table[np.lexsort((-phase, tasks.table[:, NEEDS]))]
        tasks.table[:, NEEDS] = 0
        tasks.bounds, tasks.phases, tasks.lanes, tasks.is_shared = np.array([0, len(phase)]), 1, 1, False
        return tasks

    expected = trained(build)
    monkeypatch.setattr(program, "Tasks", most_eager_order)
    np.testing.assert_equal(trained(build), expected)
    assert sum(overtaking) > 10
