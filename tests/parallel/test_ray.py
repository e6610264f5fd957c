import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import textwrap
import time

import numpy as np
import psutil
import pytest

from containers import Concat, Identity, Layer, Linear
from parallel import Ray
from parallel.ray_connection import supervised_head
from tests.scripting import run_script, survivors

# A layer that answers with the task and node that it ran in.
WHERE = """
import numpy as np, ray, containers as nn

class Where(nn.Layer):
    def output_shape(self, shape):
        return 1, 3

    def compute(self, x, context):
        def place():
            here = ray.get_runtime_context()
            return [[hash(here.get_task_id()) % 2**50, int(here.get_node_id()[:8], 16), here.get_actor_id() is None]]

        def backward(dy):
            context.add_grad(self.seen, place())
            return 0 * x

        return np.array(place(), float), backward

def places(engine, children):
    model = nn.Concat(*[nn.Sequential(nn.Linear(1, 1), Where()) for _ in range(children)], axis=0)
    for child in model:
        child[1].seen = nn.Parameter(np.zeros((1, 3)))
    y, backward = model.astype("float64").forward(np.ones((1, 1)), engine=engine)
    backward(y)
    return y.tolist(), [child[1].seen.grad[0].tolist() for child in model]
"""


def assert_one_plain_task_each(forward, backward, children):
    assert len(forward) == len(backward) == children
    assert len({task for task, _, _ in forward + backward}) == 2 * children
    assert all(is_plain for _, _, is_plain in forward + backward)


def test_each_child_is_one_plain_task(ray, monkeypatch):
    from ray.remote_function import RemoteFunction

    submitted, submit = [], RemoteFunction._remote
    monkeypatch.setattr(RemoteFunction, "_remote", lambda *a, **k: submitted.append(k["name"]) or submit(*a, **k))
    exec(WHERE, definitions := {"__name__": "where"})
    assert_one_plain_task_each(*definitions["places"](ray, 5), children=5)
    assert len(submitted) == 10

    submitted.clear()
    y, backward = Concat(Identity(), Concat(Linear(2, 2), Linear(2, 2))).forward(np.ones((1, 2)), engine=ray)
    assert submitted == ["child at '0'", "child at '1'"]
    backward(y)
    assert sorted(submitted[2:]) == ["child at '0'", "child at '1'"]


def test_workers_keep_the_users_home(ray):
    class Home(Layer):
        def compute(self, x, context):
            return np.frombuffer(os.environ["HOME"].encode(), np.uint8), None.__eq__

    assert Concat(Home(), axis=0)(np.ones(1), engine=ray).tobytes().decode() == os.environ["HOME"]


def test_the_private_cluster_keeps_its_workers_over_a_pause(ray):
    class Pid(Layer):
        def compute(self, x, context):
            time.sleep(0.2 * len(x))  # so that the second child needs a worker of its own
            return np.full_like(x, os.getpid()), None.__eq__

    pids = Concat(Pid(), Pid())(np.ones((1, 1)), engine=ray).ravel()
    time.sleep(2)
    assert all(psutil.pid_exists(int(pid)) for pid in pids)


def test_engines_share_the_private_cluster(ray):
    with Ray(workers=3) as second:
        assert Concat(Identity())(np.ones((1, 1)), engine=second) == 1
    assert Concat(Identity())(np.ones((1, 1)), engine=ray) == 1


def test_the_private_cluster_ends_whichever_of_its_supervisors_threads_gets_the_signal():
    with supervised_head({}) as (_, folder):
        [supervisor] = (own for own in psutil.Process().children() if str(folder) in "".join(own.cmdline()))
        everything = [supervisor, *supervisor.children(recursive=True)]
        os.kill(supervisor.threads()[1].id, signal.SIGTERM)
        assert not survivors(everything)


