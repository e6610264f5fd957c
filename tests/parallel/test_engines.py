"""What every engine promises."""

import contextlib
import os
import signal
import subprocess
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

from containers import SGD, Adam, Concat, Identity, Layer, Linear, MSELoss, Sequential, Trainer, manual_seed
from parallel import Processes, Ray, Task, Threads, WorkerError
from tests.scripting import command, run_script, survivors

X = np.ones((2, 2), "float32")


class Awkward(Exception):
    """Neither its constructor nor its attribute survives pickling."""

    def __init__(self, row, reason):
        super().__init__(f"row {row} is {reason}")
        self.lock = threading.Lock()


class Acting(Layer):
    """Passes its input on, and calls a function on the way forward or back."""

    def __init__(self, forward=lambda x: x, backward=lambda dy: dy):
        self.on_forward, self.on_backward = forward, backward

    def output_shape(self, shape):
        return shape

    def compute(self, x, context):
        return self.on_forward(x), self.on_backward


def raising(make):
    def fail_in_the_child(_):
        raise make()

    return fail_in_the_child


def test_tasks_fill_their_slices_of_a_result(engine):
    def double(pool, inputs, outputs):
        outputs[0][...] = 2 * inputs[0]

    x = np.arange(60.0).reshape(3, 4, 5).transpose(2, 0, 1)
    for result in (engine.empty(x.shape, x.dtype), np.empty_like(x)):
        engine.run([Task(double, [x[:, [row]]], [result[:, row : row + 1]]) for row in range(3)])
        np.testing.assert_array_equal(result, 2 * x)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    "make", [lambda: KeyError("k"), lambda: Awkward(3, "odd"), lambda: FileNotFoundError(2, "gone", "a.txt")]
)
def test_a_childs_exception_reaches_the_caller(engine, make, direction):
    model = Sequential(Linear(2, 2), Concat(Linear(2, 2), Sequential(Acting(**{direction: raising(make)}))))
    with pytest.raises(type(make())) as caught:
        y, backward = model.forward(X, engine=engine)
        backward(y)
    report = "".join(traceback.format_exception(caught.value))
    assert str(caught.value) == str(make())
    assert "Acting at '1.1.0'" in report
    assert "fail_in_the_child" in report
    assert Concat(Identity(), Identity())(X, engine=engine).shape == (2, 4)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_an_exception_on_one_worker_stops_the_others_and_changes_nothing(engine, direction):
    failing = Sequential(Linear(2, 2), Acting(**{direction: raising(lambda: Awkward(3, "odd"))}))
    model = Concat(Linear(2, 2), failing)
    before = model.state_dict()
    with Trainer(model, MSELoss(), SGD(lr=1), engine=engine, placement={"1": engine.workers - 1}) as trainer:
        for _ in range(2):
            with pytest.raises(Awkward, match="row 3 is odd"):
                trainer.step(X, np.zeros((2, 4)))
    np.testing.assert_equal(model.state_dict(), before)


def test_children_run_at_the_same_time_in_other_processes(remote, tmp_path):
    def meet(x):
        (tmp_path / str(os.getpid())).touch()
        for _ in range(600):
            if len(list(tmp_path.iterdir())) == 2:
                break
            threading.Event().wait(0.05)
        return x * os.getpid()

    pids = set(Concat(Acting(meet), Acting(meet))(X, engine=remote).ravel())
    assert len(pids - {os.getpid()}) == 2


def test_children_run_at_the_same_time_on_threads():
    barrier = threading.Barrier(3, timeout=20)
    children = [Sequential(*[Linear(2, 2)] * depth, Acting(lambda x: x * 0 + barrier.wait())) for depth in range(3)]
    with Threads(3) as engine:
        assert set(Concat(*children)(X, engine=engine).ravel()) == {0, 1, 2}


def test_blas_has_one_thread_inside_a_child(engine):
    def blas_threads(x):
        return x * max(library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"])

    before = threadpool_info()
    assert (Concat(Acting(blas_threads), Acting(blas_threads))(X, engine=engine) == 1).all()
    assert threadpool_info() == before


def test_one_engine_serves_several_threads(engine):
    model, inputs = (
        Concat(Linear(300, 200), Linear(300, 100), axis=-1),
        np.random.default_rng(0).normal(size=(12, 90, 300)),
    )
    with ThreadPoolExecutor(4) as callers:
        outputs = list(callers.map(lambda x: model(x, engine=engine), inputs))
    np.testing.assert_allclose(outputs, model(inputs), atol=1e-4)


def test_what_cannot_be_pickled_is_named(remote):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="child at '1' could not be sent"):
        Concat(Identity(), Acting(lambda x: x * lock.locked()))(X, engine=remote)


def test_a_worker_that_dies_in_a_task_is_named(remote):
    with pytest.raises(WorkerError, match=r"worker \d"):
        Concat(Identity(), Acting(lambda _: os._exit(3)))(X, engine=remote)
    assert Concat(Identity(), Identity())(X, engine=remote).shape == (2, 4)


