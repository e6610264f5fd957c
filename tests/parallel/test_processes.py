import contextlib
import socket

import numpy as np
import psutil
import pytest

from containers import Concat, Linear, ReLU, Tanh
from parallel import Processes, Shipped, Task
from parallel.post import Post


def test_kept_results_hold_no_descriptors_and_outlive_the_engine():
    model, this = Concat(ReLU(), ReLU()), psutil.Process()
    before, others = this.num_fds(), set(this.children())
    with Processes(workers=2) as engine:
        results = [model(np.full((1, 2), float(number)), engine=engine) for number in range(300)]
        assert this.num_fds() < before + 80
    assert this.num_fds() <= before
    assert set(this.children()) == others
    assert [result.tolist() for result in results] == [[[number] * 4] for number in range(300)]


def test_out_may_be_private_memory(processes):
    model, x, out = Concat(Linear(3, 2), Tanh()), np.ones((4, 3), "float32"), np.empty((4, 5), "float32")
    assert model(x, engine=processes, out=out) is out
    np.testing.assert_allclose(out, model(x))


def test_a_closed_engine_says_so():
    with Processes(workers=1) as engine:
        pass
    with pytest.raises(RuntimeError, match="is closed"):
        Concat(ReLU())(np.ones((1, 1)), engine=engine)


def test_every_sender_is_told_alike_that_a_worker_is_dead():
    inbox, outbox = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    inbox.close()
    with contextlib.closing(Post(inbox, {0: outbox})) as post:
        for _ in range(2):
            with pytest.raises(ConnectionError):
                post.send(0, "header", None)


@pytest.mark.parametrize("borrow", [False, True])
@pytest.mark.parametrize("rows", [0, 3, 3000])
def test_arrays_of_any_layout_arrive_equal_and_only_borrowed_ones_stay_shared(rows, borrow):
    inbox, outbox = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    with contextlib.closing(Post(inbox, {0: outbox})) as post:
        private = np.arange(rows * 8.0).reshape(rows, 4, 2)
        shared = post.heap.allocate(private.nbytes).view(float).reshape(private.shape)
        shared[...] = private
        sent = [np.array(7), np.broadcast_to(np.arange(2, dtype=">i2"), private.shape)]
        sent += [view for x in (private, shared) for view in (x.transpose(1, 2, 0), x[::-1, 1::2], x)]
        kept = post.send(0, "header", sent)
        arrived = post.receive()[1](borrow)
        for got, expected in zip(arrived, sent, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
        shared += 1
        np.testing.assert_array_equal(arrived[-1], private + borrow)
        del kept


def test_a_block_is_used_again_only_when_no_view_of_it_is_left():
    with Processes(workers=1) as engine:
        view = engine.empty((4, 4), np.dtype(float)).T[1:]
        address = view.ctypes.data - 8
        assert (other := engine.empty((16,), np.dtype(float))).ctypes.data != address
        del view
        assert engine.empty((16,), np.dtype(float)).ctypes.data == address != other.ctypes.data


def test_each_task_runs_its_own_function_however_many_came_before(monkeypatch):
    def filler(number):
        return lambda pool, inputs, outputs: outputs[0].fill(number)

    class Unreadable:
        nbytes = 0

        def __reduce__(self):
            return int, ("no number",)

    monkeypatch.setattr("parallel.processes._SHELF", 3)
    functions = [*(Shipped(filler(number), "filler") for number in range(5)), filler(5)]
    with Processes(workers=1) as engine:
        for turn, number in enumerate(np.random.default_rng(0).integers(6, size=200)):
            if turn % 10 == 0:
                with pytest.raises(ValueError, match="no number"):
                    engine.run([Task(functions[number], [Unreadable()], [])])
            engine.run([Task(functions[number], [], [result := np.empty(1)])])
            assert result == number


def test_a_task_that_could_not_be_sent_leaves_no_place_for_its_function():
    class Unsendable:
        nbytes = 0

        def __reduce__(self):
            raise MemoryError

    function = Shipped(lambda pool, inputs, outputs: outputs[0].fill(7), "filler")
    with Processes(workers=1) as engine:
        with pytest.raises(MemoryError):
            engine.run([Task(function, [Unsendable()], [])])
        engine.run([Task(function, [], [result := np.empty(1)])])
    assert result == 7
