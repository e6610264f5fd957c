"""Sample weights, several losses, and ensembles."""

import numpy as np
import pytest
import torch

import containers
from containers import (
    MAE,
    SGD,
    Accuracy,
    Adam,
    AdamW,
    BCEWithLogitsLoss,
    Branches,
    CrossEntropyLoss,
    HuberLoss,
    Input,
    L1Loss,
    Linear,
    Loss,
    Model,
    MSELoss,
    PerMember,
    ReLU,
    Sequential,
    ShapeError,
    Stack,
    Trainer,
)
from tests.against_torch import state_of, tensor_of, torch_nn, train_twin, twins
from tests.modules.support import (
    TOLERANCE,
    CentredError,
    assert_close,
    assert_states_close,
    labels,
    normal,
    raises,
    unchanged,
)

X, LABELS, NUMBERS = normal(9, 5), labels(3, 9), np.random.default_rng(1).random((9, 3))
WEIGHTS, CLASS_WEIGHTS = np.array([2, 0, 1, 3, 1, 0, 1, 2, 1]), np.array([0.2, 1.0, 3.0])


class Squares(Loss):
    samplewise = True

    def compute(self, output, target, context):
        return ((output - target) ** 2).mean(), lambda: 2 * (output - target) / output.size


def train(model, loss, *batch, optimizer=None, **settings):
    with Trainer(model, loss, optimizer or SGD(lr=0.1, momentum=0.5), **settings) as trainer:
        return [trainer.step(*batch) for _ in range(20)]


def twin_optimizer(twin):
    return torch.optim.SGD(twin.parameters(), lr=0.1, momentum=0.5)


LOSSES = [
    (
        CrossEntropyLoss(CLASS_WEIGHTS, ignore_index=1, label_smoothing=0.1),
        torch_nn.CrossEntropyLoss(torch.tensor(CLASS_WEIGHTS), ignore_index=1, label_smoothing=0.1),
        LABELS,
    ),
    (
        BCEWithLogitsLoss(CLASS_WEIGHTS[::-1], pos_weight=CLASS_WEIGHTS),
        torch_nn.BCEWithLogitsLoss(torch.tensor(CLASS_WEIGHTS).flip(0), pos_weight=torch.tensor(CLASS_WEIGHTS)),
        NUMBERS,
    ),
    (MSELoss(), torch_nn.MSELoss(), NUMBERS),
    (L1Loss(), torch_nn.L1Loss(), NUMBERS),
    (HuberLoss(delta=0.3), torch_nn.HuberLoss(delta=0.3), NUMBERS),
    (Squares(), torch_nn.MSELoss(), NUMBERS),
]
every_loss = pytest.mark.parametrize(("loss", "twin_loss", "y"), LOSSES, ids=[repr(own[0]) for own in LOSSES])


@every_loss
@pytest.mark.parametrize(("dtype", "scale"), [("float64", None), ("float64", 1), ("float32", 0.01), ("float16", 1e5)])
def test_a_weight_of_two_is_a_repeated_row(loss, twin_loss, y, dtype, scale):
    (model, twin), tolerance = twins(lambda nn: nn.Linear(5, 3), dtype), (TOLERANCE | {"float16": 3e-2})[dtype]
    repeats, weights = (WEIGHTS, WEIGHTS * scale) if scale else (1, None)
    expected = train_twin(twin, twin_loss, twin_optimizer(twin), [(X.repeat(repeats, 0), y.repeat(repeats, 0))] * 20)
    assert_close(train(model, loss, X, y, weights), expected, tolerance)
    assert_states_close(model.state_dict(), state_of(twin), tolerance)


@every_loss
def test_evaluation_is_one_weighted_mean_over_all_batches(loss, twin_loss, y):
    model, twin = twins(lambda nn: nn.Linear(5, 3))
    expected = twin_loss(twin(tensor_of(X.repeat(WEIGHTS, 0))), tensor_of(y.repeat(WEIGHTS, 0))).item()
    with Trainer(model, loss, SGD(lr=1)) as trainer:
        assert_close(trainer.evaluate((X, y, WEIGHTS), batch_size=4)["loss"], expected)
        with unchanged(model):
            assert trainer.step(X, y, np.zeros(9)) == 0


