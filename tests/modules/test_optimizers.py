import numpy as np
import pytest

import containers
from containers import SGD, Adagrad, Adam, Linear, MSELoss, ShapeError, Trainer
from tests.against_torch import every_dtype, state_of, torch_nn, train_twin, twins
from tests.modules.support import TOLERANCE, assert_close, assert_same, assert_states_close, normal, raises, unchanged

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
]
BATCHES = [(normal(8, 5, seed=step), normal(8, 3, seed=100 + step)) for step in range(20)]


def network(nn):
    return nn.Sequential(nn.Concat(nn.Linear(5, 17), nn.Linear(5, 4, bias=False)), nn.Tanh(), nn.Linear(21, 3))


def by_hand(model, optimizer, batches):
    loss, losses = MSELoss(), []
    for x, target in batches:
        y, backward = model.forward(x, input_grad=False)
        value, gradient = loss.forward(y, target)
        backward(gradient())
        optimizer.step(model)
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
        self.twin_optimizer = getattr(torch_nn, kind)(self.twin.parameters(), **settings)
        self.tolerance = TOLERANCE[dtype]

    def check(self, train, batches):
        expected = train_twin(self.twin, torch_nn.MSELoss(), self.twin_optimizer, batches)
        assert_close(train(self.model, self.optimizer, batches), expected, self.tolerance)
        assert_states_close(self.model.state_dict(), state_of(self.twin), self.tolerance)


@every_loop
@every_dtype
@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS, ids=str)
def test_twenty_steps(kind, settings, dtype, train):
    Race(kind, settings, dtype).check(train, BATCHES)


@every_loop
@pytest.mark.parametrize(
    ("kind", "settings"), [OPTIMIZERS[4], OPTIMIZERS[9], OPTIMIZERS[15]], ids=["SGD", "Adam", "Adagrad"]
)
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


@pytest.mark.parametrize("kind", [SGD, Adam, Adagrad])
def test_settings_are_keywords_only(kind):
    with raises(TypeError, "positional"):
        kind(0.1)
