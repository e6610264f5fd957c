"""A change to a model that has been called takes effect at the next call."""

import numpy as np
import pytest

from containers import Concat, Dropout, Identity, Linear, Parameter, ReLU, Sequential
from tests.against_torch import check
from tests.modules.support import Function, assert_close, assert_same, normal


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("0", "stride", (2, 1)),
        ("0", "padding", (2, 2)),
        ("0", "bias", None),
        ("1", "axis", 3),
        ("1.0", "eps", 0.5),
        ("1.0", "momentum", 0.9),
        ("2", "ceil_mode", True),
        ("2", "kernel_size", 3),
    ],
)
def test_a_setting(path, name, value):
    def build(nn):
        return nn.Sequential(nn.Conv2d(2, 3, 3), nn.Concat(nn.BatchNorm2d(3), nn.Tanh()), nn.MaxPool2d(2))

    def change(ours, theirs):
        state = ours.state_dict()
        ours.forward(x)
        ours.load_state_dict(state)
        for model in (ours, theirs):
            setattr(model.get_submodule(path), name, value)

    x = normal(2, 2, 7, 7)
    check(build, x, prepare=change)


def test_a_dropout_rate():
    model = Sequential(Dropout(0))
    assert_same(model.forward(np.ones(3))[0], [1, 1, 1])
    model[0].p = 1
    assert_same(model.forward(np.ones(3))[0], [0, 0, 0])


def test_a_child_added_deep_down(engine):
    model = Sequential(Concat(Concat(Identity()), Identity()))
    assert_same(model([[-1.0]], engine=engine), [[-1, -1]])
    model[0][0].add(ReLU())
    assert_same(model([[-1.0]], engine=engine), [[-1, 0, -1]])


def test_an_attribute_of_a_users_layer(engine):
    model = Concat(Function(lambda x, _: x + 1), Identity())
    assert_same(model([[1.0]], engine=engine), [[2, 1]])
    model[0].function = lambda x, _: x + 5
    assert_same(model([[1.0]], engine=engine), [[6, 1]])


def test_weights_however_they_are_written(engine):
    layer = Linear(1, 1, bias=False)
    model, x = Concat(layer, Identity()), np.ones((1, 1), "float32")
    model(x, engine=engine)
    layer.weight.data = [[2]]
    assert model(x, engine=engine)[0, 0] == 2
    layer.weight.data[0, 0] = 3
    assert model(x, engine=engine)[0, 0] == 3
    model.load_state_dict({"0.weight": [[4]]})
    assert model(x, engine=engine)[0, 0] == 4
    layer.weight = Parameter(np.full((1, 1), 5, "float32"))
    assert model(x, engine=engine)[0, 0] == 5


def test_many_batch_sizes_in_turn():
    layer, x = Linear(3, 2).astype("float64"), normal(80, 3)
    for rows in [*range(80), 1, 2]:
        assert_close(layer(x[:rows]), x[:rows] @ layer.weight.data.T + layer.bias.data)
