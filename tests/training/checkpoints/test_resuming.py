"""A run that is stopped and started again, beside one that never was."""

import random
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import containers as nn
from tests.modules.support import raises
from tests.passes.test_fragment import split_tables  # noqa: F401
from tests.training.stateful import (
    DATA,
    At,
    X,
    Y,
    assert_close,
    crash,
    fit,
    new_model,
    new_trainer,
    outcome,
    press_ctrl_c,
    step,
)


def interrupted(program, after, engine=None, **settings):
    """`program(trainer, callbacks)`, until Ctrl-C after that step."""
    with pytest.raises(KeyboardInterrupt):
        outcome(lambda trainer: program(trainer, [At(press_ctrl_c, after)]), engine, **settings)


def assert_resumes(program, folder, *afters):
    """`program(trainer, callbacks, checkpoint_dir)`. Later starts have other first weights, as unseeded ones would."""
    expected = outcome(lambda trainer: program(trainer, [], None))
    for seed, after in enumerate(afters):
        interrupted(lambda trainer, own: program(trainer, own, folder), after, model=new_model(seed))
    for _ in range(2):  # the second finds nothing left to do
        never = [At(crash, *range(afters[-1] + 1))]
        np.testing.assert_equal(outcome(lambda t: program(t, never, folder), model=new_model(9)), expected)  # noqa: B023


def plain(trainer, callbacks, folder):
    return fit(trainer, callbacks=callbacks, checkpoint_dir=folder)


@pytest.mark.parametrize("afters", [(1,), (3,), (7,), (8,), (21,), (2, 5, 13, 14, 20)])
def test_ctrl_c_after_any_step_loses_nothing(afters, tmp_path):
    assert_resumes(plain, tmp_path, *afters)


def test_four_steps_against_two_a_restart_and_two_more(engine, tmp_path):
    def program(trainer, callbacks, folder=None):
        return fit(trainer, epochs=1, batch_size=13, callbacks=callbacks, checkpoint_dir=folder)

    interrupted(lambda *own: program(*own, tmp_path), 2, engine)
    found = outcome(lambda trainer: program(trainer, [At(crash, 1, 2)], tmp_path), engine)
    np.testing.assert_equal(found, outcome(lambda trainer: program(trainer, []), engine))
    assert found["steps"] == 4


def test_each_part_of_a_run_on_other_workers(tmp_path, threads, processes, ray, split_tables):  # noqa: F811
    legs = (2, processes, "data"), (8, ray, "branch"), (12, threads, "data"), (16, None, "auto")
    for after, engine, strategy in legs:
        interrupted(lambda *own: plain(*own, tmp_path), after, engine, strategy=strategy)
    found = outcome(lambda trainer: plain(trainer, [At(crash, 16)], tmp_path), processes, strategy="mixed")
    assert_close(found, outcome(fit))


def test_a_crash_goes_back_to_the_last_epoch(tmp_path):
    with pytest.raises(ZeroDivisionError):
        outcome(lambda trainer: plain(trainer, [At(crash, 17)], tmp_path))
    seen = []
    found = outcome(lambda trainer: plain(trainer, [At(lambda _: seen.append(trainer.steps), *range(30))], tmp_path))
    np.testing.assert_equal(found, outcome(fit))
    assert seen == list(range(15, 22))


def test_a_long_epoch_is_recorded_by_the_clock(tmp_path):
    with pytest.raises(ZeroDivisionError):
        outcome(lambda trainer: plain(trainer, [At(crash, 5)], nn.Checkpoints(tmp_path, minutes=0, keep=3)))
    assert len(list(tmp_path.glob("checkpoint-*"))) == 3
    np.testing.assert_equal(outcome(lambda trainer: plain(trainer, [At(crash, 4)], tmp_path)), outcome(fit))


def test_a_finished_run_can_be_made_longer(tmp_path):
    outcome(lambda trainer: fit(trainer, epochs=2, checkpoint_dir=nn.Checkpoints(tmp_path, epochs=5)))
    assert len(list(tmp_path.glob("checkpoint-*"))) == 1
    np.testing.assert_equal(outcome(lambda trainer: plain(trainer, [At(crash, 14)], tmp_path)), outcome(fit))


def test_the_same_trainer_goes_on_after_ctrl_c(tmp_path):
    def program(trainer):
        with pytest.raises(KeyboardInterrupt):
            plain(trainer, [At(press_ctrl_c, 9)], tmp_path)
        return plain(trainer, [], tmp_path)

    np.testing.assert_equal(outcome(program), outcome(fit))


