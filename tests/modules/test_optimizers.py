import numpy as np
import pytest
import torch

import containers
from containers import SGD, Adagrad, Adam, AdamW, Linear, MSELoss, RMSprop, ShapeError, Trainer
from tests.against_torch import every_dtype, state_of, torch_nn, train_twin, twins
from tests.modules.support import (
    TOLERANCE,
    assert_close,
    assert_same,
    assert_states_close,
    labels,
    normal,
    raises,
    unchanged,
)

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "dampening": 0.5}),
    ("SGD", {"lr": 0.1, "momentum": 0.9}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.05}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.05}),
    ("Adam", {}),
    ("Adam", {"lr": 0.02, "betas": (0.5, 0.8)}),
    ("Adam", {"lr": 0.02, "betas": (0.0, 0.0), "eps": 0.01}),
    ("Adam", {"lr": 0.02, "weight_decay": 0.1}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2}),
    ("Adagrad", {"lr": 0.1, "weight_decay": 0.1}),
    ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.5}),
    ("Adagrad", {"lr": 0.1, "eps": 0.1}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.05, "initial_accumulator_value": 0.2, "eps": 0.01}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.02, "betas": (0.5, 0.8), "eps": 0.01, "weight_decay": 0.5}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.01, "weight_decay": 0.1}),
    ("RMSprop", {"lr": 0.002, "momentum": 0.7}),
    ("RMSprop", {"centered": True}),
    ("RMSprop", {"alpha": 0.9, "eps": 0.01, "weight_decay": 0.05, "momentum": 0.5, "centered": True}),
]
FULLEST = [OPTIMIZERS[index] for index in (4, 9, 15, 17, 22)]
every_kind = pytest.mark.parametrize(("kind", "settings"), FULLEST, ids=[kind for kind, _ in FULLEST])
BATCHES = [(normal(8, 5, seed=step), normal(8, 3, seed=100 + step)) for step in range(20)]


def network(nn):
    return nn.Sequential(nn.Concat(nn.Linear(5, 17), nn.Linear(5, 4, bias=False)), nn.Tanh(), nn.Linear(21, 3))


def by_hand(model, optimizer, batches):
    loss, losses = MSELoss(), []
    for x, target in batches:
        y, backward = model.forward(x, input_grad=False)
        value, gradient = loss.forward(y, target)
        backward(gradient())
        for own in optimizer if isinstance(optimizer, list) else [optimizer]:
            own.step(model)
        model.zero_grad()
        losses.append(value)
    return losses


def by_trainer(model, optimizer, batches, **settings):
    with Trainer(model, MSELoss(), optimizer, **settings) as trainer:
        return [trainer.step(x, target) for x, target in batches]


every_loop = pytest.mark.parametrize("train", [by_hand, by_trainer])


class Race:
    """Twins with their optimizers."""

    def __init__(self, kind, settings, dtype="float64", build=network):
        self.model, self.twin = twins(build, dtype)
        self.optimizer = getattr(containers, kind)(**settings)
        self.twin_optimizer = getattr(torch.optim, kind)(self.twin.parameters(), **settings)
        self.tolerance = (TOLERANCE | {"float16": 2e-2})[dtype]

    def check(self, train, batches):
        expected = train_twin(self.twin, torch_nn.MSELoss(), self.twin_optimizer, batches)
        assert_close(train(self.model, self.optimizer, batches), expected, self.tolerance)
        assert_states_close(self.model.state_dict(), state_of(self.twin), self.tolerance)


@every_loop
@every_dtype
@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS, ids=str)
def test_twenty_steps(kind, settings, dtype, train):
    Race(kind, settings, dtype).check(train, BATCHES)


@pytest.mark.parametrize(("kind", "settings"), [OPTIMIZERS[1], OPTIMIZERS[5], *FULLEST], ids=str)
def test_the_numpy_definitions(kind, settings):
    large_eps = {} if kind == "SGD" else {"eps": 0.01}  # the default is 0 in float16
    Race(kind, settings | large_eps, "float16").check(by_trainer, BATCHES)


def lookup(nn):
    return nn.Sequential(nn.Embedding(30, 19, sparse=nn is containers), nn.Flatten(), nn.Linear(38, 3))


@every_kind
@pytest.mark.parametrize(
    ("train", "dtype"),
    [(by_hand, "float64"), (by_trainer, "float64"), (by_trainer, "float32"), (by_trainer, "float16")],
)
def test_a_sparse_gradient_updates_only_its_rows(kind, settings, train, dtype):
    race = Race(kind, settings | ({} if kind == "SGD" else {"eps": 0.01}), dtype, lookup)
    table, kept = race.twin[0].weight, []

    def keep_other_rows(optimizer, *_):
        arrays = {"weight": table.data} | optimizer.state[table]
        kept[:] = [{name: array.clone() for name, array in arrays.items() if array.ndim}]

    def restore_other_rows(optimizer, *_):
        others = ~table.grad.any(1)
        for name, array in ({"weight": table.data} | optimizer.state[table]).items():
            if array.ndim:
                array[others] = kept[0][name][others] if name in kept[0] else 0

    race.twin_optimizer.register_step_pre_hook(keep_other_rows)
    race.twin_optimizer.register_step_post_hook(restore_other_rows)
    race.check(train, [(labels(30, 8, 2, seed=step), y) for step, (_, y) in enumerate(BATCHES)])


