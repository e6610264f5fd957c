"""Ctrl-C and SIGTERM, sent to a whole program."""

import multiprocessing
import os
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest

import containers as nn
from parallel import DeferredInterrupt
from tests.scripting import ROOT, command, survivors
from tests.training.stateful import At, assert_close, crash, fit, new_trainer, outcome, step

PROGRAM = """
    import sys, time, containers as nn, parallel
    from tests.training.stateful import *
    def dawdle(trainer):
        print(flush=True)
        time.sleep(0.05)
    model = new_model()
    try:
        with parallel.{engine}(workers=2) as engine, new_trainer(engine, model) as trainer:
            if {fits}:
                fit(trainer, epochs=50, callbacks=[At(dawdle, *range(9, 999))], checkpoint_dir={folder!r})
            while True:
                step(trainer), dawdle(trainer)
    finally:
        nn.save(model, {folder!r} + "/model")
        print(trainer.steps)
"""


def signalled(number, folder, engine, fits):
    """The exit code, the steps that were taken, and the model as the program's last lines saw it."""
    program = command(folder, PROGRAM.format(engine=engine, fits=fits, folder=str(folder)))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(program, env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes) as driver:
        driver.stdout.readline()
        workers = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(number)
        steps = int(driver.stdout.read())
    assert not survivors(workers)
    return driver.returncode, steps, nn.load(folder / "model").state_dict()


@pytest.mark.parametrize(
    ("number", "engine"), [(signal.SIGINT, "Processes"), (signal.SIGTERM, "Processes"), (signal.SIGTERM, "Ray")]
)
def test_fit_ends_its_step_and_writes_a_checkpoint(number, engine, tmp_path):
    code, steps, state = signalled(number, tmp_path, engine, fits=True)
    assert code != 0
    with new_trainer() as trainer:
        trainer.load_checkpoint(tmp_path)
        np.testing.assert_equal((trainer.steps, trainer.model.state_dict()), (steps, state))
    resumed = outcome(lambda t: fit(t, epochs=9, checkpoint_dir=tmp_path, callbacks=[At(crash, steps)]))
    assert_close(resumed, outcome(lambda trainer: fit(trainer, epochs=9)))


def test_sigterm_brings_the_weights_of_a_loop_home(tmp_path):
    code, steps, state = signalled(signal.SIGTERM, tmp_path, "Processes", fits=False)
    expected = outcome(lambda trainer: [step(trainer) for _ in range(steps)])
    assert code == 128 + signal.SIGTERM
    assert_close(state, {name: expected[name] for name in state})


def test_the_users_own_handler_runs_after_the_block_and_stays():
    events = []
    earlier = signal.signal(signal.SIGTERM, handler := lambda *_: events.append("handled"))
    try:
        with new_trainer(), DeferredInterrupt():
            signal.raise_signal(signal.SIGTERM)
            events.append("finished")
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert events == ["finished", "handled"]


def test_a_second_ctrl_c_takes_effect_at_once():
    events = []
    with pytest.raises(KeyboardInterrupt), DeferredInterrupt():
        for number in range(3):
            signal.raise_signal(signal.SIGINT)
            events.append(number)
    assert events == [0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_can_still_be_terminated():
    context = multiprocessing.get_context("fork")
    has_begun = context.Event()
    with DeferredInterrupt():
        (child := context.Process(target=lambda: (has_begun.set(), time.sleep(20)))).start()
        has_begun.wait()
        child.terminate()
        child.join()
    assert child.exitcode != 0
