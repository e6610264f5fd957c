import sys
import threading
from math import nan

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from containers import SGD
from containers.training.callbacks import EarlyStopping, TensorBoard
from tests.modules.support import raises
from tests.training.support import X, Y, fresh, trainer_of


class Recorder:
    """Keeps each step's loss and each epoch's weights, and raises an error after the epoch `fails_at`."""

    def __init__(self, fails_at=None):
        self.losses, self.states, self.fails_at = {}, {}, fails_at

    def on_step_end(self, trainer, logs):
        self.losses[trainer.steps] = logs["loss"]

    def on_epoch_end(self, trainer, logs):
        self.states[trainer.epochs] = trainer.model.state_dict()
        if trainer.epochs == self.fails_at:
            raise KeyError("on purpose")


class Scripted:
    """A metric that gives the next of some values each epoch."""

    name = "score"

    def __init__(self, values):
        remaining = iter(values)
        self.result = lambda: next(remaining)  # a function, so that copies of the metric share it

    def update(self, output, target):
        pass

    def merge(self, other):
        pass


def fit_with_scores(scores, stopper, recorder):
    with trainer_of(model := fresh(), metrics=[Scripted(scores)]) as trainer:
        trainer.fit((X, Y), epochs=len(scores), callbacks=[stopper, recorder], progress=False)
    return model.state_dict()


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
@pytest.mark.parametrize(
    ("scores", "settings", "best_epoch", "stopped_epoch"),
    [
        ([5, 4, 4, 6, 1], {}, 2, 4),
        ([5, 6, 4, 6, 6, 1], {}, 3, 5),
        ([5, 4, 3, 4], {}, 3, None),
        ([5, 4, 5, 1], {"patience": 0}, 2, 3),
        ([5, 4.5, 4, 1], {"min_delta": 1}, 1, 3),
        ([5, 4.5, 3.5], {"min_delta": 1}, 3, None),
        ([nan, 5, nan, nan, 1], {}, 2, 4),
    ],
)
def test_it_stops_and_goes_back_to_the_best_epoch(scores, settings, best_epoch, stopped_epoch, mode, sign):
    stopper, recorder = EarlyStopping("score", mode=mode, **{"patience": 2} | settings), Recorder()
    state = fit_with_scores([sign * score for score in scores], stopper, recorder)
    assert (stopper.best_epoch, stopper.stopped_epoch) == (best_epoch, stopped_epoch)
    assert stopper.best == sign * scores[best_epoch - 1]
    assert len(recorder.states) == (stopped_epoch or len(scores))
    np.testing.assert_equal(state, recorder.states[best_epoch])


@pytest.mark.parametrize(("scores", "restore"), [([1, 2, 3], False), ([nan, nan], True)])
def test_the_last_weights_stay_if_asked_or_if_no_epoch_was_best(scores, restore):
    stopper = EarlyStopping("score", mode="min", patience=2, restore_best_weights=restore)
    state = fit_with_scores(scores, stopper, recorder := Recorder())
    np.testing.assert_equal(state, recorder.states[len(scores)])
    assert stopper.stopped_epoch == len(scores)


def test_an_error_leaves_the_last_weights():
    stopper, recorder = EarlyStopping(mode="max"), Recorder(fails_at=2)
    with trainer_of(model := fresh()) as trainer, pytest.raises(KeyError):
        trainer.fit((X, Y), epochs=5, validation=(X, Y), callbacks=[stopper, recorder], progress=False)
    assert stopper.best_epoch == 1
    np.testing.assert_equal(model.state_dict(), recorder.states[2])


def test_each_fit_starts_afresh_and_the_workers_get_the_best_weights(processes):
    stopper = EarlyStopping(mode="max", patience=2)  # the loss falls, so each fit's first epoch is its best
    with trainer_of(fresh(), processes) as trainer:
        for first in (1, 4):
            history = trainer.fit((X, Y), epochs=9, validation=(X, Y), callbacks=[stopper], progress=False)
            assert (stopper.best_epoch, stopper.stopped_epoch) == (first, first + 2)
            assert trainer.evaluate((X, Y))["loss"] == history["val_loss"][0] == stopper.best


def test_the_mode_follows_from_the_name():
    names = "loss", "val_mae", "val_meansquarederror", "val_top5_accuracy", "AUC"
    assert [EarlyStopping(name).mode for name in names] == ["min", "min", "min", "max", "max"]
    with raises(ValueError, "'val_f1'", "mode="):
        EarlyStopping("val_f1")


def test_a_monitor_that_is_not_logged_is_named():
    with trainer_of(fresh()) as trainer, raises(ValueError, "'val_loss'", "['loss']", "validation="):
        trainer.fit((X, Y), epochs=1, callbacks=[EarlyStopping()], progress=False)


@pytest.mark.parametrize("setting", [{"mode": "auto"}, {"patience": -1}, {"min_delta": -0.1}, {"monitor": 3}])
def test_bad_settings_are_named(setting):
    with raises((ValueError, TypeError), *setting):
        EarlyStopping(**setting)


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def test_tensorboard_reads_back_several_fits(tmp_path):
    board, recorder = TensorBoard(tmp_path / "new", every=2), Recorder()
    settings = {"epochs": 1, "batch_size": 8, "validation": (X, Y), "callbacks": [board, recorder], "progress": False}
    with trainer_of(fresh(), optimizer=SGD(lr=0.25)) as trainer:
        first = trainer.fit((X, Y), **settings)
        trainer.optimizer.lr = 0.125
        second = trainer.fit((X, Y), **settings)
    assert scalars(tmp_path / "new") == {
        "step/loss": pytest.approx({step: recorder.losses[step] for step in (2, 4, 6)}),
        "step/learning_rate": {2: 0.25, 4: 0.125, 6: 0.125},
        **{f"epoch/{name}": pytest.approx({1: first[name][0], 2: second[name][0]}) for name in ("loss", "val_loss")},
    }


def test_each_optimizer_has_its_own_rate(tmp_path):
    groups = [SGD(lr=0.25, params=["0.*"]), SGD(lr=0.5, params=["1.*"])]
    with trainer_of(fresh(), optimizer=groups) as trainer:
        trainer.fit((X, Y), epochs=1, callbacks=[TensorBoard(tmp_path, every=1)], progress=False)
    assert [scalars(tmp_path)[f"step/learning_rate/{index}"] for index in (0, 1)] == [{1: 0.25}, {1: 0.5}]


def test_an_epoch_can_be_read_at_once_and_an_error_closes_the_writer(tmp_path):
    seen, threads = [], set(threading.enumerate())

    class Reader:
        def on_epoch_end(self, trainer, logs):
            seen.append(list(scalars(tmp_path)["epoch/loss"]))

    with trainer_of(fresh()) as trainer, pytest.raises(KeyError):
        trainer.fit((X, Y), epochs=3, callbacks=[TensorBoard(tmp_path), Reader(), Recorder(2)], progress=False)
    assert seen == [[1], [1, 2]]
    assert set(threading.enumerate()) <= threads


def test_a_missing_tensorboard_is_named_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.summary.writer.event_file_writer", None)
    with raises(ImportError, "branchwise[tensorboard]"):
        TensorBoard(tmp_path)


@pytest.mark.parametrize("callback", [print, EarlyStopping, object()])
def test_what_is_no_callback_is_refused(callback):
    with trainer_of(fresh()) as trainer, raises(TypeError, "callback", "on_epoch_end"):
        trainer.fit((X, Y), epochs=1, callbacks=[callback])
