import contextlib
import socket

import numpy as np
import psutil
import pytest

from containers import Concat, Linear, ReLU, Tanh
from parallel import Processes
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