def test_a_rows_weight_covers_all_its_labels():
    model, twin = twins(lambda nn: nn.Conv1d(2, 3, 1))
    x, y = normal(9, 2, 4), labels(3, 9, 4)
    batches = [(x.repeat(WEIGHTS, 0), y.repeat(WEIGHTS, 0))] * 20
    expected = train_twin(twin, torch_nn.CrossEntropyLoss(), twin_optimizer(twin), batches)
    assert_close(train(model, CrossEntropyLoss(), x, y, WEIGHTS), expected)


@pytest.mark.parametrize(
    ("loss", "weights", "kind", "parts"),
    [
        (CentredError(), WEIGHTS, TypeError, ["CentredError", "samplewise = True"]),
        (MSELoss(), WEIGHTS[:4], ShapeError, ["(9, 3)", "one weight per row", "4"]),
        (MSELoss(), NUMBERS, ShapeError, ["one number per row", "(9, 3)"]),
        (MSELoss(), -WEIGHTS, ValueError, ["row 0", "-2"]),
    ],
)
def test_wrong_sample_weights_are_named(loss, weights, kind, parts):
    with raises(kind, *parts):
        train(Linear(5, 3), loss, X, NUMBERS, weights)


def three_heads(nn):
    """Siblings that merge into one product."""
    return nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Branches(*(nn.Linear(4, 3) for _ in range(3))))