@every_loop
@every_kind
class TestState:
    def test_a_large_parameter(self, kind, settings, train):
        batches = [(normal(4, 601, seed=step), normal(4, 503)) for step in range(3)]
        Race(kind, settings, build=lambda nn: nn.Linear(601, 503)).check(train, batches)

    def test_it_carries_over_with_a_new_rate(self, kind, settings, train):
        race = Race(kind, settings)
        race.check(by_hand, BATCHES[:3])
        race.optimizer.lr = race.twin_optimizer.param_groups[0]["lr"] = 0.005
        race.check(train, BATCHES[3:6])
        race.check(by_hand, BATCHES[6:9])

    def test_a_parameter_counts_only_its_own_steps(self, kind, settings, train):
        race = Race(kind, settings)
        for frozen in (True, False, True, False):
            race.model[0].freeze() if frozen else race.model[0].unfreeze()
            race.twin[0].requires_grad_(not frozen)
            race.check(train, BATCHES[:3])


def test_a_parameter_without_a_gradient_stays():
    layer = Linear(2, 2)
    with unchanged(layer):
        SGD(lr=1, weight_decay=1).step(layer)


def test_a_gradient_set_by_hand_is_used_and_kept():
    layer = Linear(2, 2)
    layer.bias.data, layer.bias.grad = [1, 1], np.array([2.0, 4.0])
    SGD(lr=0.5, momentum=0.9, weight_decay=1).step(layer)
    assert_same(layer.bias.data, [-0.5, -1.5])
    assert_same(layer.bias.grad, [2, 4])


def test_a_gradient_of_the_wrong_shape_changes_nothing():
    layer = Linear(2, 3)
    layer.weight.grad, layer.bias.grad = np.ones((3, 2)), np.ones(2)
    with unchanged(layer), raises(ShapeError, "(2,)", "(3,)"):
        Adam().step(layer)


@pytest.mark.parametrize("kind", [SGD, Adam, AdamW, Adagrad, RMSprop])
def test_settings_are_keywords_only(kind):
    with raises(TypeError, "positional"):
        kind(0.1)


@pytest.mark.parametrize(
    ("kind", "settings", "error"),
    [
        (SGD, {"lr": -1}, ValueError),
        (SGD, {"lr": "0.1"}, ValueError),
        (SGD, {"nesterov": True}, ValueError),
        (AdamW, {"betas": (0.9, 1)}, ValueError),
        (Adagrad, {"weight_decay": np.nan}, ValueError),
        (RMSprop, {"alpha": 1.5}, ValueError),
        (SGD, {"params": []}, TypeError),
        (SGD, {"params": Linear(1, 1).parameters()}, TypeError),
    ],
)
def test_a_wrong_setting_is_named(kind, settings, error):
    with raises(error, *settings):
        kind(**settings)


@every_loop
def test_groups(train):
    model, twin = twins(network)
    groups = [AdamW(lr=0.02, params="0.*.weight"), SGD(lr=0.1, momentum=0.9, params=["2.*", "*.bias"])]
    theirs = [
        torch.optim.AdamW([branch.weight for branch in twin[0]], lr=0.02),
        torch.optim.SGD([twin[0][0].bias, *twin[2].parameters()], lr=0.1, momentum=0.9),
    ]
    theirs[0].register_step_post_hook(lambda *_: theirs[1].step() or theirs[1].zero_grad())
    assert_close(train(model, groups, BATCHES), train_twin(twin, torch_nn.MSELoss(), theirs[0], BATCHES))
    assert_states_close(model.state_dict(), state_of(twin))


@pytest.mark.parametrize(
    ("globs", "parts"),
    [
        (["*", "head.*"], ["'head.*'", "matches no parameter", "0.0.weight"]),
        (["*.weight", ["2.*", "*.bias"]], ["'2.weight'", "both"]),
        ([None, "2.bias"], ["'2.bias'", "both"]),
        (["0.*", "2.weight"], ["'2.bias'", "no optimizer", "freeze"]),
    ],
)
def test_groups_must_share_out_the_parameters(globs, parts):
    with raises(ValueError, *parts):
        Trainer(network(containers), MSELoss(), [SGD(params=own) for own in globs])


def test_a_frozen_parameter_needs_a_group_only_once_it_thaws():
    model = network(containers)
    model[0].freeze()
    with Trainer(model, MSELoss(), SGD(lr=0.1, params="2.*")) as trainer:
        assert trainer.step(*BATCHES[0]) > trainer.step(*BATCHES[0])
        model[0].unfreeze()
        with unchanged(model), raises(ValueError, "'0.0.weight'", "no optimizer"):
            trainer.step(*BATCHES[0])
