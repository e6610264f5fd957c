"""Machines with few cores, or with as little shared memory as Docker gives."""

import pytest

from tests.scripting import mounting, run_script


@pytest.mark.parametrize("kind", ["Processes", "Ray"])
def test_batches_larger_than_a_small_dev_shm(kind, tmp_path):
    source = f"""
        import subprocess, numpy as np, containers as nn, parallel
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", "/dev/shm"], check=True)
        model, x = nn.Concat(nn.Linear(2000, 1), nn.Linear(2000, 1)), np.ones((10_000, 2000), "float32")
        with parallel.{kind}(workers=2) as engine:
            np.testing.assert_allclose(model(x, engine=engine), model(x), rtol=1e-5)
            with nn.Trainer(model, nn.MSELoss(), nn.SGD(lr=1e-4), engine=engine, strategy="branch") as trainer:
                print(trainer.step(x, x[:, :2]) > trainer.step(x, x[:, :2]))
    """
    assert run_script(tmp_path, source, mounting()).stdout == "True\n"


def test_four_branches_on_four_threads_keep_no_more_than_four_busy(tmp_path):
    source = """
        import time, numpy as np, psutil, containers as nn, parallel

        class Squaring(nn.Layer):
            def compute(self, x, context):
                return x @ x, np.zeros_like

        def times():
            return {thread.id: thread.user_time for thread in psutil.Process().threads()}

        model = nn.Concat(*(nn.Sequential(nn.Linear(900, 900), Squaring()) for _ in range(4)))
        x = np.ones((900, 900), "float32")
        with parallel.Threads(4) as engine:
            model(x, engine=engine), time.sleep(0.5)  # BLAS's own threads spin for a while
            before = times()
            for _ in range(10):
                model(x, engine=engine)
            print(sum(seconds > before.get(thread, 0) + 0.015 for thread, seconds in times().items()))
    """
    assert 2 <= int(run_script(tmp_path, source).stdout) <= 4
