"""Workers that die or freeze."""

import ctypes
import os
import signal
import time

import numpy as np
import psutil
import pytest

import containers as nn
from containers.training import journal, residence
from parallel import Ray, WorkerError
from tests.modules.support import raises
from tests.parallel.test_engines import Acting
from tests.scripting import survivors
from tests.training.stateful import At, fit, new_trainer, outcome, step

X = np.ones((2, 2))


def hit(worker, number=signal.SIGKILL):
    return lambda trainer: os.kill(trainer.explain().workers[worker].pid, number)


def stepping(faults, steps=12):
    def program(trainer):
        losses = []
        for number in range(steps):
            faults.get(number, bool)(trainer)
            losses.append(step(trainer))
        return losses

    return program


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("parallel.processes.SILENCE_SECONDS", 1)
    monkeypatch.setattr("parallel.ray_watch.SILENCE_SECONDS", 1.5)


def test_a_loop_of_steps_ends_with_the_same_bits_and_one_warning(remote, caplog):
    np.testing.assert_equal(outcome(stepping({7: hit(1)}), remote), outcome(stepping({}), remote))
    (warning,) = caplog.messages
    assert "worker 1" in warning
    assert "back to step 0, and replaying to step 7" in warning


@pytest.mark.parametrize("strategy", ["branch", "data", "mixed"])
def test_fit_ends_with_the_same_bits_and_calls_back_once_for_each_step(strategy, processes):
    def program(*faults):
        def run(trainer):
            seen = []
            return fit(trainer, callbacks=[*faults, At(lambda _: seen.append(trainer.steps), *range(99))]), seen

        return outcome(run, processes, strategy=strategy, max_restarts=1)

    # The second comes before a validation, and the third before the weights come home.
    np.testing.assert_equal(program(At(hit(0), 4, 21), At(hit(1), 14)), program())


def test_the_replay_has_the_batches_and_settings_of_its_time(processes):
    def program(trainer, fault=bool):
        x, y = {"ids": np.arange(4), "floats": np.eye(4, 6)}, np.arange(4) % 2
        changes = [
            lambda: setattr(trainer.optimizers[0], "lr", 0.5),
            lambda: setattr(trainer.model[0]["floats"][3], "p", 0.6),
            lambda: setattr(trainer.optimizers[1], "weight_decay", 0.1),
            trainer.model[0]["floats"].freeze,
            lambda: fault(trainer),
            lambda: None,
        ]
        for change in changes:
            trainer.step(x, y)
            x["floats"] += 1
            change()

    np.testing.assert_equal(*(outcome(lambda t: program(t, own), processes, accumulate=1) for own in (hit(0), bool)))  # noqa: B023


def test_weights_that_were_loaded_and_a_step_that_failed_stay_as_they_were(processes):
    def load(trainer):
        trainer.model.load_state_dict({"1.bias": [3, 4]}, strict=False)

    def fail(trainer):
        with pytest.raises(FloatingPointError):
            trainer.step({"ids": np.arange(2), "floats": np.full((2, 6), np.nan)}, np.arange(2))

    faults = {4: load, 6: fail}
    np.testing.assert_equal(outcome(stepping(faults | {8: hit(1)}), processes), outcome(stepping(faults), processes))


def test_two_trainers_on_one_engine_both_recover(processes):
    expected = outcome(stepping({}), processes)["1.weight"]
    with new_trainer(processes) as first, new_trainer(processes) as second:
        for number in range(12):
            step(first), step(second)
            if number == 5:
                hit(0)(first)
    for trainer in first, second:
        np.testing.assert_equal(trainer.model.state_dict()["1.weight"], expected)


def test_a_step_that_always_kills_its_worker_is_given_up(processes, caplog):
    model = nn.Concat(nn.Linear(2, 2), Acting(lambda x: os._exit(3) if x.max() > 1 else x))
    with nn.Trainer(model, nn.MSELoss(), nn.SGD(), engine=processes, strategy="branch", max_restarts=2) as trainer:
        trainer.step(X, np.ones((2, 4)))
        before = model.state_dict()
        with raises(WorkerError, "exited with code 3", "2 restarts", "after step 1"):
            trainer.step(2 * X, np.ones((2, 4)))
        assert not trainer.is_open
    np.testing.assert_equal(model.state_dict(), before)
    assert len(caplog.messages) == 2


def test_a_frozen_worker_is_replaced_and_ended(remote, impatient, caplog):
    frozen = []

    def freeze(trainer):
        frozen.append(psutil.Process(trainer.explain().workers[1].pid))
        frozen[0].suspend()

    np.testing.assert_equal(outcome(stepping({5: freeze}), remote), outcome(stepping({}), remote))
    assert "frozen" in caplog.text
    assert not survivors(frozen)


@pytest.mark.parametrize("holds_the_lock", [False, True])
def test_a_slow_step_is_no_fault(holds_the_lock, remote, impatient, caplog):
    def wait(x):
        ctypes.PyDLL(None).sleep(3) if holds_the_lock else time.sleep(2)
        return x

    model = nn.Concat(nn.Linear(2, 2), Acting(wait))
    with nn.Trainer(model, nn.MSELoss(), nn.SGD(), engine=remote, strategy="branch", max_restarts=0) as trainer:
        assert trainer.step(X, np.ones((2, 4))) > 0
    assert not caplog.messages


def test_the_journal_keeps_to_its_limit(processes, monkeypatch, caplog):
    monkeypatch.setattr(journal, "MOST_BYTES", 3 << 20)
    model, x = nn.Concat(nn.Linear(1000, 1), nn.Linear(1000, 1)), np.ones((250, 1000), "float32")
    with nn.Trainer(model, nn.MSELoss(), nn.SGD(lr=1e-5), engine=processes, strategy="branch") as trainer:
        for _ in range(9):
            trainer.step(x, x[:, :2])
        hit(0)(trainer)
        trainer.step(np.tile(x, (5, 1)), np.ones((1250, 2)))  # larger than all of it
    start, stop = (int(word.strip(",")) for word in caplog.text.split("step ")[1:3] for word in word.split()[:1])
    assert stop == 9
    assert 6 <= start < 9


def test_snapshots_come_as_often_as_their_cost_allows(processes, monkeypatch, caplog):
    monkeypatch.setattr(residence, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(residence, "SPACING", 0)
    outcome(stepping({7: hit(0)}), processes)
    assert "back to step 6" in caplog.text or "back to step 7" in caplog.text


@pytest.mark.parametrize("wrong", [-1, 1.5, None])
def test_a_bad_count_of_restarts_is_refused(wrong):
    with raises((TypeError, ValueError), "max_restarts"):
        new_trainer(max_restarts=wrong)


def test_min_workers_is_at_most_the_workers():
    with raises(ValueError, "min_workers is 3", "2 workers"):
        Ray(workers=2, min_workers=3)
