from types import SimpleNamespace

import numpy as np
import pytest

from containers import (
    SGD,
    Accuracy,
    Adam,
    Concat,
    CrossEntropyLoss,
    Dropout,
    Identity,
    LabelError,
    Linear,
    Loss,
    MSELoss,
    Sequential,
    ShapeError,
    Tanh,
    Trainer,
)
from tests.against_torch import every_dtype, state_of, tensor_of, torch_nn, train_twin, twins
from tests.modules.support import (
    TOLERANCE,
    CentredError,
    Counter,
    Function,
    Scale,
    Tripped,
    Tripwire,
    assert_close,
    assert_same,
    assert_states_close,
    labels,
    local_engines,
    normal,
    raises,
    unchanged,
)
from tests.modules.test_concat import inception
from tests.training.support import X, Y, after_steps, classifier, fresh, trainer_of

MOMENTUM = {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}


def check_steps(build, batches, engine, dtype="float64", **settings):
    model, twin = twins(build, dtype)
    expected = train_twin(twin, torch_nn.CrossEntropyLoss(), torch_nn.SGD(twin.parameters(), **MOMENTUM), batches)
    with trainer_of(model, engine, SGD(**MOMENTUM), **settings) as trainer:
        losses = [trainer.step(x, y) for x, y in batches]
        assert trainer.steps == len(batches)
    assert {type(loss) for loss in losses} == {float}
    assert_close(losses, expected, TOLERANCE[dtype])
    assert_states_close(model.state_dict(), state_of(twin), TOLERANCE[dtype])


@every_dtype
@pytest.mark.parametrize("strategy", ["auto", "branch"])
@local_engines
def test_steps_of_an_inception_block(strategy, dtype, engine):
    batches = [(normal(4 + step % 2, 3, 6, 6, seed=step), labels(4, 4 + step % 2, seed=step)) for step in range(6)]
    check_steps(inception, batches, engine, dtype, strategy=strategy)


def test_steps_that_score_each_pixel(threads):
    def build(nn):
        return nn.Concat(nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 5, 1))

    check_steps(build, [(normal(8, 32, 14, 14), labels(37, 8, 14, 14))] * 3, threads)


def test_a_module_shared_by_branches_on_two_workers(engine):
    def build(nn):
        shared = nn.Sequential(nn.Linear(6, 6, bias=False), nn.BatchNorm1d(6))
        return nn.Concat(shared, nn.Sequential(nn.Tanh(), shared))

    check_steps(build, [(X, Y)] * 5, engine, placement={"0": 0, "1": min(1, engine.workers - 1)})


@pytest.mark.parametrize(
    "placement", [{"0.0": 1, "0.1": 1}, {"1": 1}, {"": 1}, {"0.0.1": 1, "0.1": 1, "0.1.2": 0}], ids=str
)
def test_any_placement_gives_the_same_weights(placement, remote):
    check_steps(classifier, [(X, Y)] * 3, remote, placement=placement)


def test_fit_with_dropout_matches_serial_and_repeats_exactly(engine, serial):
    def fit(engine):
        with trainer_of(model := fresh(0.3), engine, seed=4, metrics=[Accuracy()]) as trainer:
            return trainer.fit((X, Y), epochs=4, batch_size=10, validation=(X, Y)) | model.state_dict()

    found = fit(engine)
    assert_states_close(found, fit(serial))
    assert_states_close(found, fit(engine), 0)


def test_masks_differ_by_step_and_seed():
    def losses(seed):
        with Trainer(Sequential(Scale(6), Dropout()), MSELoss(), SGD(lr=0), seed=seed) as trainer:
            return [trainer.step(X, 0 * X) for _ in range(2)]

    assert len({*losses(0), *losses(1)}) == 4


def test_a_users_loss_sees_the_whole_batch_and_trains_users_layers(engine):
    model = Concat(Scale(1), Sequential(Counter(), Scale(1)))
    with Trainer(model, CentredError(), SGD(lr=0.125), engine=engine, strategy="branch") as trainer:
        assert trainer.step(np.array([[1.0], [5.0]]), np.zeros((2, 2))) == 4
    assert model.state_dict() == {"0.weight": 0.5, "1.0.rows": 2, "1.1.weight": 0.5}


@local_engines
def test_a_step_leaves_its_arguments(engine):
    x, y = X.copy(), X.copy()
    with Trainer(Sequential(Dropout(), Scale(6)), MSELoss(), SGD(), engine=engine) as trainer:
        trainer.step(x, y)
    assert_same([x, y], [X, X])


def test_a_frozen_branch_is_not_moved_by_weight_decay(engine):
    model = fresh()
    with unchanged(model[0][1].freeze()), trainer_of(model, engine, SGD(**MOMENTUM)) as trainer:
        assert trainer.step(X, Y) > trainer.step(X, Y)