@pytest.mark.parametrize("afters", [(3,), (7,), (10,), (9, 16, 23)])
def test_several_calls_of_fit(afters, tmp_path):
    def program(trainer, callbacks, folder):
        trainer.model[0]["floats"].freeze()
        fit(trainer, epochs=0, checkpoint_dir=folder)
        histories = [fit(trainer, epochs=1, callbacks=callbacks, checkpoint_dir=folder)]
        between = trainer.model.state_dict()
        trainer.model.unfreeze()
        trainer.optimizers[1].lr = nn.StepLR(0.01, epochs=1)
        while trainer.epochs < 4:
            histories.append(fit(trainer, epochs=1 + trainer.epochs % 2, callbacks=callbacks, checkpoint_dir=folder))
        return [(history.first_epoch, history) for history in histories], between["1.weight"]

    assert_resumes(program, tmp_path, *afters)


def test_an_earlier_call_cannot_be_made_longer(tmp_path):
    outcome(lambda trainer: [fit(trainer, epochs=1, checkpoint_dir=tmp_path) for _ in range(2)])
    with raises(ValueError, "call 1 of fit was for 1 epochs, not 3"):
        outcome(lambda trainer: fit(trainer, checkpoint_dir=tmp_path))


@pytest.mark.parametrize("after", [10, 20, 28])
def test_early_stopping_keeps_its_patience_and_its_best_weights(after, tmp_path):
    def program(trainer, callbacks, folder):
        stopping = nn.EarlyStopping("loss", mode="max", patience=3)
        history = fit(trainer, epochs=30, callbacks=[stopping, *callbacks], checkpoint_dir=folder)
        assert stopping.stopped_epoch < 30
        return history, stopping.best_epoch, stopping.stopped_epoch

    assert_resumes(program, tmp_path, after)


def test_what_callbacks_have_changed_stays_changed(tmp_path):
    def adjust(trainer):
        trainer.optimizers[0].lr, trainer.optimizers[1].lr = 0.02, nn.WarmUp(nn.OneCycleLR(0.1, steps=9), steps=2)
        trainer.optimizers[1].betas = 0.8, 0.9
        trainer.model[0]["floats"][3].p = 0.1
        trainer.model[0]["floats"][1].freeze()

    assert_resumes(lambda trainer, own, folder: plain(trainer, [At(adjust, 3), *own], folder), tmp_path, 4, 9)


def test_a_rate_that_no_checkpoint_can_hold_is_mentioned(tmp_path, caplog):
    def adjust(trainer):
        trainer.optimizers[0].lr = nn.WarmUp(lambda _: 0.01, steps=2)

    interrupted(lambda trainer, own: plain(trainer, [At(adjust, 3), *own], tmp_path), 4)
    outcome(lambda trainer: plain(trainer, [], tmp_path))
    assert "learning rate of your own" in caplog.text


def test_a_rate_that_was_edited_in_the_program_takes_effect(tmp_path):
    for rate, epochs in (0.1, 1), (0.0, 2):
        with nn.Trainer(model := new_model(), nn.CrossEntropyLoss(), nn.SGD(lr=rate)) as trainer:
            fit(trainer, epochs=epochs, checkpoint_dir=tmp_path)
        if rate:
            weight = model.state_dict()["1.weight"]
    np.testing.assert_equal(model.state_dict()["1.weight"], weight)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("generator", "workers"), [(None, 0), (torch.Generator, 0), (None, 1)])
def test_a_shuffling_loader_and_a_transform_that_draws_for_itself(generator, workers, tmp_path, caplog):
    def jitter(x, y):
        return x | {"floats": x["floats"] + np.random.normal() * random.random()}, y

    def program(trainer, callbacks, folder):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        rows = [({name: x[row] for name, x in X.items()}, Y[row]) for row in range(len(Y))]
        options = {"generator": generator and generator().manual_seed(1), "persistent_workers": bool(workers)}
        loader = torch.utils.data.DataLoader(rows, 8, shuffle=True, num_workers=workers, **options)
        return fit(trainer, loader, transform=jitter, callbacks=callbacks, checkpoint_dir=folder)

    assert_resumes(program, tmp_path, 3, 7, 11)
    assert not caplog.messages


def test_data_whose_order_cannot_be_had_again_is_mentioned(tmp_path, caplog):
    draw = np.random.default_rng(0)

    def program(trainer, callbacks):
        batches = [({name: x[rows] for name, x in X.items()}, Y[rows]) for rows in draw.permutation(50).reshape(5, 10)]
        return fit(trainer, batches, callbacks=callbacks, checkpoint_dir=tmp_path)

    interrupted(program, 2)
    outcome(lambda trainer: program(trainer, []))
    assert "may drop or repeat rows" in caplog.text


def test_what_a_callback_does_when_the_fit_begins_is_not_done_twice(tmp_path):
    class Beginning:
        def on_fit_begin(self, trainer):
            trainer.optimizers[0].lr /= 2
            trainer.model.load_state_dict(new_model(7).state_dict())
            trainer.model[0].freeze()

    thaw = At(lambda trainer: trainer.model.unfreeze(), 6)
    assert_resumes(lambda trainer, own, folder: plain(trainer, [Beginning(), thaw, *own], folder), tmp_path, 2, 10)


