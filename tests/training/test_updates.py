"""Clipping and accumulation, against PyTorch on whole batches."""

import numpy as np
import pytest
import torch

import containers
from containers import SGD, Adam, CrossEntropyLoss, LabelError, Linear, MSELoss, Sequential, Trainer
from tests.against_torch import state_of, torch_nn, train_twin, twins
from tests.modules.support import (
    TOLERANCE,
    Function,
    assert_close,
    assert_states_close,
    labels,
    normal,
    raises,
    unchanged,
)

CLASS_WEIGHTS = np.array([0.2, 1.0, 3.0])
every_table = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])


def batch(rows, seed):
    """Ids that repeat, and some ignored labels."""
    y = labels(3, rows, seed=seed + 100)
    y[1 :: 2 + seed % 3] = -100
    return labels(11, rows, 2, seed=seed), y


def joined(batches):
    return tuple(map(np.concatenate, zip(*batches, strict=True)))


class Race:
    """Without momentum on the table, a sparse update equals PyTorch's dense one."""

    def __init__(self, sparse, dtype="float64", **settings):
        def build(nn):
            table = nn.Embedding(11, 19, sparse=sparse and nn is containers)
            return nn.Sequential(
                table, nn.Flatten(), nn.Concat(nn.Linear(38, 9), nn.Linear(38, 2)), nn.Tanh(), nn.Linear(11, 3)
            )

        self.model, self.twin = twins(build, dtype)
        groups = [SGD(lr=0.3, params="0.*"), SGD(lr=0.05, momentum=0.5, weight_decay=0.1, params="[24].*")]
        self.trainer = Trainer(self.model, CrossEntropyLoss(CLASS_WEIGHTS), groups, **settings)
        table, *rest = self.twin.parameters()
        self.optimizer = torch.optim.SGD(
            [{"params": [table], "lr": 0.3}, {"params": rest, "lr": 0.05, "momentum": 0.5, "weight_decay": 0.1}]
        )
        self.norms, self.tolerance = [], (TOLERANCE | {"float16": 1e-2})[dtype]
        if limit := settings.get("clip_grad_norm"):
            self.optimizer.register_step_pre_hook(
                lambda *_: self.norms.append(torch.nn.utils.clip_grad_norm_([table, *rest], limit).item())
            )

    def check(self, batches):
        """That the Trainer has come as far as PyTorch does on these."""
        self.trainer.close()
        train_twin(self.twin, torch_nn.CrossEntropyLoss(torch.tensor(CLASS_WEIGHTS)), self.optimizer, batches)
        assert_states_close(self.model.state_dict(), state_of(self.twin), self.tolerance)


@every_table
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_clipping(sparse, dtype):
    race, batches = Race(sparse, dtype, clip_grad_norm=1.0), [batch(12, step) for step in range(20)]
    for own in batches:
        race.trainer.step(*own)
    race.check(batches)
    assert min(race.norms) < 1.0 < max(race.norms)


@every_table
@pytest.mark.parametrize(("dtype", "limit"), [("float64", None), ("float64", 0.5), ("float32", 0.5), ("float16", None)])
def test_uneven_batches_accumulate_to_one_large_batch(sparse, dtype, limit):
    race = Race(sparse, dtype, accumulate=3, clip_grad_norm=limit)
    groups = [[batch(rows, step * 3 + rows) for rows in (7, 2, 3)] for step in range(7)]
    groups[1][0][1][:] = groups[2][2][1][:] = -100
    for first, second, last in groups:
        with unchanged(race.model):
            race.trainer.step(*first)
            race.trainer.step(*second)
        race.trainer.step(*last)
    race.check(list(map(joined, groups)))


@every_table
def test_an_epoch_ends_its_last_group(sparse):
    race, (x, y) = Race(sparse, accumulate=3), batch(18, 0)
    race.trainer.fit((x, y), epochs=4, batch_size=4, shuffle=False, progress=False)
    assert race.trainer.steps == 20
    race.check([(x[:12], y[:12]), (x[12:], y[12:])] * 4)


@every_table
def test_a_failed_step_leaves_its_group_and_closing_drops_it(sparse):
    race, batches = Race(sparse, accumulate=3), [batch(4, step) for step in range(7)]
    for x, y in batches:
        with raises(LabelError):
            race.trainer.step(x, np.full(4, 3))
        race.trainer.step(x, y)
    race.check([joined(batches[:3]), joined(batches[3:6])])


def test_sample_weights_count_in_a_group():
    race, batches = Race(True, accumulate=2), [batch(4, step) for step in range(2)]
    weights = np.array([[3, 1, 0, 2], [1, 1, 1, 0]])
    for (x, y), own in zip(batches, weights, strict=True):
        race.trainer.step(x, y, own)
    race.check([tuple(array.repeat(weights.ravel(), 0) for array in joined(batches))])


def test_large_weights_do_not_overflow_sparse_gradients_in_float16():
    race, batches = Race(True, "float16", accumulate=2), [batch(4, step) for step in range(2)]
    for x, y in batches:
        race.trainer.step(x, y, np.full(4, 1e5))
    race.check([joined(batches)])


def test_adam_counts_updates_and_each_step_reports_its_own_loss():
    model, twin = twins(lambda nn: nn.Linear(5, 3))
    batches = [(normal(2 + step % 2, 5, seed=step), normal(2 + step % 2, 3, seed=step + 50)) for step in range(20)]
    with Trainer(model, MSELoss(), Adam(lr=0.1), accumulate=2) as trainer:
        for x, y in batches:
            assert_close(((model(x) - y) ** 2).mean(), trainer.step(x, y))
    pairs = [joined(batches[start : start + 2]) for start in range(0, 20, 2)]
    train_twin(twin, torch_nn.MSELoss(), torch.optim.Adam(twin.parameters(), lr=0.1), pairs)
    assert_states_close(model.state_dict(), state_of(twin))


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_norm_that_is_not_finite_leaves_the_weights_and_training_goes_on(accumulate):
    spoiler = Function(lambda x, _: x, lambda dy: np.where(np.abs(dy) > 100, np.inf, dy))
    model, x, y = Sequential(Linear(5, 3), spoiler), normal(4, 5), normal(4, 3)
    with Trainer(model, MSELoss(), SGD(lr=0.1), clip_grad_norm=1, accumulate=accumulate) as trainer:
        with unchanged(model), raises(FloatingPointError, "gradients' norm"):
            trainer.step(x, y * 1e6)
        losses = [trainer.step(x, y) for _ in range(3)]
    assert losses[2] < losses[0]


@pytest.mark.parametrize(
    "settings",
    [{"clip_grad_norm": 0}, {"clip_grad_norm": np.nan}, {"accumulate": 0}, {"sync_batch_norm": "no"}],
    ids=str,
)
def test_a_wrong_setting_is_named(settings):
    with raises(ValueError, *settings):
        Trainer(Linear(1, 1), MSELoss(), SGD(), **settings)
