import numpy as np
import pytest
import torch

import containers
from containers import BatchNorm1d, Concat, Identity, Layer, Linear, Parameter, Sequential, ShapeError, manual_seed
from tests.against_torch import check, every_mode
from tests.modules.support import (
    Counter,
    Function,
    Scale,
    Tripped,
    Tripwire,
    assert_close,
    assert_same,
    local_engines,
    normal,
    raises,
    unchanged,
)


class TorchScale(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * self.weight


@every_mode
@local_engines
def test_parameters_among_built_in_layers(dtype, training, engine):
    def build(nn):
        scale = (Scale if nn is containers else TorchScale)(4)
        return nn.Sequential(nn.Linear(3, 4), nn.Concat(scale, nn.Sequential(nn.Tanh(), scale, nn.ReLU())))

    check(build, normal(5, 3), dtype, training, engine)


def test_an_image_arrives_in_pytorchs_order():
    def build(nn):
        scale = (Scale if nn is containers else TorchScale)((3, 4, 5))
        return nn.Sequential(nn.Conv2d(2, 3, 1), scale, nn.MaxPool2d(2))

    check(build, normal(2, 2, 4, 5))


def test_a_buffer_changes_once_for_each_use_in_training(engine):
    counter, x = Counter(), normal(5, 2)
    model = Concat(counter, Sequential(counter, Counter()))
    with unchanged(model):
        model(x, engine=engine)
        model.forward(x, training=False, engine=engine)
    y, backward = model.forward(x, engine=engine)
    backward(y)
    assert model.state_dict() == {"0.rows": 10, "1.0.rows": 10, "1.1.rows": 5}


def test_random_numbers_differ_by_draw_and_branch_but_not_by_engine(engine, serial):
    def draws(engine, rows):
        manual_seed(1)
        noise = Function(lambda x, context: np.hstack([context.random(x.shape), context.random(x.shape)]))
        return Concat(noise, noise).forward(np.zeros((rows, 50)), engine=engine)[0]

    numbers = draws(engine, 40)
    assert 0 <= numbers.min() < 0.01
    assert 0.99 < numbers.max() < 1
    assert numbers.mean() == pytest.approx(0.5, abs=0.02)
    assert len(np.unique(numbers)) > 0.99 * numbers.size
    assert_same(numbers[:7], draws(serial, 7))


def test_backward_sees_the_random_numbers_of_its_forward(engine):
    class Noisy(Layer):
        def compute(self, x, context):
            noise = context.random(x.shape)
            return x * noise, lambda dy: dy * noise

    y, backward = Concat(Noisy(), Noisy(), axis=0).forward(np.ones((3, 4)), engine=engine)
    assert_close(backward(np.ones_like(y)), y[:3] + y[3:])


class Repeat(Layer):
    """Takes only whole numbers, so a probe with other floats would fail."""

    def __init__(self, declared):
        self.declared = declared

    def output_shape(self, shape):
        return shape[0], shape[1] * self.declared

    def compute(self, x, context):
        assert (x == x.round()).all()
        return np.hstack([x, x]), lambda dy: sum(np.hsplit(dy, 2))


def test_a_declared_shape_replaces_the_probe():
    model = Sequential(Repeat(2), Repeat(2))
    assert model.output_shape((5, 3)) == (5, 12)
    y, backward = model.forward([[3.0]])
    assert_same(y, [[3, 3, 3, 3]])
    assert_same(backward(y), [[12]])


def test_a_wrongly_declared_shape_is_named():
    with raises(ShapeError, "Repeat at '0'", "(1, 2)", "(1, 3)"):
        Sequential(Repeat(3))([[1.0]])


def test_tuples_and_dicts_pass_between_layers(engine):
    split = Function(lambda x, _: {"low": x[:, :1], "high": (x[:, 1:],)}, lambda d: np.hstack([d["low"], *d["high"]]))
    subtract = Function(lambda x, _: x["high"][0] - x["low"], lambda dy: {"high": (dy,), "low": -dy})
    y, backward = Concat(Sequential(split, subtract), Identity()).forward([[2.0, 7.0]], engine=engine)
    assert_same(y, [[5, 2, 7]])
    assert_same(backward([[1, 10, 20]]), [[9, 21]])


def test_an_integer_input_has_no_gradient(engine):
    pick = Function(lambda x, _: x[0] * (x[1] % 2), lambda dy: (dy, None))
    y, backward = Concat(pick, pick).forward((np.ones((1, 2)), np.array([2**60, 2**60 + 1])), engine=engine)
    dx, ids = backward(y)
    assert_same(dx, [[0, 2]])
    assert ids is None


def test_gradients_of_a_dict_match_by_key():
    _, backward = Identity().forward({"a": np.ones(1), "b": np.ones(1)})
    with raises(ShapeError, "['a', 'b']", "['a']"):
        backward({"a": [1]})
    assert backward({"b": [2], "a": [1]}) == {"a": 1, "b": 2}


def test_a_built_in_layer_refuses_a_tuple():
    with raises(ShapeError, "Linear at '1'", "tuple of 2"):
        Sequential(Function(lambda x, _: (x, x)), Linear(2, 2))(np.ones((1, 2)))


def fill_real_data(x, context):
    if x.min() < 0:  # the probe's numbers are positive
        x.fill(0)
    return x


@pytest.mark.parametrize(
    ("layer", "kind", "parts"),
    [
        (Function(fill_real_data), ValueError, ["read-only"]),
        (Function(lambda x, _: x, lambda dy: dy.fill(0)), ValueError, ["read-only"]),
        (Function(lambda x, _: x, lambda dy: dy[:1]), ShapeError, ["(1, 3)", "(4, 3)"]),
        (Function(lambda x, _: x, lambda dy: None), ShapeError, ["is None", "(4, 3)"]),
        (Function(lambda x, _: x, None), TypeError, ["pair"]),
        (Function(lambda x, _: x[:, : 2 + (x.min() > 0)]), ShapeError, ["(4, 2)", "(4, 3)"]),
        (Layer(), NotImplementedError, ["compute"]),
    ],
    ids=["writes x", "writes dy", "gradient shape", "no gradient", "no backward", "varying shape", "no compute"],
)
def test_a_mistake_is_named_with_its_path(layer, kind, parts, engine):
    model, x = Concat(Linear(3, 2), Sequential(layer)), normal(4, 3)
    with raises(kind, f"{type(layer).__name__} at '1.0'", *parts):
        y, backward = model.forward(x, engine=engine)
        backward(y)
    assert_same(x, normal(4, 3))
    assert model[0].weight.grad is None


def test_a_parameters_gradient_must_have_its_shape():
    y, backward = Sequential(Scale(3)).forward(normal(2, 4, 3))
    with raises(ShapeError, "Scale at '0'", "(4, 3)", "(3,)"):
        backward(y)


def test_an_exception_keeps_its_type_and_changes_no_statistic(engine):
    model = Concat(Sequential(BatchNorm1d(2), Counter()), Tripwire("forward"))
    with unchanged(model), raises(Tripped, "tripped in forward", "Tripwire at '1'"):
        model.forward(normal(4, 2) + 500, engine=engine)
    model.forward(normal(4, 2), engine=engine)
    assert model[0][1].rows.data == 4


@pytest.mark.parametrize("hidden", [Linear(2, 2), [Linear(2, 2)], {"w": Parameter(np.ones(2))}])
def test_state_that_would_not_be_trained_is_refused(hidden):
    layer = Scale(2)
    layer.inner = hidden
    with raises(TypeError, "'inner'", "never be trained"):
        layer(np.ones((1, 2)))