@local_engines
def test_a_new_rate_applies_to_the_next_step(engine):
    with trainer_of(model := fresh(), engine) as trainer:
        trainer.step(X, Y)
        trainer.optimizer.lr = 0
        trainer.step(X, Y)
    assert_close(model[1].weight.data, after_steps(1)[1].weight.data)


def test_optimizer_state_goes_from_one_trainer_to_the_next(engine, serial):
    model, optimizer = fresh(), Adam(lr=0.01)
    for place in (engine, serial, engine):
        with trainer_of(model, place, optimizer) as trainer:
            trainer.step(X, Y)
            trainer.step(X, Y)
    assert_states_close(model.state_dict(), after_steps(6).state_dict())


@pytest.mark.parametrize(
    ("x", "y", "kind", "parts"),
    [
        (np.where(X > 1.9, np.nan, X), Y, FloatingPointError, ["nan"]),
        (np.where(X > 1.9, np.inf, X), Y, FloatingPointError, ["inf", "Linear at '0.", "input"]),
        (X, np.where(np.arange(23) == 7, 41, Y), LabelError, ["CrossEntropyLoss", "label 41", "row 7"]),
        (X[:, :5], Y, ShapeError, ["Linear at '0.0.0'", "6 features", "(23, 5)"]),
        (X, Y[:22], ShapeError, ["CrossEntropyLoss", "(23,)", "(22,)"]),
        (X[:1], Y[:1], ShapeError, ["BatchNorm1d at '0.0.1'", "(1, 5)"]),
        (X, Y * 1.0, TypeError, ["integers", "float64"]),
    ],
    ids=["nan", "inf", "label", "width", "rows", "one row", "float labels"],
)
def test_a_bad_batch_leaves_no_trace(x, y, kind, parts, engine):
    with trainer_of(model := fresh(), engine) as trainer:
        trainer.step(X, Y)
        with unchanged(model), raises(kind, *parts):
            trainer.step(x, y)
        assert trainer.steps == 1
        trainer.step(X, Y)
    assert_states_close(model.state_dict(), after_steps(2).state_dict())


@local_engines
def test_an_infinite_loss_is_refused(engine):
    model = Concat(Linear(6, 3), Linear(6, 3))
    with unchanged(model), Trainer(model, MSELoss(), SGD(), engine=engine, strategy="branch") as trainer:
        with raises(FloatingPointError, "inf"):
            trainer.step(X, np.full(X.shape, 1e30))
        assert trainer.steps == 0


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("worker", [0, 1])
def test_a_layer_that_raises_leaves_the_weights(direction, worker, engine):
    model = Concat(fresh(), Sequential(Scale(6), Counter(), Tripwire(direction), Linear(6, 2)))
    placement = {"0": 1 - worker, "1": worker} if engine.is_remote else None
    with trainer_of(model, engine, placement=placement) as trainer:
        trainer.step(X, Y)
        with unchanged(model), raises(Tripped, f"tripped in {direction}", "Tripwire at '1.2'"):
            trainer.step(X + 500, Y)
        trainer.step(X, Y)
    assert model[1][1].rows.data == 46


@pytest.mark.parametrize("strategy", ["branch", "data"])
@local_engines
def test_an_infinite_input_is_refused_though_the_loss_is_finite(strategy, engine):
    x, model = np.where(np.arange(138).reshape(23, 6) == 130, -np.inf, X), Sequential(Linear(6, 3), Tanh())
    assert np.isfinite(model(x)).all()
    with unchanged(model), trainer_of(model, engine, strategy=strategy) as trainer, raises(FloatingPointError, "-inf"):
        trainer.step(x, Y)


def test_fit_reports_means_over_rows():
    model, twin = twins(classifier)
    loss, optimizer = torch_nn.CrossEntropyLoss(), torch_nn.Adam(twin.parameters(), lr=0.01)
    held_out, expected = (normal(13, 6, seed=1), labels(3, 13, seed=1)), {"loss": [], "val_loss": []}
    for _ in range(3):
        losses = train_twin(twin.train(), loss, optimizer, [(X[i : i + 10], Y[i : i + 10]) for i in (0, 10, 20)])
        expected["loss"].append(np.average(losses, weights=[10, 10, 3]))
        expected["val_loss"].append(loss(twin.eval()(tensor_of(held_out[0])), tensor_of(held_out[1])).item())
    with trainer_of(model) as trainer:
        history = trainer.fit((X, Y), epochs=3, batch_size=10, validation=held_out, shuffle=False)
    assert_states_close(history, expected)
    assert_states_close(model.state_dict(), state_of(twin))


