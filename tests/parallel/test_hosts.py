"""Training over separate hosts: the driver and one worker on the first, and a worker on each of two more."""

import json
import sys

import numpy as np
import pytest

from scripts.hosts import unavailable
from tests.scripting import ROOT, run_script

pytestmark = pytest.mark.skipif(bool(unavailable()), reason=str(unavailable()))

FILES = {
    "late.py": "OFFSET = 5",
    "settings.py": "FACTOR = 3.0",
    "parts/errors.py": "class Refused(Exception): pass",
    "parts/layers.py": """
import os, socket
import numpy as np
import containers as nn
from .errors import Refused

class Triple(nn.Layer):
    samplewise = True

    def compute(self, x, context):
        from settings import FACTOR
        if x.max() > 100 and socket.gethostname() == "host2":
            raise Refused("too large")
        return FACTOR * x, lambda dy: FACTOR * dy

class SeesItsFile(nn.Layer):
    def compute(self, x, context):
        return np.array([[int(socket.gethostname()[-1]), os.path.exists(__file__)]] * len(x), float), np.zeros_like
""",
}
SCRIPT = """
    import json, socket, numpy as np, containers as nn, parallel
    from parallel import ray_crew
    from parts.errors import Refused
    from parts.layers import SeesItsFile, Triple
    from scripts.hosts import hosts

    class Lazy(nn.Layer):
        def compute(self, x, context):
            import late
            return x + late.OFFSET, None.__eq__

    class Chatter:
        def __init__(self, site):
            self.site, self.peer = site, {1: 2, 2: 1}.get(site.index)

        def swap(self, count):
            sizes = [*range(count), *range(98_000, 98_400, 10), 9 << 20] if self.peer else []
            for tag, size in enumerate(sizes):
                self.site.send(self.peer, tag, [np.full(size, self.site.index, "uint8")])
            sums = [self.site.receive(self.peer, tag)[0].sum().item() for tag in range(len(sizes))]
            return sum(total == self.peer * size for total, size in zip(sums, sizes))

    random, found = np.random.default_rng(0), {}
    x, y = random.normal(size=(900, 300)), random.integers(3, size=900)

    def trainer_of(engine, dtype="float64", **settings):
        nn.manual_seed(0)
        towers = (nn.Sequential(nn.Linear(300, 200), nn.BatchNorm1d(200), Triple(), nn.Dropout()) for _ in range(3))
        model = nn.Sequential(nn.Concat(*towers), nn.Tanh(), nn.Linear(600, 3)).astype(dtype)
        return nn.Trainer(model, nn.CrossEntropyLoss(), nn.SGD(lr=0.05, momentum=0.5), engine=engine, **settings)

    def losses(*arguments, callbacks=(), **settings):
        with trainer_of(*arguments, **settings) as trainer:
            return trainer.fit((x, y), epochs=2, batch_size=200, callbacks=callbacks, progress=False)["loss"]

    class Reading:
        def on_step_end(self, trainer, logs):
            trainer.model.state_dict()

    class Stopping:
        def on_step_end(self, trainer, logs):
            trainer.stop()

    def loss_on_refilled_rows(engine):
        with trainer_of(engine, strategy="branch") as trainer:
            rows = x.copy()
            trainer.fit((rows, y), epochs=1, batch_size=200, shuffle=False, callbacks=[Stopping()], progress=False)
            rows[:] = x[::-1]
            return trainer.step(rows[200:400], y[200:400])

    def sent():
        return sum(int(line.split()[9]) for line in open("/proc/net/dev").readlines()[2:] if "lo:" not in line)

    found["serial"] = losses(parallel.Serial())
    with parallel.Ray() as engine:
        found["tasks"] = nn.Concat(*(SeesItsFile() for _ in range(3)))(x[:1], engine=engine).reshape(3, 2).tolist()
        found["lazy"] = nn.Concat(Lazy(), Lazy(), Lazy())(np.zeros((1, 1)), engine=engine).tolist()
        found |= {strategy: losses(engine, strategy=strategy) for strategy in ("auto", "branch", "data", "mixed")}

        with trainer_of(engine, strategy="data") as trainer:
            trainer.step(x, y)
            trainer.model[0][0][1].freeze()  # so that large inputs reach the layer after it
            before = trainer.model.state_dict()
            try:
                trainer.step(x * 1e6, y)
            except Refused as error:
                after = trainer.model.state_dict()
                found["refused"] = str(error), all(np.array_equal(before[name], after[name]) for name in before)
            trainer.step(x, y)
            found["hosts"] = [worker.host for worker in trainer.explain().workers]

        requests, encode = [], ray_crew.encode
        def noting(content, *known):
            chunks = encode(content, *known)
            if known and content[1:2] == ("run",):
                requests.append(sum(map(len, chunks)))
            return chunks
        ray_crew.encode = noting
        losses(engine, strategy="branch", callbacks=[Reading()])
        found["requests"] = requests[:10:2]
        found["refilled"] = loss_on_refilled_rows(engine), loss_on_refilled_rows(parallel.Serial())

        for dtype in None, "bfloat16":
            start = sent()
            found[str(dtype)] = losses(engine, "float32", strategy="data", wire_dtype=dtype), sent() - start

        found["chatter"] = engine.host(Chatter).call("swap", [(1100,)] * 3)

        with trainer_of(engine, strategy="branch", max_restarts=0) as trainer:
            trainer.step(x, y)
            hosts()[2].kill()
            try:
                trainer.step(x, y)
            except parallel.WorkerError as error:
                found["lost"] = str(error)
    print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    (folder / "parts").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    bed = "env", "-C", str(folder), sys.executable, "-m", "scripts.hosts", "--hosts", "3", "--"
    return json.loads(run_script(folder, SCRIPT, bed, PYTHONPATH=str(ROOT)).stdout.splitlines()[-1])


def test_a_layer_from_a_file_beside_the_script_runs_on_hosts_that_cannot_see_it(found):
    assert sorted(found["tasks"]) == [[0, 1], [1, 0], [2, 0]]
    assert found["lazy"] == [[5, 5, 5]]


@pytest.mark.parametrize("strategy", ["auto", "branch", "data", "mixed"])
def test_every_strategy_gives_serials_answer(strategy, found):
    np.testing.assert_allclose(found[strategy], found["serial"], rtol=1e-7)


def test_the_first_worker_is_beside_the_driver(found):
    first, *others = found["hosts"]
    assert [first, *sorted(others)] == ["host0", "host1", "host2"]


def test_an_error_on_a_far_host_arrives_as_its_own_type_and_changes_nothing(found):
    assert found["refused"] == ["too large", True]


def test_batches_of_one_shape_are_sent_during_the_step_before_and_outlast_a_snapshot(found):
    assert [size > 100_000 for size in found["requests"]] == [True, False, False, False, True]


def test_rows_that_changed_after_they_were_sent_ahead_are_sent_again(found):
    np.testing.assert_allclose(*found["refilled"], rtol=1e-7)


def test_bfloat16_sends_less_and_trains_alike(found):
    (exact, whole), (rounded, less) = found["None"], found["bfloat16"]
    assert less < 0.95 * whole
    assert exact != rounded
    np.testing.assert_allclose(rounded, exact, rtol=1e-2)


def test_letters_of_any_length_arrive_also_after_the_first_stream_has_ended(found):
    assert found["chatter"] == [0, 1141, 1141]


def test_a_lost_host_is_named(found):
    assert "was lost" in found["lost"]