@pytest.mark.parametrize("victim", [0, 1])
def test_without_restarts_a_lost_resident_leaves_the_last_snapshot(remote, victim):
    model, target = Concat(Linear(2, 2), Linear(2, 2)), np.zeros((2, 4))
    with Trainer(model, MSELoss(), SGD(lr=0.1), engine=remote, strategy="branch", max_restarts=0) as trainer:
        trainer.step(X, target)
        snapshot = model.state_dict()
        trainer.step(X, target)
        os.kill(trainer.explain().workers[victim].pid, signal.SIGKILL)
        with pytest.raises(WorkerError, match=f"worker {victim}.*after step 1"):
            trainer.step(X, target)
    np.testing.assert_equal(model.state_dict(), snapshot)


def test_a_call_after_ctrl_c_gets_its_own_answer(remote):
    driver = os.getpid()

    def interrupt(x):
        os.kill(driver, signal.SIGINT)
        threading.Event().wait(0.5)
        return x

    with pytest.raises(KeyboardInterrupt):
        Concat(Acting(interrupt), Identity())(X, engine=remote)
    assert (Concat(Identity(), Identity())(7 * X, engine=remote) == 7).all()


@pytest.mark.parametrize("kind", [Threads, Processes, Ray])
@pytest.mark.parametrize("workers", [0, -1, 1.5, "2"])
def test_a_bad_count_is_refused(kind, workers):
    with pytest.raises(ValueError, match="workers must be a whole number"):
        kind(workers=workers)


@pytest.mark.parametrize("kind", ["Processes", "Ray"])
def test_a_script_without_a_main_guard_and_a_layer_beside_it(tmp_path, kind):
    (tmp_path / "beside.py").write_text(
        "import containers\n"
        "class Double(containers.Layer):\n"
        "    def compute(self, x, context): return 2 * x, lambda dy: 2 * dy\n"
    )
    source = f"""
        import numpy as np, containers, parallel
        from beside import Double
        class Triple(containers.Layer):
            def compute(self, x, context): return 3 * x, lambda dy: 3 * dy
        np.ones((500, 500)) @ np.ones((500, 500))
        print(containers.Concat(Double(), Triple())(np.ones((1, 1)), engine=parallel.{kind}(workers=2)))
    """
    result = run_script(tmp_path, source)
    assert (result.stdout, result.stderr) == ("[[2. 3.]]\n", "")


@pytest.mark.parametrize("kind", ["Processes", "Ray"])
def test_nothing_outlives_a_killed_driver(tmp_path_factory, kind):
    source = f"""
        import time, numpy as np, containers as nn, parallel
        model, engine = nn.Concat(nn.Linear(2, 2), nn.Linear(2, 2)), parallel.{kind}(workers=2)
        trainer = nn.Trainer(model, nn.MSELoss(), nn.SGD(), engine=engine, strategy="branch")
        print(trainer.step(np.ones((2, 2)), np.ones((2, 4))), flush=True)
        time.sleep(60)
    """
    shared_before = set(os.listdir("/dev/shm"))
    with subprocess.Popen(command(tmp_path_factory.mktemp("killed"), source), stdout=subprocess.PIPE) as driver:
        assert float(driver.stdout.readline()) > 0
        children = psutil.Process(driver.pid).children(recursive=True)
        homes = {child.environ().get("HOME") for child in children} - {os.environ["HOME"], None}
        driver.kill()
    assert len(children) >= 2
    assert not survivors(children)
    assert not any(map(os.path.exists, homes))
    assert set(os.listdir("/dev/shm")) <= shared_before


def test_training_survives_ctrl_c_at_any_moment(engine):
    def train(steps):
        manual_seed(0)
        model = Concat(Linear(400, 300), Linear(400, 300)).astype("float64")
        x, target, moments = np.eye(64, 400), np.ones((64, 600)), np.random.default_rng(0).uniform(0, 0.01, 40)
        with Trainer(model, MSELoss(), Adam(), engine=engine, strategy="branch") as trainer:
            trainer.step(x, target)
            for moment in moments if steps is None else ():
                with contextlib.suppress(KeyboardInterrupt):
                    threading.Timer(moment, os.kill, (os.getpid(), signal.SIGINT)).start()
                    while True:
                        trainer.step(x, target)
            while trainer.steps < (steps or 0):
                trainer.step(x, target)
        return trainer.steps, model.state_dict()

    steps, interrupted = train(None)
    np.testing.assert_equal(interrupted, train(steps)[1])


def test_a_layer_that_is_edited_in_place_is_sent_again(engine):
    factor = np.ones(1, "float32")
    model = Concat(Identity(), Acting(lambda x: x * factor))
    assert model(X, engine=engine).sum() == 8
    factor[0] = 2
    assert model(X, engine=engine).sum() == 12
    with Trainer(model, MSELoss(), SGD(), engine=engine) as trainer:
        assert trainer.predict(X).sum() == 12
        factor[0] = 3
        assert trainer.predict(X).sum() == 16


@pytest.mark.parametrize("wrong", ["threads", Threads])
def test_what_is_no_engine_is_refused(wrong):
    with pytest.raises(TypeError, match="instance of Engine"):
        Identity()(X, engine=wrong)
