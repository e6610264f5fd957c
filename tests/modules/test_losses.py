import numpy as np
import pytest

import containers
from containers import CrossEntropyLoss, LabelError, Loss, MSELoss, Parameter, ShapeError
from tests.against_torch import every_dtype, tensor_of, torch_nn
from tests.modules.support import TOLERANCE, CentredError, assert_close, assert_same, labels, normal, raises


def check_loss(build, output, target, dtype):
    output = output.astype(dtype)
    tensor = tensor_of(output)
    expected = build(torch_nn)(tensor, tensor_of(target).long() if target.dtype.kind != "f" else tensor_of(target))
    expected.backward()
    value, backward = build(containers).forward(output, target)
    assert type(value) is float
    assert value == build(containers)(output, target)
    assert backward().dtype == dtype
    assert_close(value, expected.item(), TOLERANCE[dtype])
    assert_close(backward(), tensor.grad.numpy(), TOLERANCE[dtype])


@every_dtype
@pytest.mark.parametrize("shape", [(1, 2), (7, 10), (3, 1001), (3000, 17), (4, 5, 6), (2, 5, 3, 4)], ids=str)
@pytest.mark.parametrize("ignored", [-100, 1])
def test_cross_entropy(shape, ignored, dtype):
    target = labels(shape[1], shape[0], *shape[2:])
    target.flat[0], target.flat[1::3] = 0, ignored
    check_loss(lambda nn: nn.CrossEntropyLoss(ignore_index=ignored), normal(*shape) * 3, target, dtype)


@every_dtype
@pytest.mark.parametrize("row", [[1e4, -1e4, 0], [-1e4, -1e4, -1e4], [0, 1, -np.inf], [1e30, 0, 0]], ids=str)
def test_cross_entropy_of_extreme_scores(row, dtype):
    check_loss(lambda nn: nn.CrossEntropyLoss(), np.array([row, row], float), np.array([0, 1]), dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_labels_of_any_integer_dtype(dtype):
    check_loss(lambda nn: nn.CrossEntropyLoss(), normal(6, 200), labels(200, 6).astype(dtype), "float64")


def test_a_batch_of_ignored_labels_costs_nothing():
    value, backward = CrossEntropyLoss().forward(normal(2, 3), [-100, -100])
    assert value == 0
    assert_same(backward(), np.zeros((2, 3)))


@pytest.mark.parametrize("label", [3, -1, 2**32, -(2**62)])
def test_a_label_out_of_range_is_named(label):
    with raises(LabelError, "CrossEntropyLoss", f"label {label}", "row 1", "3 classes"):
        CrossEntropyLoss()(normal(3, 3), np.array([0, label, 2]))


@every_dtype
@pytest.mark.parametrize("shape", [(), (5,), (7, 3), (2, 3, 4, 5), (300, 71)], ids=str)
def test_squared_error(shape, dtype):
    check_loss(lambda nn: nn.MSELoss(), normal(*shape), normal(*shape, seed=1), dtype)


@pytest.mark.parametrize(
    ("loss", "output", "target", "kind", "parts"),
    [
        (MSELoss, (4, 1), np.zeros(4), ShapeError, ["(4, 1)", "(4,)"]),
        (CrossEntropyLoss, (4, 3), np.zeros((4, 1), int), ShapeError, ["(4, 3)", "(4, 1)"]),
        (CrossEntropyLoss, (4, 3), np.zeros(5, int), ShapeError, ["(4,)", "(5,)"]),
        (CrossEntropyLoss, (4,), np.zeros(4, int), ShapeError, ["(N, classes", "(4,)"]),
        (CrossEntropyLoss, (4, 3), np.zeros(4), TypeError, ["integers", "float64"]),
        (Loss, (4,), np.zeros(4), NotImplementedError, ["compute"]),
    ],
)
def test_a_wrong_target_is_named(loss, output, target, kind, parts):
    with raises(kind, loss.__name__, *parts):
        loss()(normal(*output), target)


def test_gradients_outlive_later_calls():
    loss = MSELoss()
    first, second = (loss.forward(np.full(2, value), np.zeros(2))[1] for value in (1.0, 5.0))
    assert_same([first(), second()], [[1, 1], [5, 5]])


def test_a_users_loss():
    value, backward = CentredError().forward(np.array([[1.0], [5.0]]), np.zeros((2, 1)))
    assert value == 4
    assert_same(backward(), [[-2], [2]])


class Given(Loss):
    def __init__(self, function):
        self.function = function

    def compute(self, output, target, context):
        return self.function(output, target)


def test_a_users_loss_over_structures():
    loss = Given(lambda y, t: (y["a"] @ t[0] + y["b"] @ t[1], lambda: {"b": t[1], "a": t[0]}))
    value, backward = loss.forward({"a": np.ones(2), "b": np.ones(1)}, (np.array([1.0, 2]), np.array([4.0])))
    assert value == 7
    assert {key: array.tolist() for key, array in backward().items()} == {"a": [1, 2], "b": [4]}


@pytest.mark.parametrize(
    ("function", "kind", "parts"),
    [
        (lambda y, t: (0.0, lambda: y.T), ShapeError, ["gradient", "(3, 2)", "(2, 3)"]),
        (lambda y, t: (y, lambda: y), ShapeError, ["the loss", "(2, 3)"]),
        (lambda y, t: 0.0, TypeError, ["pair"]),
        (lambda y, t: y.fill(0), ValueError, ["read-only"]),
        (lambda y, t: t.fill(0), ValueError, ["read-only"]),
    ],
)
def test_mistakes_in_a_users_loss(function, kind, parts):
    with raises(kind, "Given", *parts):
        Given(function)(normal(2, 3), normal(2, 3))


def test_a_loss_cannot_hold_a_parameter():
    loss = CentredError()
    loss.temperature = Parameter(np.ones(1))
    with raises(TypeError, "temperature", "model"):
        loss(normal(2, 3), normal(2, 3))