def test_a_run_that_a_callback_stopped_goes_on_only_for_more_epochs(tmp_path):
    outcome(lambda trainer: plain(trainer, [At(lambda _: trainer.stop(), 7)], tmp_path))
    assert outcome(lambda trainer: plain(trainer, [], tmp_path))["epochs"] == 1
    assert outcome(lambda trainer: fit(trainer, epochs=4, checkpoint_dir=tmp_path))["epochs"] == 4


def test_a_metric_that_is_added_has_no_figures_for_earlier_epochs(tmp_path):
    outcome(lambda trainer: fit(trainer, epochs=1, checkpoint_dir=tmp_path), metrics=[])
    assert np.isnan(outcome(lambda t: plain(t, [], tmp_path))["returned"]["auc"]).tolist() == [True, False, False]


def test_a_loop_of_many_calls_keeps_few_checkpoints(tmp_path, caplog):
    def program(trainer, callbacks, folder):
        return [fit(trainer, epochs=1, callbacks=callbacks, checkpoint_dir=folder) for _ in range(14)]

    assert_resumes(program, tmp_path, 90)
    assert len(list(tmp_path.glob("checkpoint-*"))) == 8 + 2
    assert "no longer has the weights from call 9" in caplog.text


def test_ctrl_c_at_any_moment_leaves_a_run_that_resumes(tmp_path):
    expected = outcome(lambda trainer: fit(trainer, epochs=40))
    with new_trainer() as trainer:
        for moment in np.random.default_rng(0).uniform(0.002, 0.02, 25):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(moment, press_ctrl_c, [None]).start()
                fit(trainer, epochs=39, checkpoint_dir=tmp_path) if trainer.epochs < 30 else None
                time.sleep(10)
    np.testing.assert_equal(outcome(lambda trainer: fit(trainer, epochs=40, checkpoint_dir=tmp_path)), expected)


def test_a_metric_and_a_callback_of_the_users(tmp_path):
    class Rows:
        def __init__(self):
            self.sizes = []

        def update(self, output, target):
            self.sizes.append(np.int64(len(target)))

        def result(self):
            return sum(self.sizes)

    class Losses:
        def __init__(self):
            self.seen = []

        def on_step_end(self, trainer, logs):
            self.seen.append(logs["loss"])

        def state_dict(self):
            return {"seen": self.seen}

        def load_state_dict(self, state):
            self.seen = state["seen"]

    def program(trainer, callbacks, folder):
        trainer.metrics = [Rows()]
        return plain(trainer, [losses := Losses(), *callbacks], folder), losses.seen

    assert_resumes(program, tmp_path, 10)


@pytest.mark.parametrize("saved_after", [0, 4, 6])
def test_a_loop_of_steps_saves_and_goes_back(saved_after, processes, tmp_path):
    def program(trainer):
        for _ in range(saved_after):
            step(trainer)
        trainer.save_checkpoint(tmp_path)
        return [step(trainer) for _ in range(7)]

    def again(trainer):
        step(trainer), step(trainer), step(trainer), step(trainer)
        trainer.load_checkpoint(tmp_path)
        return [step(trainer) for _ in range(7)]

    expected = outcome(program, processes)
    np.testing.assert_equal(outcome(again, processes, model=new_model(1), seed=1), expected)
    assert_close(outcome(again), expected)


def test_a_checkpoint_that_a_callback_saved_knows_its_place_in_the_epoch(tmp_path):
    expected = outcome(lambda trainer: fit(trainer, callbacks=[At(lambda _: trainer.save_checkpoint(tmp_path), 17)]))
    found = outcome(lambda trainer: trainer.load_checkpoint(tmp_path) or fit(trainer, DATA, epochs=1))
    np.testing.assert_equal(found, expected | {"returned": {k: own[2:] for k, own in expected["returned"].items()}})


def run_of_version_1(trainer, callbacks, folder):
    def lower(_):
        trainer.optimizers[1].lr = nn.WarmUp(nn.CosineAnnealingLR(0.02, steps=9), steps=2)

    first = fit(trainer, epochs=1, checkpoint_dir=folder)
    callbacks = [nn.EarlyStopping(patience=9), At(lower, 10), *callbacks]
    return {"first": first, "second": plain(trainer, callbacks, folder)}


def test_format_version_1_is_resumed(tmp_path):
    """It was written by Ctrl-C after step 18: in the second call, within an epoch, and within an accumulation."""
    shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "run")
    found = outcome(lambda trainer: run_of_version_1(trainer, [At(crash, 18)], tmp_path / "run"), model=new_model(3))
    assert_close(found, outcome(lambda trainer: run_of_version_1(trainer, [], None)))
