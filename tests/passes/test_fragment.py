"""Weights in fragments give the answer of whole ones."""

import numpy as np
import pytest

import containers as nn
from containers.planning.search import Planner
from tests.modules.support import labels, normal, raises, unchanged
from tests.training.comparing import assert_as_serial, momentum
from tests.training.support import trainer_of

BETWEEN = {
    "nothing": (lambda: [nn.AdaptiveAvgPool2d(1), nn.Flatten()], 1),
    "pooling and dropout": (lambda: [nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(), nn.Dropout()], 4),
}


@pytest.mark.parametrize("strategy", ["branch", "mixed"])
@pytest.mark.parametrize(("between", "unit"), BETWEEN.values(), ids=BETWEEN)
def test_a_linear_after_a_join_lies_beside_its_branches(between, unit, strategy, processes):
    branches = nn.Concat(*(nn.Conv2d(2, width, 1) for width in (3, 5, 2, 4)))
    model = nn.Sequential(branches, *between(), nn.Linear(14 * unit, 3)).astype("float64")
    batch, placement = (normal(9, 2, 4, 4), labels(3, 9)), {"0.0": 1, "0.1": 0, "0.2": 1, "0.3": 1}
    loss, settings = nn.CrossEntropyLoss(), {"clip_grad_norm": 0.5, "accumulate": 2}
    assert_as_serial(model, loss, nn.Adam, [batch] * 4, processes, strategy, placement, **settings)
    with trainer_of(model, processes, nn.SGD(), placement=placement) as trainer:
        trainer.step(*batch)
        assert trainer.explain().workers[1].state_bytes == 8 * (9 * 3 + 9 * unit * 3 + 3)


def test_a_branch_of_no_width(processes):
    model = nn.Sequential(nn.Concat(nn.Linear(6, 0), nn.Linear(6, 9)), nn.Linear(9, 2)).astype("float64")
    batches = [(normal(4, 6), labels(2, 4))] * 2
    assert_as_serial(model, nn.CrossEntropyLoss(), momentum, batches, processes, "branch", {"0.1": 1})


def test_a_pinned_linear_stays_whole(processes):
    model = nn.Sequential(nn.Concat(nn.Linear(2, 50), nn.Linear(2, 50)), nn.Linear(100, 2))
    with trainer_of(model, processes, nn.SGD(), placement={"0.0": 0, "0.1": 1, "1": 0}) as trainer:
        trainer.step(normal(4, 2), labels(2, 4))
        assert trainer.explain().workers[1].state_bytes == 4 * 150


@pytest.fixture
def split_tables(monkeypatch):
    """As if they were too large for a worker."""
    candidates = Planner.candidates
    monkeypatch.setattr(Planner, "candidates", lambda self, strategy, **_: candidates(self, strategy, True))


TABLES = {
    "sparse": lambda: nn.Sequential(nn.Embedding(11, 2, padding_idx=7, sparse=True), nn.Flatten()),
    "dense": lambda: nn.Sequential(nn.Embedding(11, 2), nn.Flatten()),
    **{
        mode: lambda mode=mode: nn.EmbeddingBag(11, 8, mode=mode, sparse=True, padding_idx=2)
        for mode in ("mean", "max")
    },
}


@pytest.mark.parametrize("strategy", ["branch", "data"])
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_table_split_by_rows(table, strategy, processes, split_tables):
    model = nn.Sequential(table(), nn.Linear(8, 3)).astype("float64")
    batches = [(labels(11, 9, 4, seed=seed), labels(3, 9)) for seed in range(4)]
    assert_as_serial(model, nn.CrossEntropyLoss(), momentum, batches, processes, strategy, accumulate=2)
    with trainer_of(model, processes, strategy=strategy) as trainer:
        trainer.step(*batches[0])
        with unchanged(model), raises(nn.LabelError, "id 11", "11 rows"):
            trainer.step(np.full((9, 4), 11), labels(3, 9))
        assert all(worker.state_bytes for worker in trainer.explain().workers)


def test_fragments_are_born_with_the_numbers_of_the_whole(processes, split_tables):
    def build():
        nn.manual_seed(1)
        return nn.Embedding(100_003, 7, padding_idx=90_000)

    with trainer_of(model := build(), processes, nn.SGD(lr=0)) as trainer:
        trainer.step(labels(99, 4), labels(7, 4))
        assert not model.weight.is_filled
    np.testing.assert_array_equal(model.weight.data, build().weight.data)
