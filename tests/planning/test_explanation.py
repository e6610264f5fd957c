from xml.etree import ElementTree

import pytest

import containers as nn
from parallel import CapacityError
from tests.modules.support import labels, normal, raises
from tests.planning.test_search import towers
from tests.training.support import trainer_of

X, Y = normal(256, 256), labels(4, 256)


def test_it_says_what_went_where_and_why(processes):
    with trainer_of(towers(2048, 2048), processes, strategy="auto") as trainer:
        trainer.step(X, Y)
        report = trainer.explain()
    assert [worker.modules for worker in report.workers] == [["0.0"], ["0.1"]]
    assert report.step_time == pytest.approx(sum(report.breakdown.values()))
    assert report.step_time <= 1.03 * min(report.alternatives.values()) < report.alternatives["one worker"]
    assert report.bytes_per_step == 2 * 256 * 4 * 4
    assert all(worker.state_bytes < worker.memory_bytes < 2.5 * worker.state_bytes for worker in report.workers)
    for part in (
        "2 of 2 workers",
        "'0' runs spread by branches",
        "on one worker would take",
        "8.2 kB",
        "'1.weight' is cut",
    ):
        assert part in str(report)


def test_the_picture_is_coloured_by_worker(processes):
    with trainer_of(towers(8, 8).add(nn.Tanh()), processes, strategy="mixed") as trainer:
        trainer.step(X, Y)
        boxes = ElementTree.fromstring(trainer.explain().picture().svg).iterfind(".//{*}g[@class='layer']")
    fills = {(box.find("{*}text").text.rpartition("· ")[2], box.find("{*}rect").get("fill")) for box in boxes}
    assert sorted(note for note, _ in fills) == ["cut in 2", "split", "worker 0", "worker 1"]
    assert len({fill for _, fill in fills}) == 3


def test_what_if(serial):
    with trainer_of(towers(*[1024] * 16), serial) as trainer:
        trainer.step(X[:8], Y[:8])
    slow, fast = (trainer.explain(nn.Cluster(16, gbits=gbits), batch_size=8192) for gbits in (1, 100))
    assert fast.step_time < slow.step_time <= slow.alternatives["one worker"]
    assert fast.workers_used > slow.workers_used
    assert fast.batch_size == 8192
    assert trainer.explain(nn.Cluster(1, speed=2)).step_time < trainer.explain(nn.Cluster(1)).step_time
    with raises(CapacityError, "does not fit"):
        trainer.explain(nn.Cluster(2, memory=0.01))
    assert len(trainer.explain(nn.Cluster(256), batch_size=1 << 16).workers) == 256


@pytest.mark.parametrize(("dtype", "is_faster"), [("float32", True), ("float64", False)])
def test_what_if_counts_what_bfloat16_saves(dtype, is_faster):
    def data_parallel(**settings):
        with trainer_of(towers(2048, 2048).astype(dtype), **settings) as trainer:
            return trainer.explain(nn.Cluster(2, gbits=1), batch=(X, Y)).alternatives["data"]

    assert (data_parallel(wire_dtype="bfloat16") < 0.9 * data_parallel()) == is_faster


def test_a_worker_that_runs_alone_is_said_to_run_everything(processes):
    with trainer_of(towers(2, 2), processes, strategy="auto") as trainer:
        assert str(trainer.explain(batch=(X[:2], Y[:2]))).count("everything") == 1
        with raises(ValueError, "no rows"):
            trainer.explain(batch=(X[:0], Y[:0]))


@pytest.mark.parametrize(
    ("settings", "part"),
    [({"nodes": 257}, "256"), ({"nodes": 0}, "nodes"), ({"gbits": 0}, "gbits"), ({"memory": float("inf")}, "finite")],
)
def test_a_wrong_cluster_is_named(settings, part):
    with raises(ValueError, part):
        nn.Cluster(**{"nodes": 2} | settings)


def test_a_plan_for_inference_gives_way_to_one_for_training(processes, serial):
    def run(engine):
        nn.manual_seed(0)
        with trainer_of(model := towers(2048, 2048).astype("float64"), engine, strategy="auto") as trainer:
            model(X[:1])
            losses = [trainer.step(X, Y) for _ in range(2)]
            return trainer.explain().batch_size, losses

    rows, losses = run(processes)
    assert rows == len(X)
    assert losses == pytest.approx(run(serial)[1], rel=1e-9)


def test_what_if_for_a_model_that_does_not_fit_here():
    with trainer_of(model := towers(*[10_000_000] * 8)) as trainer:
        report = trainer.explain(nn.Cluster(16, memory=100), batch=(X, Y))
    assert report.workers_used == 8
    assert report.alternatives["one worker"] is None
    assert not any(parameter.is_filled for parameter in model.parameters())
