"""The planner's choices, on hardware that is described and not measured."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import containers as nn
from containers.graph.structures import arrays_of
from containers.kernels.machine import FLOPS_PER_NANOSECOND
from containers.modules.tracing import Signature
from containers.passes.partition import partition
from containers.passes.place import EVERYWHERE
from containers.planning.draft import LEAD, SPLIT, SPREAD
from containers.planning.hardware import Link, Machine
from containers.planning.profile import profile_of
from containers.planning.search import STRATEGIES, Planner
from containers.training.objective import Objective
from containers.training.steps import Purpose, Recipe, Request, draw_up
from parallel import CapacityError
from scripts.benchmarks.models import MODELS, UNTUNED
from tests.modules.support import raises
from tests.passes.test_partition import busiest, duration, sent_bytes

PACE = FLOPS_PER_NANOSECOND / 192  # a core of 192 GFLOP/s, whatever the width of this processor's vectors
NEAR = Machine(pace=PACE, threads=1, memory=1e11, host=0, host_cores=64, host_memory=1e12, link=Link(5e5, 0.125))


def hosts(count, **changes):
    return [replace(NEAR, host=host, **changes) for host in range(count)]


def planned(model, x, machines, strategy="auto", pins=None, rows=None, halves=False):
    """The plan, and the graph that carries it out."""
    y, plans = np.zeros(rows or len(x), int), []

    def place(sketch):
        plans.append(Planner(profile_of(sketch, pins or {}), machines, pins or {}, True, halves).best(strategy))
        return plans[0].placement

    recipe = Recipe(model, Objective(nn.CrossEntropyLoss(), None), [nn.Adam()], None, True)
    request = Request(Purpose.STEP, False, *(Signature.of(*arrays_of(data, "data")) for data in (x, y)))
    graph = draw_up(recipe, request, place).graph
    return plans[0], graph


def benchmark(name, *arguments, **settings):
    case = (MODELS | UNTUNED)[name]
    return planned(case.model.build(nn), case.batch(np.random.default_rng(0)), *arguments, rows=case.rows, **settings)


def tower(width, inputs=256):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 64))


def towers(*widths):
    return nn.Sequential(nn.Concat(*map(tower, widths)), nn.Linear(64 * len(widths), 4))


X = np.zeros((512, 256), "float32")


def widths_by_worker(plan, widths):
    found = Counter()
    for branch, site in plan.placement.branches.items():
        found[site] += widths[int(branch.name.rpartition(".")[2])]
    return dict(found)


def test_wide_branches_keep_their_weights_and_send_only_partial_sums():
    plan, graph = benchmark("towers", hosts(2))
    assert (plan.trunk, next(iter(plan.fan_outs["0"]))) == (LEAD, SPREAD)
    assert 2 * 256 * 10 * 4 <= sent_bytes(partition(graph, 2)) < 2 * 256 * 10 * 4 + 100


def test_convolutions_are_split_by_rows_where_messages_are_cheap():
    plan, _ = benchmark("dense", [NEAR] * 2)
    assert (plan.placement.rest, plan.placement.branches) == (EVERYWHERE, {})


@pytest.mark.parametrize("name", ["ensemble", "recommender", "inception-batch-1"])
def test_a_short_step_uses_one_worker_over_a_slow_link(name):
    assert benchmark(name, hosts(4))[0].placement.workers == [0]


def test_more_workers_are_used_as_they_pay():
    used = [len(benchmark("towers", hosts(8, link=Link(5e5, rate)))[0].placement.workers) for rate in (0.01, 0.125, 10)]
    assert 1 == used[0] < used[1] < used[2] == 8


def test_the_worker_beside_the_driver_leads():
    assert benchmark("ensemble", hosts(2)[::-1])[0].placement.workers == [1]


def test_a_model_that_is_pinned_whole_sends_nothing():
    assert benchmark("inception", hosts(2), pins={"": 1})[0].forecast.nbytes == 0


def test_unequal_branches_are_balanced_over_unequal_workers():
    widths = [4096, 2048, 2048, 1024, 1024, 1024, 1024]
    plan, _ = planned(towers(*widths), X, [replace(NEAR, pace=3 * PACE), NEAR], "branch")
    assert widths_by_worker(plan, widths) == {0: 3072, 1: 9216}


def test_a_slower_worker_gets_fewer_rows():
    plan, _ = planned(tower(512), X, [NEAR, replace(NEAR, pace=3 * PACE)], "data")
    assert [(site, len(rows)) for site, rows in plan.placement.shards(512)] == [(0, 384), (1, 128)]


def test_each_fan_out_gets_its_own_way():
    convolutions = nn.Concat(*(nn.Conv2d(64, 64, k, padding=k // 2) for k in (3, 5)))
    dense = nn.Concat(*(tower(1 << 15, 128) for _ in range(2)))
    model = nn.Sequential(convolutions, nn.AdaptiveAvgPool2d(1), nn.Flatten(), dense)
    plan, _ = planned(model, np.zeros((128, 64, 32, 32), "float32"), hosts(2, link=Link(5e5, 1.25)))
    assert {name: next(iter(ways)) for name, ways in plan.fan_outs.items()} == {"0": SPLIT, "3": SPREAD}


def test_the_others_are_balanced_around_a_pinned_branch():
    plan, _ = planned(towers(*(widths := [3072, 1024, 1024, 1024])), X, [NEAR] * 2, "branch", {"0.0": 0})
    assert widths_by_worker(plan, widths) == {1: 3072}


def test_a_shared_layer_travels_and_so_keeps_its_branches_together():
    model = nn.Concat(*[nn.Sequential(nn.Linear(256, 8000), nn.Linear(8000, 4))] * 2)
    plan, graph = planned(model, X, hosts(2), "branch")
    assert plan.forecast.nbytes == pytest.approx(sent_bytes(partition(graph, 2)), rel=0.01)
    assert planned(model, X, hosts(2))[0].placement.workers == [0]


def test_memory_comes_before_speed():
    machines = [replace(NEAR, memory=25e6), replace(NEAR, pace=10 * PACE)]
    plan, _ = planned(towers(*(widths := [2048] * 4)), X, machines)
    assert widths_by_worker(plan, widths) == {0: 2048, 1: 6144}


def test_workers_on_one_host_share_its_memory():
    with raises(CapacityError, "does not fit", "60.0 MB"):
        planned(towers(*[4096] * 4), X, [replace(NEAR, host_memory=60e6)] * 4)


def test_a_branch_that_fits_nowhere_is_named():
    with raises(CapacityError, "branch '0.1' takes 7.2 GB", "has 1.0 GB"):
        planned(towers(64, 1_000_000, 64), X, hosts(3, memory=1e9))


def test_a_table_too_large_for_one_worker_is_split_by_rows():
    model = nn.Sequential(nn.Embedding(10_000_000, 16, sparse=True), nn.Linear(16, 2))
    plan, _ = planned(model, np.zeros(64, int), [replace(NEAR, memory=1.4e9), replace(NEAR, memory=0.7e9)])
    assert [(p.site, p.axis, len(p.span)) for p in plan.placement.homes[model[0].weight.key]] == [
        (0, 0, 6_666_667),
        (1, 0, 3_333_333),
    ]
    assert not model[0].weight.is_filled


@pytest.mark.parametrize("strategy", ["branch", "data"])
@pytest.mark.parametrize("name", MODELS)
def test_the_predicted_bytes_are_those_that_are_sent(name, strategy):
    plan, graph = benchmark(name, hosts(2), strategy)
    assert plan.forecast.nbytes == pytest.approx(sent_bytes(partition(graph, 2)), rel=0.1)


@pytest.mark.parametrize(("name", "strategy"), [("towers", "data"), ("towers", "branch"), ("inception", "branch")])
def test_so_are_they_with_bfloat16_on_the_wire(name, strategy):
    case = MODELS[name]
    x = case.batch(np.random.default_rng(0))
    plan, graph = planned(case.model.build(nn), x, hosts(2), strategy, halves=True)
    assert plan.forecast.nbytes == pytest.approx(sent_bytes(partition(graph, 2, halves=True)), rel=0.1)


def test_workers_that_are_slow_to_wake_are_left_out_of_a_short_step():
    quick, slow = ([replace(NEAR, request=request)] * 2 for request in (2e4, 2e7))
    assert [len(benchmark("ensemble", machines)[0].placement.workers) for machines in (quick, slow)] == [2, 1]


@pytest.mark.parametrize(("name", "worker"), [("ensemble", 0), ("dense", 1)])
def test_a_faster_host_leads_only_if_that_repays_the_way_there(name, worker):
    near, far = hosts(2, link=Link(1e6, 0.125))
    plan, _ = benchmark(name, [replace(near, pace=1.5 * PACE), far])
    assert plan.placement.workers == [worker]


@pytest.mark.parametrize(
    ("name", "trunk"), [("resnext", SPLIT), ("inception-v3", SPLIT), ("inception", LEAD), ("inception-v3", LEAD)]
)
def test_workers_that_share_batch_norms_compute_side_by_side_and_not_in_turns(monkeypatch, name, trunk):
    monkeypatch.setitem(STRATEGIES, "data", (trunk, SPLIT))
    parts = partition(benchmark(name, [NEAR] * 2, "data")[1], 2)
    assert duration(parts) < 1.02 * busiest(parts)


def test_of_plans_that_are_about_as_fast_the_one_that_sends_least_wins():
    machines = [replace(NEAR, host_cores=2)] * 2
    auto, data = (benchmark("text", machines, strategy)[0].forecast for strategy in ("auto", "data"))
    assert auto.nbytes == data.nbytes  # with its table on one worker, it would be 1% faster and send nearly twice that