def by_name(model):
    x = Input((None, 5), "float64")
    return Model(x, dict(zip(("kind", "spare", "size"), model(x), strict=True)))


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    ("wrap", "loss", "y", "loss_weights"),
    [
        (None, (CrossEntropyLoss(), None, Squares()), (LABELS, None, NUMBERS), (0.5, None, 2)),
        (None, [CrossEntropyLoss(), L1Loss(), MSELoss()], (LABELS, NUMBERS, NUMBERS), [0.5, 0, 2]),
        (
            by_name,
            {"size": MSELoss(), "spare": None, "kind": CrossEntropyLoss()},
            {"kind": LABELS, "size": NUMBERS},
            {"kind": 0.5, "size": 2},
        ),
    ],
    ids=["None", "zero", "dict"],
)
def test_several_losses_leave_a_head_without_one(wrap, loss, y, loss_weights, accumulate):
    def twin_loss(outputs, target):
        return (
            0.5 * torch_nn.CrossEntropyLoss()(outputs[0], target) + 2 * ((outputs[2] - tensor_of(NUMBERS)) ** 2).mean()
        )

    model, twin = twins(three_heads)
    optimizer = torch.optim.AdamW(twin.parameters(), lr=0.02, weight_decay=0.5)
    expected = train_twin(twin, twin_loss, optimizer, [(X, LABELS)] * (20 // accumulate))
    settings = {"optimizer": AdamW(lr=0.02, weight_decay=0.5), "loss_weights": loss_weights, "accumulate": accumulate}
    with unchanged(model[2][1]):
        losses = train(wrap(model) if wrap else model, loss, X, y, **settings)
    assert_close(losses[::accumulate], expected)
    assert_states_close(model.state_dict(), state_of(twin))


@pytest.mark.parametrize("limit", [None, 1])
def test_a_loss_of_weight_zero_trains_nothing(limit):
    with unchanged(model := Linear(5, 3)):
        train(model, MSELoss(), X, NUMBERS, optimizer=AdamW(lr=1), loss_weights=0, clip_grad_norm=limit)


def test_one_target_serves_all_outputs():
    model, twin = twins(three_heads)

    def twin_loss(outputs, target):
        return sum(torch_nn.CrossEntropyLoss()(output, target) for output in outputs)

    batches = [(X.repeat(WEIGHTS, 0), LABELS.repeat(WEIGHTS))] * 20
    expected = train_twin(twin, twin_loss, twin_optimizer(twin), batches)
    assert_close(train(model, [CrossEntropyLoss()] * 3, X, LABELS, WEIGHTS), expected)


@pytest.mark.parametrize("keys", [(0, 1, 2), ("kind", "spare", "size")], ids=["tuple", "dict"])
def test_each_output_reports_its_loss_and_metrics(keys):
    (model, twin), (kind, _, size) = twins(three_heads), keys
    loss, y, loss_weights = (CrossEntropyLoss(), None, MSELoss()), (LABELS, None, NUMBERS), (2, None, 0)
    if kind:
        model, (loss, y, loss_weights) = (
            by_name(model),
            (dict(zip(keys, own, strict=True)) for own in (loss, y, loss_weights)),
        )
    scores, _, numbers = (output.detach() for output in twin(tensor_of(X)))
    entropy = torch_nn.CrossEntropyLoss()(scores, tensor_of(LABELS)).item()
    expected = {
        "loss": 2 * entropy,
        f"{kind}_loss": entropy,
        f"{size}_loss": np.square(numbers.numpy() - NUMBERS).mean(),
        f"{kind}_accuracy": np.mean(scores.numpy().argmax(1) == LABELS),
        f"{size}_mae": np.abs(numbers.numpy() - NUMBERS).mean(),
    }
    with Trainer(
        model, loss, SGD(lr=0), loss_weights=loss_weights, metrics={kind: Accuracy(), size: [MAE()]}
    ) as trainer:
        history = trainer.fit((X, y), epochs=1, batch_size=4, validation=(X, y), progress=False)
    expected |= {f"val_{name}": value for name, value in expected.items()}
    assert {name: value for name, (value,) in history.items()} == pytest.approx(expected)


THREE = (MSELoss(), None, MSELoss())


@pytest.mark.parametrize(
    ("loss", "y", "settings", "kind", "parts"),
    [
        ((None, None, None), NUMBERS, {}, TypeError, ["instance of Loss"]),
        ((MSELoss, None, None), NUMBERS, {}, TypeError, ["instance of Loss", "MSELoss"]),
        (THREE[:2], NUMBERS, {}, ShapeError, ["losses", "output"]),
        ({"a": MSELoss()}, NUMBERS, {}, ShapeError, ["losses", "output"]),
        (THREE, (NUMBERS, NUMBERS), {}, ShapeError, ["the target", "no entry 2"]),
        (THREE, (NUMBERS,) * 4, {}, ShapeError, ["the target", "[3]"]),
        (THREE, (NUMBERS, None, LABELS), {}, ShapeError, ["MSELoss", "2", "(9,)"]),
        (THREE, NUMBERS, {"loss_weights": (1, 1)}, ValueError, ["loss_weights", "no entry 2"]),
        (THREE, NUMBERS, {"loss_weights": (1, 1, 1, 1)}, ValueError, ["loss_weights", "[3]"]),
        (THREE, NUMBERS, {"loss_weights": (1, 1, -1)}, ValueError, ["weight", "-1"]),
        (THREE, NUMBERS, {"metrics": {1: MAE()}}, ValueError, ["metrics", "1"]),
        (THREE, NUMBERS, {"metrics": [MAE()]}, ShapeError, ["one output", "not a tuple"]),
        (THREE, NUMBERS, {"metrics": {0: [MAE(), MAE()]}}, ValueError, ["'0_mae'"]),
    ],
)
def test_what_does_not_mirror_the_outputs_is_named(loss, y, settings, kind, parts):
    with raises(kind, *parts), Trainer(three_heads(containers), loss, SGD(), **settings) as trainer:
        trainer.evaluate((X, y))


@pytest.mark.parametrize(
    ("loss", "y"), [(CrossEntropyLoss(CLASS_WEIGHTS), LABELS), (Squares(), NUMBERS)], ids=["built in", "own"]
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["even", "weighted"])
def test_each_member_trains_as_it_would_alone(loss, y, weights):
    members = [Sequential(Linear(5, width), ReLU(), Linear(width, 3)).astype("float64") for width in (4, 4, 7)]
    alone = [member.clone() for member in members]
    losses = train(Branches(*members, merge=Stack()), PerMember(loss), X, y, weights)
    assert_close(losses, np.sum([train(member, loss, X, y, weights) for member in alone], 0))
    for member, expected in zip(members, alone, strict=True):
        assert_states_close(member.state_dict(), expected.state_dict())


def test_metrics_see_the_mean_of_the_members():
    model = Branches(Linear(5, 3), Linear(5, 3), merge=Stack(-1)).astype("float64")
    with Trainer(model, PerMember(MSELoss(), axis=-1), Adam(), metrics=[MAE()]) as trainer:
        assert_close(trainer.evaluate((X, NUMBERS))["mae"], np.abs(model(X).mean(2) - NUMBERS).mean())
