"""Nodes of a real Ray cluster that leave and join during training."""

import json

import pytest

from tests.scripting import ROOT, run_script
from tests.training.stateful import assert_close, fit, outcome

SCRIPT = """
    import json, os, pathlib, tempfile, time
    from concurrent.futures import ThreadPoolExecutor
    from parallel.ray_connection import quiet_home
    with tempfile.TemporaryDirectory(prefix="bw") as folder:
        os.environ.update(quiet_home(pathlib.Path(folder)), RAY_TMPDIR=folder)
        import parallel
        from ray.cluster_utils import Cluster
        from tests.training.stateful import *
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        found, nodes = {"workers": []}, []

        def join(_=None):
            nodes.append(cluster.add_node(num_cpus=1))
            time.sleep(1)

        def leave(_=None):
            cluster.remove_node(nodes.pop(0), allow_graceful=True)

        def count(trainer):
            found["workers"].append(len(trainer.explain().workers))

        with parallel.Ray(cluster.address) as engine:
            callbacks = [At(join, 2, 17), At(leave, 11), At(count, 7, 8, 12, 21, 22)]
            run = outcome(lambda trainer: fit(trainer, epochs=4, callbacks=callbacks), engine, strategy="data")
            found["run"] = run | {name: own.tolist() for name, own in run.items() if "." in name}

            waiting = ThreadPoolExecutor().submit(parallel.Ray, workers=1, timeout=30)  # the first has all the CPUs
            time.sleep(0.5), join()
            with waiting.result():
                found["has waited"] = True

        with parallel.Ray(cluster.address, workers=3, min_workers=2, timeout=4) as engine:
            with new_trainer(engine, placement={"0.floats": 2}) as trainer:
                step(trainer), leave()
                found["left"] = len(trainer.explain().workers)
                step(trainer), leave()
                try:
                    step(trainer), trainer.timings()
                except parallel.WorkerError as error:
                    found["too few"] = str(error)
        cluster.shutdown()
    print("found", json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    output = run_script(tmp_path_factory.mktemp("cluster"), SCRIPT, PYTHONPATH=str(ROOT)).stdout
    return json.loads(output.partition("found ")[2].splitlines()[0])


def test_a_node_is_used_from_the_epoch_after_it_joins_and_done_without_when_it_leaves(found):
    assert found["workers"] == [1, 2, 1, 1, 2]


def test_the_result_is_that_of_one_undisturbed_worker(found):
    assert_close(found["run"], outcome(lambda trainer: fit(trainer, epochs=4)))


def test_the_wait_for_room_lets_a_cluster_grow(found):
    assert found["has waited"]


def test_training_goes_on_down_to_min_workers(found):
    assert found["left"] == 2
    assert "min_workers is 2" in found["too few"]
    assert "the model holds its weights from after step" in found["too few"]
