"""A model is never stale, and the Trainer says where it runs."""

import copy
import gc
import os
import pickle

import numpy as np
import pytest

from containers import SGD, Adam, Concat, Identity, Linear, Sequential, Tanh
from parallel import Processes, Serial, Threads
from tests.modules.support import (
    Function,
    assert_close,
    assert_states_close,
    labels,
    local_engines,
    normal,
    raises,
    unchanged,
)
from tests.training.support import X, Y, after_steps, fresh, trainer_of

READS = {
    "state_dict": lambda model: model.state_dict()["0.1.1.running_var"],
    "data": lambda model: model[0][1][0].weight.data,
    "call": lambda model: model(X),
    "call of a branch": lambda model: model[0][1](X),
    "call inside another model": lambda model: Sequential(model, Tanh())(X),
    "call on another engine": lambda model: model(X, engine=Serial()),
    "call with out": lambda model: model(X, out=np.empty((23, 3))),
    "forward": lambda model: model.forward(X, training=False)[0],
    "deepcopy": lambda model: copy.deepcopy(model)(X),
    "pickle": lambda model: pickle.loads(pickle.dumps(model))(X),
}


def test_every_way_to_read_sees_the_latest_weights(engine):
    expected = fresh()
    with trainer_of(model := fresh(), engine) as trainer:
        optimizer = Adam(lr=trainer.optimizer.lr)
        for name, read in [*READS.items()] * 2:  # the second time, each read has a program from the first
            trainer.step(X, Y)
            with trainer_of(expected, Serial(), optimizer) as reference:
                reference.step(X, Y)
            assert_close(read(model), read(expected), name=name)


def test_a_held_model_refuses_other_writers(engine):
    with trainer_of(model := fresh(), engine) as trainer:
        trainer.step(X, Y)
        with unchanged(model):
            with raises(ValueError, "read-only"):
                model[1].bias.data[0] = 1
            with raises(ValueError, "read-only", "Trainer"):
                model[1].bias.data = np.zeros(3)
            with raises(ValueError, "dtype", "Trainer"):
                model.astype("float32")
            with raises(ValueError, "optimizer", "Trainer"):
                SGD().step(model)
    model[1].bias.data[0] = 1
    assert model.state_dict()["1.bias"][0] == 1


@pytest.mark.parametrize("part", [lambda m: m, lambda m: m[0][1], lambda m: Sequential(Linear(6, 6), m)])
@local_engines
def test_a_second_trainer_is_refused(part, engine):
    with trainer_of(model := fresh(), engine) as trainer:
        with raises(ValueError, "second Trainer"):
            trainer_of(part(model))
        trainer.step(X, Y)
    assert_states_close(model.state_dict(), after_steps(1).state_dict())


CHANGES = {
    "load": lambda model: model.load_state_dict(fresh().state_dict()),
    "load a part": lambda model: model.load_state_dict({"0.1.0.weight": normal(4, 6)}, strict=False),
    "freeze": lambda model: model[0][1].freeze(),
    "freeze weights only": lambda model: model[0].freeze(statistics=False),
    "setting": lambda model: setattr(model[0][1][1], "eps", 0.5),
    "add": lambda model: model[0][1].add(Linear(4, 4).astype("float64")),
    "training pass": lambda model: model.forward(X + 3),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_takes_effect_at_the_next_step(change, engine):
    expected, optimizer = fresh(), SGD(lr=0.1, momentum=0.9)
    for step in range(3):
        if step == 1:
            change(expected)
        with trainer_of(expected, Serial(), optimizer) as trainer:
            trainer.step(X, Y)
    with trainer_of(model := fresh(), engine, SGD(lr=0.1, momentum=0.9)) as trainer:
        trainer.step(X, Y)
        change(model)
        trainer.step(X, Y)
        trainer.step(X, Y)
    assert_states_close(model.state_dict(), expected.state_dict())


def test_a_load_just_before_closing_is_kept(engine):
    with trainer_of(model := fresh(), engine) as trainer:
        trainer.step(X, Y)
        model.load_state_dict(fresh().state_dict())
    assert_states_close(model.state_dict(), fresh().state_dict(), 0)


def test_a_step_outdates_an_open_pass(engine):
    with trainer_of(model := fresh(), engine) as trainer:
        y, backward = model.forward(X)
        trainer.step(X, Y)
        with raises(RuntimeError, "weights have changed"):
            backward(y)


def assert_home_after_one_step(model):
    assert model[1].weight.data.flags.writeable
    assert_states_close(model.state_dict(), after_steps(1).state_dict())


def test_closing_brings_the_weights_home(engine):
    trainer = trainer_of(model := fresh(), engine)
    trainer.step(X, Y)
    trainer.close()
    trainer.close()
    assert_home_after_one_step(model)
    for call in (lambda: trainer.step(X, Y), lambda: trainer.predict(X), trainer.explain):
        with raises(RuntimeError, "closed"):
            call()


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_brings_the_weights_home(kind, engine):
    with pytest.raises(kind), trainer_of(model := fresh(), engine) as trainer:
        trainer.step(X, Y)
        raise kind
    assert_home_after_one_step(model)


@pytest.mark.parametrize("kind", [Threads, Processes])
def test_closing_the_engine_brings_the_weights_home(kind):
    with kind(workers=2) as engine:
        trainer = trainer_of(model := fresh(), engine)
        trainer.step(X, Y)
    assert_home_after_one_step(model)
    with raises(RuntimeError, "closed"):
        trainer.step(X, Y)


def test_a_forgotten_trainer_gives_way(engine):
    trainer_of(model := fresh(), engine).step(X, Y)
    gc.collect()
    trainer_of(model).close()
    assert_home_after_one_step(model)


def test_branches_run_where_explain_says(remote):
    def pid():
        return Function(lambda x, _: np.full((len(x), 1), float(os.getpid())))

    with trainer_of(Concat(pid(), pid(), pid()), remote, placement={"0": 1, "1": 0, "2": 1}) as trainer:
        pids = trainer.predict(X)[0].tolist()
        first, second = trainer.explain().workers
    assert (first.modules, second.modules) == (["1"], ["0", "2"])
    assert pids == [second.pid, first.pid, second.pid]
    assert len({os.getpid(), first.pid, second.pid}) == 3


def test_explain_counts_the_state_on_each_worker(remote):
    with trainer_of(Concat(Linear(6, 100), Linear(6, 50)), remote) as trainer:
        with raises(RuntimeError, "first batch"):
            trainer.explain()
        trainer.step(X, Y)
        report = trainer.explain()
    assert sorted(worker.state_bytes for worker in report.workers) == [7 * width * 4 * 3 for width in (50, 100)]
    assert repr(remote) in str(report)
    assert all(f"pid {worker.pid}" in str(report) for worker in report.workers)


@pytest.mark.parametrize(("strategy", "width", "used"), [("branch", 4, 2), ("auto", 4, 1), ("auto", 1024, 2)])
def test_auto_spreads_only_what_is_worth_its_messages(strategy, width, used, processes):
    towers = [Sequential(Linear(6, width), Linear(width, width), Linear(width, 2)) for _ in range(2)]
    with trainer_of(Concat(*towers), processes, strategy=strategy) as trainer:
        trainer.step(normal(256, 6), labels(4, 256))
        assert sum(worker.state_bytes > 0 for worker in trainer.explain().workers) == used


def test_threads_run_in_the_callers_process(threads):
    with trainer_of(Concat(Linear(6, 3), Identity()), threads) as trainer:
        trainer.step(X, Y)
        assert [worker.pid for worker in trainer.explain().workers] == [os.getpid()]
