import numpy as np
import pytest
import torch

import containers
from containers import (
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    L1Loss,
    LabelError,
    Loss,
    MSELoss,
    Parameter,
    PerMember,
    ShapeError,
)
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
    tolerance = (TOLERANCE | {"float16": 2e-3})[dtype]
    assert_close(value, expected.item(), tolerance)
    assert_close(backward(), tensor.grad.numpy(), tolerance)


def loss_of(kind, **settings):
    """For either library. PyTorch wants its weights as tensors."""
    tensors = {name: torch.tensor(own) for name, own in settings.items() if isinstance(own, np.ndarray)}
    return lambda nn: getattr(nn, kind)(**settings | (tensors if nn is torch_nn else {}))


def positive(*shape, seed=0):
    return np.abs(normal(*shape, seed=seed))


with_numpy = pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])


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


@with_numpy
@pytest.mark.parametrize("shape", [(7, 3), (300, 37), (4, 5, 6)], ids=str)
@pytest.mark.parametrize(("is_weighted", "smoothing"), [(True, 0), (False, 0.2), (True, 0.2), (True, 1.0)])
def test_class_weights_and_smoothing(shape, is_weighted, smoothing, dtype):
    weight = positive(shape[1]) * (np.arange(shape[1]) != 2) if is_weighted else None
    loss = loss_of("CrossEntropyLoss", weight=weight, ignore_index=1, label_smoothing=smoothing)
    check_loss(loss, normal(*shape) * 3, labels(shape[1], shape[0], *shape[2:]), dtype)


@with_numpy
def test_the_scores_of_an_ignored_label_may_be_anything(dtype):
    value, backward = CrossEntropyLoss().forward(np.array([[0, 0], [np.nan, 1]], dtype), [0, -100])
    assert_close(value, np.log(2), 1e-6)
    assert_same(backward(), [[-0.5, 0.5], [0, 0]])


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


@with_numpy
@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4, 5), (300, 71)], ids=str)
@pytest.mark.parametrize("kind", ["MSELoss", "L1Loss", "HuberLoss", "BCEWithLogitsLoss"])
def test_elementwise_losses(kind, shape, dtype):
    target = np.random.default_rng(1).random(shape).astype(dtype)
    check_loss(loss_of(kind), normal(*shape) * 2, target, dtype)


@with_numpy
@pytest.mark.parametrize("loss", [loss_of("L1Loss"), loss_of("HuberLoss", delta=0.5)], ids=["L1", "Huber"])
def test_at_the_kinks(loss, dtype):
    check_loss(loss, np.array([0, 0.5, -0.5, 0.25, -3]), np.zeros(5), dtype)


@with_numpy
@pytest.mark.parametrize(
    "shapes",
    [{"weight": (7, 1)}, {"pos_weight": (3,)}, {"pos_weight": ()}, {"weight": (3,), "pos_weight": (7, 3)}],
    ids=str,
)
def test_weighted_binary_cross_entropy(shapes, dtype):
    settings = {name: np.asarray(positive(*shape, seed=len(name))) for name, shape in shapes.items()}
    check_loss(loss_of("BCEWithLogitsLoss", **settings), normal(7, 3) * 3, labels(5, 7, 3) / 4, dtype)


@with_numpy
@pytest.mark.parametrize("logit", [0, 12, -12, 100, -100, 1e4, -1e4])
def test_binary_cross_entropy_of_extreme_logits(logit, dtype):
    loss = loss_of("BCEWithLogitsLoss", pos_weight=np.array(3.0))
    check_loss(loss, np.full(3, float(logit)), np.array([0, 0.25, 1]), dtype)


@every_dtype
def test_a_confident_right_answer_keeps_its_small_loss(dtype):
    value, backward = BCEWithLogitsLoss().forward(np.array([50, -50], dtype), np.array([True, False]))
    assert_close(value, np.exp(-50), TOLERANCE[dtype])
    assert_close(backward(), np.exp(-50) * np.array([-0.5, 0.5]), TOLERANCE[dtype])


@with_numpy
@pytest.mark.parametrize("loss", [CrossEntropyLoss, MSELoss, L1Loss, HuberLoss, BCEWithLogitsLoss])
def test_an_empty_batch_costs_nothing(loss, dtype):
    value, backward = loss().forward(np.zeros((0, 3), dtype), np.zeros(0 if loss is CrossEntropyLoss else (0, 3), int))
    assert (value, backward().shape) == (0, (0, 3))


@pytest.mark.parametrize(("axis", "shape"), [(1, (6, 2, 3)), (-1, (6, 3, 2)), (0, (2, 6, 3))])
def test_per_member_is_a_sum(axis, shape):
    def build(nn):
        if nn is containers:
            return PerMember(CrossEntropyLoss(), axis)
        return lambda output, target: sum(nn.CrossEntropyLoss()(own, target) for own in output.unbind(axis))

    check_loss(build, normal(*shape), labels(3, 6), "float64")


@pytest.mark.parametrize(
    ("mistake", "kind", "parts"),
    [
        (lambda: CrossEntropyLoss([1, -1]), ValueError, ["weight", "at least 0"]),
        (lambda: CrossEntropyLoss(label_smoothing=1.5), ValueError, ["label_smoothing"]),
        (lambda: CrossEntropyLoss(ignore_index=0.5), ValueError, ["ignore_index"]),
        (lambda: CrossEntropyLoss([1, 1])(normal(4, 3), labels(3, 4)), ShapeError, ["(2,)", "3 classes"]),
        (lambda: BCEWithLogitsLoss(pos_weight=np.inf), ValueError, ["pos_weight"]),
        (lambda: BCEWithLogitsLoss([1, 1])(normal(4, 3), normal(4, 3)), ShapeError, ["(2,)", "(4, 3)"]),
        (lambda: HuberLoss(delta=0), ValueError, ["delta"]),
        (lambda: PerMember(MSELoss), TypeError, ["instance of Loss"]),
        (lambda: PerMember(MSELoss())(normal(4, 0), normal(4)), ShapeError, ["no members"]),
        (lambda: PerMember(MSELoss(), 2)(normal(4, 2), normal(4)), ShapeError, ["axis", "(4, 2)"]),
    ],
)
def test_a_wrong_setting_is_named(mistake, kind, parts):
    with raises(kind, *parts):
        mistake()


def test_a_setting_assigned_later_counts():
    inner, scores = CrossEntropyLoss(), np.log([[[0.5, 0.5]], [[0.75, 0.25]]])
    loss = PerMember(inner)
    assert_close(loss(scores, np.array([0, 1])), np.log(8) / 2)
    inner.weight = np.array([0.0, 1.0])
    assert_close(loss(scores, np.array([0, 1])), np.log(4))


@pytest.mark.parametrize(
    ("loss", "output", "target", "kind", "parts"),
    [
        *[(loss, (4, 1), np.zeros(4), ShapeError, ["(4, 1)", "(4,)"]) for loss in (MSELoss, L1Loss, HuberLoss)],
        (BCEWithLogitsLoss, (4,), np.zeros((4, 1)), ShapeError, ["(4, 1)", "(4,)"]),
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
