"""Models that no single process could hold."""

import json
import os
import signal

import numpy as np
import pytest

import containers as nn
from parallel import CapacityError, Processes, WorkerError
from parallel.crew import CrewResidents
from tests.modules.support import labels, raises, unchanged
from tests.scripting import run_script

SCRIPT = """
    import json, pathlib, resource
    import numpy as np, containers as nn, parallel

    CAP = 800 << 20

    def build():
        nn.manual_seed(0)
        if KIND == "table":
            return nn.Sequential(nn.Embedding(2_600_000, 32, sparse=True), nn.Linear(32, 4))
        towers = (nn.Sequential(nn.Embedding(9, 64), nn.Linear(64, 3000), nn.Linear(3000, 3000)) for _ in range(9))
        return nn.Sequential(nn.Concat(*towers), nn.Linear(27000, 4))

    def train(engine):
        ids = np.arange(32) % 8 * (370_000 if KIND == "table" else 1)
        with nn.Trainer(model := build(), nn.CrossEntropyLoss(), nn.Adam(lr=LR), engine=engine) as trainer:
            losses = trainer.fit((ids, np.arange(32) % 4), epochs=2, batch_size=16, progress=False)["loss"]
            held = [worker.state_bytes for worker in trainer.explain().workers]
        nn.save(model, pathlib.Path(__file__).with_name("model"))
        loaded = (nn.load(pathlib.Path(__file__).with_name("model"), into=into) for into in (None, build()))
        sums = [sum(float(p.data.sum(dtype=float)) for p in own.parameters()) for own in loaded]
        return {"losses": losses, "held": held, "sums": sums}

    found = {}
    if IS_CAPPED:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))  # the workers inherit it
        try:
            train(None)
        except parallel.CapacityError as error:
            found["refusal"] = str(error)
    with parallel.Processes(3) if IS_CAPPED else parallel.Serial() as engine:
        print(json.dumps(found | train(engine)))
"""


@pytest.mark.parametrize(("kind", "rate"), [("table", 1e-2), ("towers", 1e-6)])
def test_a_model_beyond_every_processs_cap_trains_on_three_workers(kind, rate, tmp_path):
    def run(is_capped):
        source = SCRIPT.replace("KIND", repr(kind)).replace("LR", str(rate)).replace("IS_CAPPED", str(is_capped))
        return json.loads(run_script(tmp_path, source, OPENBLAS_NUM_THREADS="1").stdout)

    found, expected = run(True), run(False)
    assert sum(found["held"]) > 800 << 20 > max(found["held"])
    assert "this process has" in found["refusal"]
    assert found["losses"] == pytest.approx(expected["losses"], rel=1e-4)
    assert found["losses"][1] < found["losses"][0]
    assert found["sums"] == pytest.approx([expected["sums"][0]] * 2, abs=0.02)


def test_a_model_that_fits_nowhere_is_refused_before_it_is_filled(engine):
    model = nn.Towers({"users": nn.Embedding(10, 4), "items": nn.Embedding(10**12, 4)}, merge=nn.Add())
    with (
        nn.Trainer(model, nn.CrossEntropyLoss(), nn.Adam(), engine=engine) as trainer,
        raises(CapacityError, "items", "GB"),
    ):
        trainer.step((labels(9, 2), labels(9, 2)), labels(4, 2))


def test_a_worker_that_is_lost_while_the_weights_come_home_leaves_the_last_whole_ones(monkeypatch):
    model, x = nn.Concat(nn.Linear(2000, 2000), nn.Linear(2000, 2000)), np.ones((1, 2000))
    with Processes(2) as engine:
        trainer = nn.Trainer(model, nn.MSELoss(), nn.SGD(), engine=engine, strategy="branch", max_restarts=0)
        with unchanged(model):
            trainer.step(x, np.ones((1, 4000)))
            pid, call = trainer.explain().workers[1].pid, CrewResidents.call
            monkeypatch.setattr(CrewResidents, "call", lambda *own: (call(*own), os.kill(pid, signal.SIGKILL))[0])
            with raises(WorkerError, "after step 0"):
                model.state_dict()