def batches_seen(*epochs, **settings):
    """The ids of the rows in each batch, from one `fit` for each number of epochs."""
    seen, ids = [], np.arange(23.0)[:, None]

    class Recording(Loss):
        def compute(self, output, target, context):
            assert_same(output, -target)
            seen.append(output.ravel().tolist())
            return 0.0, lambda: 0 * output

    with Trainer(Scale(1), Recording(), SGD(), seed=settings.pop("seed", 0)) as trainer:
        for count in epochs:
            trainer.fit((ids, -ids), epochs=count, batch_size=10, **settings)
    return seen


def test_each_epoch_takes_each_row_once_in_a_new_order():
    batches = batches_seen(2)
    assert [len(batch) for batch in batches] == [10, 10, 3] * 2
    first, second = np.concatenate(batches).reshape(2, 23).tolist()
    assert sorted(first) == sorted(second) == list(range(23)) != first != second


def test_the_seed_sets_the_order():
    assert batches_seen(2, seed=1) == batches_seen(1, 1, seed=1) != batches_seen(2, seed=2)
    assert np.concatenate(batches_seen(1, shuffle=False)).tolist() == list(range(23))


def test_callbacks():
    steps, epochs = [], []
    callbacks = [
        SimpleNamespace(on_step_end=lambda trainer, logs: steps.append((trainer.steps, logs.pop("loss")))),
        SimpleNamespace(on_epoch_end=lambda trainer, logs: logs.clear()),
        SimpleNamespace(on_epoch_end=lambda trainer, logs: epochs.append((trainer.steps, logs))),
    ]
    with trainer_of(fresh(), metrics=[Accuracy()]) as trainer:
        history = trainer.fit((X, Y), epochs=2, batch_size=20, validation=(X, Y), callbacks=iter(callbacks))
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert epochs == [(2 * epoch + 2, {name: history[name][epoch] for name in history}) for epoch in range(2)]
    assert [step for step, _ in steps] == [1, 2, 3, 4]
    assert history["loss"][0] == pytest.approx((20 * steps[0][1] + 3 * steps[1][1]) / 23)


def test_no_epochs_change_nothing():
    with unchanged(model := fresh()), trainer_of(model) as trainer:
        assert not any(trainer.fit((X, Y), epochs=0).values())


def test_evaluate_and_predict_use_inference_mode(engine):
    model, twin = twins(lambda nn: classifier(nn, dropout=0.5))
    y = np.where(np.arange(23) < 7, -100, Y)
    scores = twin.eval()(tensor_of(X)).detach()
    expected = {
        "loss": torch_nn.CrossEntropyLoss()(scores, tensor_of(y)).item(),
        "accuracy": (scores.numpy().argmax(1) == y)[7:].mean(),
    }
    with unchanged(model), trainer_of(model, engine, metrics=[Accuracy()]) as trainer:
        for batch_size in (None, 1, 10):
            assert_states_close(trainer.evaluate((X, y), batch_size=batch_size), expected)
            assert_close(trainer.predict(X, batch_size=batch_size), scores.numpy())
            assert trainer.predict(X[:0], batch_size=batch_size).shape == (0, 3)


def test_predict_joins_structures():
    with trainer_of(Function(lambda x, _: (x["b"], 2 * x["a"]))) as trainer:
        ids, doubled = trainer.predict({"a": X, "b": Y}, batch_size=10)
    assert_same(ids, Y)
    assert_same(doubled, 2 * X)


@pytest.mark.parametrize(
    ("settings", "kind", "parts"),
    [
        ({"loss": MSELoss}, TypeError, ["instance", "MSELoss"]),
        ({"optimizer": "adam"}, TypeError, ["Optimizer", "adam"]),
        ({"engine": "ray"}, TypeError, ["Engine", "ray"]),
        ({"strategy": "fastest"}, ValueError, ["strategy", "fastest"]),
        ({"placement": {"0.9": 0}}, KeyError, ["0.9"]),
        ({"placement": {"0.1": 9999}}, ValueError, ["'0.1'", "9999"]),
        ({"placement": {"0.1": -1}}, ValueError, ["'0.1'", "-1"]),
        ({"placement": ["0.1"]}, TypeError, ["placement", "dict"]),
        ({"seed": 0.5}, ValueError, ["seed", "0.5"]),
    ],
)
def test_a_wrong_setting_is_named_and_leaves_the_model_free(settings, kind, parts):
    model = Sequential(Concat(Linear(6, 3), Identity()))
    with raises(kind, *parts):
        Trainer(model, **{"loss": CrossEntropyLoss(), "optimizer": SGD()} | settings)
    assert model[0][0].weight.data.flags.writeable
