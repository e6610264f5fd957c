"""Where the time went. Only what is counted is checked, never how long it took."""

import json

import numpy as np
import pytest

import containers as c

X, Y = np.random.default_rng(0).normal(size=(2, 16, 8)).astype("float32")
LINEARS = ["0.0.0", "0.0.2", "0.1.0", "0.1.2", "1"]


@pytest.fixture
def model():
    towers = (c.Sequential(c.Linear(8, width), c.Tanh(), c.Linear(width, 4)) for width in (16, 48))
    return c.Sequential(c.Concat(*towers), c.Linear(8, 8))


def check_both_passes(timings):
    for stage in ("forward", "backward"):
        seconds = [timings.modules[path][stage] for path in LINEARS]
        assert min(seconds) > 0
        assert timings.kinds["Linear"][stage] == pytest.approx(sum(seconds))
        assert f"{stage}, ms" in str(timings)
    assert "0.1.2 Linear" in str(timings)


def test_a_module_counts_its_passes_by_path_and_by_type(model):
    assert str(model.timings()) == "Nothing has been timed yet."
    model(X)
    before = model.timings().kinds["Linear"]
    assert before["forward"] > 0 == before["backward"]
    model.forward(X)[1](Y)
    check_both_passes(model.timings())
    assert model.timings().kinds["Linear"]["forward"] > before["forward"]


def test_a_reset_returns_the_count_and_starts_again(model):
    model.forward(X)[1](Y)
    assert model.timings().modules == model.timings(reset=True).modules != {}
    assert model.timings().modules == {}
    model(X)
    assert model.timings().kinds["Linear"]["backward"] == 0


@pytest.mark.parametrize("engine", ["serial", "threads", "processes"], indirect=True)
def test_a_trainer_counts_its_steps_and_keeps_them_after_closing(model, engine):
    with c.Trainer(model, c.MSELoss(), c.Adam(), engine=engine, strategy="branch") as trainer:
        trainer.step(X, Y)
        check_both_passes(trainer.timings(reset=True))
        assert trainer.timings().modules == {}
        trainer.step(X, Y)
        last = trainer.timings()
    check_both_passes(trainer.timings())
    assert trainer.timings(reset=True).modules == last.modules
    assert trainer.timings().modules == model.timings().modules == {}


def test_the_trace_has_a_row_per_worker(model, processes, tmp_path):
    with c.Trainer(model, c.MSELoss(), c.Adam(), engine=processes, placement={"0.0": 0, "0.1": 1}) as trainer:
        trainer.step(X, Y)
        trainer.timings().save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {e["pid"]: e["args"]["name"] for e in events if e["ph"] == "M"} == {0: "worker 0", 1: "worker 1"}
    spans = [event for event in events if event["ph"] == "X"]
    assert all(span["ts"] >= 0 and span["dur"] >= 0 for span in spans)
    for worker in (0, 1):
        own = [span for span in spans if f"0.{worker}.2" in span["name"]]
        assert {span["pid"] for span in own} == {worker}
        assert {"forward", "backward"} <= {span["cat"] for span in own}