@pytest.fixture(scope="module")
def on_two_nodes(tmp_path_factory):
    source = """
        import json, os, pathlib, tempfile
        from parallel.ray_connection import quiet_home
        with tempfile.TemporaryDirectory(prefix="bw") as folder:
            os.environ.update(quiet_home(pathlib.Path(folder)), RAY_TMPDIR=folder)
            exec(WHERE)
            import parallel
            from ray.cluster_utils import Cluster
            cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
            cluster.add_node(num_cpus=1)
            found = {}
            try:
                parallel.Ray(cluster.address, workers=5, timeout=1)
            except parallel.CapacityError as error:
                found["refusal"] = str(error)
            os.environ["RAY_ADDRESS"] = cluster.address
            with parallel.Ray() as engine:
                found["workers"] = engine.workers
                def train(engine):
                    nn.manual_seed(0)
                    model = nn.Concat(nn.Linear(2, 3), nn.Linear(2, 3)).astype("float64")
                    with nn.Trainer(model, nn.MSELoss(), nn.Adam(), engine=engine, strategy="branch") as trainer:
                        losses = [trainer.step(np.eye(2), np.ones((2, 6))) for _ in range(5)]
                        if engine:  # tasks run beside the residents, though those fill the cluster
                            found["places"] = places(engine, 4)
                    return losses
                found["losses"] = train(engine), train(None)
            found["connected"] = ray.is_initialized()
            cluster.shutdown()
        print(json.dumps(found))
    """
    output = run_script(tmp_path_factory.mktemp("cluster"), f"WHERE = {WHERE!r}\n{textwrap.dedent(source)}").stdout
    return json.loads(output.splitlines()[-1])


def test_each_child_is_one_task_on_two_nodes(on_two_nodes):
    forward, backward = on_two_nodes["places"]
    assert_one_plain_task_each(forward, backward, children=4)
    assert on_two_nodes["workers"] == len({node for _, node, _ in forward}) == 2


def test_training_on_two_nodes(on_two_nodes):
    np.testing.assert_allclose(*on_two_nodes["losses"], rtol=1e-12)
    assert not on_two_nodes["connected"]


def test_more_workers_than_a_joined_cluster_has(on_two_nodes):
    assert re.search(r"need 5 CPU.* after 1 s the cluster has 2 CPU", on_two_nodes["refusal"])


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_private_ray_contacts_and_listens_on_loopback_only(tmp_path):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("a failure would reach the network; scripts/test runs this where it cannot")
    source = """
        import ray  # first, as a user may
        import os, time, numpy as np, containers as nn, parallel
        os.environ.pop("PYTHONBREAKPOINT", None)  # which the Ray of other tests may have set
        before = dict(os.environ)
        for _ in range(2):
            with parallel.Ray(workers=2) as engine:
                model = nn.Concat(nn.Linear(2, 2), nn.Linear(2, 2))
                model(np.ones((2, 2)), engine=engine)
                with nn.Trainer(model, nn.MSELoss(), nn.SGD(), engine=engine, strategy="branch") as trainer:
                    trainer.step(np.ones((2, 2)), np.ones((2, 4)))
            assert not ray.is_initialized()
        assert {**os.environ, "RAY_CLIENT_MODE": ""} == {**before, "RAY_CLIENT_MODE": ""}
        assert not os.listdir(os.environ["HOME"])
    """
    trace, home = tmp_path / "trace", tmp_path / "home"
    home.mkdir()
    strace = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-e",
        "trace=bind,connect,sendto,sendmmsg",
        "-s",
        "0",
        "-o",
        trace,
    ]
    run_script(tmp_path, source, prefix=strace, HOME=str(home))

    calls = re.findall(r'(\w+)\(\d+, .*?sin6?_port=htons\((\d+)\).*?"([\d.:a-f]+)"', trace.read_text())
    assert {"bind", "connect"} <= {call for call, _, _ in calls}
    for call, port, text in set(calls):
        address = ipaddress.ip_address(text)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, (call, text, port)
