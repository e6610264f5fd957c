"""Splitting the batch gives the answer of one worker."""

import contextlib
import os

import numpy as np
import pytest

import containers as nn
from parallel import Processes, Ray, Serial, Threads
from tests.modules.support import (
    CentredError,
    Counter,
    Function,
    Scale,
    Tripped,
    Tripwire,
    assert_close,
    assert_same,
    labels,
    normal,
    raises,
    unchanged,
)
from tests.random_graphs import random_graph
from tests.random_models import random_model
from tests.training.comparing import assert_as_serial, momentum
from tests.training.support import X, Y, fresh, trainer_of

KINDS = {"threads": Threads, "processes": Processes, "ray": lambda workers: Ray("local", workers)}


@pytest.fixture(scope="module")
def engines(ray):
    """Each engine is started once."""
    with contextlib.ExitStack() as stack:
        started = {}
        yield lambda *key: started.get(key) or started.setdefault(key, stack.enter_context(KINDS[key[0]](key[1])))


def everything():
    """Tables, convolutions, batch norm, dropout, a shared layer and a user's own."""
    shared = nn.Linear(8, 8)
    image = nn.Sequential(
        nn.Concat(*(nn.Sequential(nn.Conv2d(2, 4, k, padding=k // 2, bias=False), nn.BatchNorm2d(4)) for k in (1, 3))),
        *(nn.ReLU(), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), shared),
    )
    words = nn.Sequential(nn.Embedding(30, 4, sparse=True), nn.Flatten(), nn.Tanh(), shared, Scale(8))
    towers = nn.Towers(image, words, nn.EmbeddingBag(20, 3), merge=nn.Concatenate())
    head = nn.Linear(19, 12, bias=False), nn.BatchNorm1d(12), nn.Dropout(0.3), nn.Linear(12, 4)
    return nn.Sequential(towers, *head).astype("float64")


def batch_of(rows, seed):
    x = normal(rows, 2, 5, 5, seed=seed), labels(30, rows, 2, seed=seed), labels(20, rows, 3, seed=seed)
    y = np.where(np.arange(rows) % 5 == 1, -100, labels(4, rows, seed=seed))
    return x, y, np.abs(normal(rows, seed=seed))


@pytest.mark.parametrize("workers", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_every_engine_worker_count_and_strategy_gives_serials_answer(kind, workers, engines):
    engine, model = engines(kind, workers), everything()
    batches = [batch_of(rows, seed) for seed, rows in enumerate([13, 13, 2, 13, 3] * 2)]
    loss = nn.CrossEntropyLoss([1, 2, 0.5, 3], label_smoothing=0.1)
    pinned = {"0.0": workers - 1, "0.1.0": 0}
    for strategy, placement in [("auto", None), ("branch", None), ("data", None), ("mixed", None), ("data", pinned)]:
        assert_as_serial(
            model, loss, lambda: nn.AdamW(lr=0.01), batches, engine, strategy, placement, clip_grad_norm=1, seed=3
        )


@pytest.mark.parametrize("strategy", ["data", "mixed"])
def test_accumulation_and_groups_repeat_bit_for_bit(strategy, engines):
    def groups():
        return [nn.Adagrad(params="0.1.0.*"), nn.RMSprop(lr=1e-3, params=["0.[02].*", "0.1.4.*", "[1-9].*"])]

    arguments = everything(), nn.CrossEntropyLoss(), groups, [batch_of(7 + n % 2, n) for n in range(6)]
    first, second = (assert_as_serial(*arguments, engines("processes", 3), strategy, accumulate=3) for _ in range(2))
    for name, value in first.items():
        assert_same(second[name], value)


@pytest.mark.parametrize("seed", range(600, 700))
def test_random_graphs(seed, engines):
    model, x = random_graph(seed)
    engine = engines("threads" if seed % 2 else "processes", 2 + seed % 3)
    assert_as_serial(model, nn.HuberLoss(), momentum, [(x, np.zeros_like(model(x)))] * 2, engine)


@pytest.mark.parametrize("seed", range(700, 760))
def test_random_trees_also_joined_along_the_batch(seed, engines):
    model, x = random_model(seed)
    engine, y = engines("processes", 2 + seed % 3), np.zeros_like(model(x))
    with nn.Trainer(twin := model.clone(), nn.MSELoss(), momentum(), engine=Serial()) as trainer:
        expected = [trainer.step(x, y) for _ in range(2)]
    with nn.Trainer(model, nn.MSELoss(), momentum(), engine=engine, strategy=["data", "mixed"][seed % 2]) as trainer:
        assert_close([trainer.step(x, y) for _ in range(2)], expected, 1e-7)
    for name, value in twin.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[name], value, rtol=1e-7, atol=1e-8, err_msg=name)


ACROSS_ROWS = {
    "centred": lambda h: h - h.mean(0, keepdims=True),
    "similarities": lambda h: nn.Softmax()(h @ h.transpose(1, 0)) @ h,
    "softmax over rows": lambda h: nn.Softmax(axis=0)(h),
    "reversed": lambda h: h[::-1] * h,
    "first row": lambda h: h * h[:1],
    "rows last": lambda h: nn.Dropout(0.4)(nn.Tanh()(h.transpose(1, 0))).transpose(1, 0),
    "rows merged": lambda h: nn.Dropout(0.4)(h.transpose(1, 0).reshape(-1)).reshape(6, -1).transpose(1, 0),
    "attention among rows": lambda h: nn.MultiheadAttention(3, 1)(h.reshape(-1, 2, 3)).reshape(-1, 6),
    "covariance": lambda h: h @ (h.transpose(1, 0) @ h) / 10,
    "a user's layer": lambda h: Function(lambda x, _: x[::-1], lambda dy: dy[::-1])(h),
}


@pytest.mark.parametrize("mix", ACROSS_ROWS.values(), ids=ACROSS_ROWS)
@pytest.mark.parametrize("rows", [6, 7])
def test_what_mixes_rows_sees_them_all(mix, rows, engines):
    x = nn.Input(("N", 6), "float64")
    model = nn.Model(x, nn.Linear(6, 3)(mix(nn.Linear(6, 6)(x)))).astype("float64")
    assert_as_serial(model, nn.CrossEntropyLoss(), momentum, [(X[:rows], Y[:rows])] * 3, engines("processes", 3))


class Noisy(nn.Layer):
    """Its draws have the rows first, last, or nowhere, and one is as long as a shard by chance."""

    samplewise = True

    def compute(self, x, context):
        factor = context.random(x.shape) + context.random(x.shape[::-1]).T + context.random(x.shape[1])
        return x * factor, lambda dy: dy * factor


class NoisyError(nn.Loss):
    samplewise = True

    def compute(self, output, target, context):
        error = output - target - context.random(output.shape)
        return (error**2).mean(), lambda: 2 * error / error.size


@pytest.mark.parametrize("weights", [(), (np.arange(11.0),)], ids=["plain", "weighted"])
def test_users_random_numbers_are_keyed_by_row(weights, engine):
    model, batch = nn.Sequential(nn.Linear(6, 6), Noisy()).astype("float64"), (X[:11], X[:11], *weights)
    assert_as_serial(model, NoisyError(), momentum, [batch] * 3, engine)


def test_only_samplewise_layers_without_buffers_get_shards(engine):
    class Rows(nn.Layer):
        def __init__(self, samplewise):
            self.samplewise = samplewise

        def compute(self, x, context):
            return np.full((len(x), 1), float(len(x))), np.zeros_like

    counter = Counter()
    counter.samplewise = True
    with trainer_of(nn.Concat(Rows(True), Rows(False), counter), engine, strategy="data") as trainer:
        assert_same(trainer.predict(X[:12])[:, :2], [[12 / engine.workers, 12]] * 12)
        trainer.step(X, Y)
    assert counter.rows.data == len(X)


def test_a_loss_that_compares_rows_sees_the_whole_batch(engine):
    with nn.Trainer(model := Scale(1), CentredError(), nn.SGD(lr=0.0625), engine=engine, strategy="data") as trainer:
        assert trainer.step(np.array([[1.0], [5.0]]), np.zeros((2, 1))) == 4
    assert model.weight.data == 0.5


def test_uneven_shards_count_by_their_rows(engines):
    with nn.Trainer(model := Scale(1), nn.L1Loss(), nn.SGD(lr=1), engine=engines("processes", 3), strategy="data") as t:
        t.step(np.array([[1.0], [1.0], [1.0], [5.0]]), np.zeros((4, 1)))
    assert model.weight.data == 1 - 2


@pytest.mark.parametrize(
    ("settings", "y", "slope"),
    [({}, [0, 0, 0, 0], 2), ({}, [0, 0, -100, 0], 7 / 3), ({"weight": [1, 3]}, [0, 0, 0, 1], (3 - 15) / 6)],
    ids=["plain", "ignored", "class weights"],
)
def test_shards_count_by_the_weight_of_their_labels(settings, y, slope, remote):
    model = nn.Linear(1, 2, bias=False)
    model.weight.data[...] = 0
    with nn.Trainer(model, nn.CrossEntropyLoss(**settings), nn.SGD(lr=2), engine=remote, strategy="data") as trainer:
        trainer.step(np.array([[1.0], [1.0], [1.0], [5.0]]), np.array(y))
    assert_close(model.weight.data, [[slope], [-slope]], 1e-6)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_fewer_rows_than_workers(rows, engines):
    model = nn.Sequential(nn.Linear(6, 5), nn.Dropout(), nn.Linear(5, 3)).astype("float64")
    batches = [(X[:3], Y[:3]), (X[:rows], Y[:rows]), (X, Y)]
    for order in batches, [batches[1], batches[2]] if rows else batches:
        assert_as_serial(model, nn.CrossEntropyLoss(), momentum, order, engines("processes", 4))


@pytest.mark.parametrize(("is_synchronised", "loss"), [(True, 1), (False, 0)])
def test_batch_norm_over_shards(is_synchronised, loss, remote):
    model, x = nn.BatchNorm1d(1, momentum=1), np.array([[0.0], [0.0], [10.0], [10.0]])
    with nn.Trainer(
        model, nn.MSELoss(), nn.SGD(), engine=remote, strategy="data", sync_batch_norm=is_synchronised
    ) as t:
        assert t.step(x, 0 * x) == pytest.approx(loss, abs=1e-5)
    assert (model.running_mean.data, model.num_batches_tracked.data) == (5, 1)
    assert model.running_var.data == pytest.approx(100 / 3)


def test_unsynchronised_batch_norm_has_the_mean_gradient_of_its_shards(processes):
    expected = fresh()
    for rows in slice(0, 10), slice(10, 20):
        y, backward = expected.forward(X[rows])
        backward(nn.CrossEntropyLoss().forward(y, Y[rows])[1]() / 2)
    nn.SGD(lr=1).step(expected)
    with trainer_of(model := fresh(), processes, nn.SGD(lr=1), strategy="data", sync_batch_norm=False) as trainer:
        trainer.step(X[:20], Y[:20])
    for found, wanted in zip(model.parameters(), expected.parameters(), strict=True):
        assert_close(found.data, wanted.data)


def test_dropout_differs_between_workers_and_branches_and_repeats(engine):
    class Bits(nn.Loss):
        """Raises its input, so that the caller sees it."""

        def compute(self, output, target, context):
            raise Tripped(output.tolist())

    def masks():
        model = nn.Concat(nn.Dropout(), nn.Dropout())
        with nn.Trainer(model, Bits(), nn.SGD(), engine=engine, strategy="data") as trainer, raises(Tripped) as caught:
            trainer.step(np.ones((6, 64)), np.zeros(6))
        return np.reshape(caught.value.args[0], (12, 64))

    first = masks()
    assert len(np.unique(first, axis=0)) == 12
    assert_same(masks(), first)


def test_a_label_out_of_range_is_named_by_its_row_in_the_batch(remote):
    with trainer_of(model := fresh(), remote, strategy="data") as trainer:
        with unchanged(model), raises(nn.LabelError, "label 41", "row 20"):
            trainer.step(X, np.where(np.arange(23) == 20, 41, Y))
        with unchanged(model), raises(FloatingPointError, "nan"):
            trainer.step(np.where(np.arange(23)[:, None] == 22, np.nan, X), Y)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_one_shard_that_fails_stops_every_update(direction, remote):
    (wire := Tripwire(direction)).samplewise = True
    model = nn.Sequential(Scale(6), wire, nn.Linear(6, 600), nn.Linear(600, 600), nn.Linear(600, 3))
    with trainer_of(model, remote, strategy="data") as trainer:
        trainer.step(X, Y)
        with unchanged(model), raises(Tripped):
            trainer.step(X + 500 * (np.arange(23)[:, None] == 22), Y)


def test_a_model_of_many_buckets(engines):
    model = nn.Sequential(nn.Linear(6, 500), *(nn.Sequential(nn.Linear(500, 500), nn.Tanh()) for _ in range(4)))
    model = model.add(nn.Linear(500, 3)).astype("float64")
    assert_as_serial(model, nn.CrossEntropyLoss(), momentum, [(X, Y)] * 3, engines("processes", 3))


MODELS = {
    "one wide layer": lambda: nn.Linear(6, 3001, bias=False),
    "many small layers": lambda: nn.Concat(*(nn.Linear(6, 3 + n % 7) for n in range(60))),
}


@pytest.mark.parametrize("workers", [2, 3, 4])
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_each_worker_holds_its_share_of_the_optimizer_state(build, workers, engines):
    with trainer_of(model := build(), engines("processes", workers), strategy="data") as trainer:
        trainer.step(X, Y)
        held = [worker.optimizer_bytes for worker in trainer.explain().workers]
    assert sum(held) == 2 * 4 * model.parameter_count()
    assert max(held) < 1.05 * sum(held) / workers


def test_tables_are_not_copied(processes):
    model = nn.Towers(nn.Embedding(1000, 4), nn.Embedding(900, 4), merge=nn.Add())
    with trainer_of(model, processes, nn.SGD(), strategy="data") as trainer:
        trainer.step((Y, Y), Y)
        workers = trainer.explain().workers
    assert sorted((worker.modules, worker.state_bytes) for worker in workers) == [(["0"], 16_000), (["1"], 14_400)]


def test_pinned_branches_see_all_rows_and_the_rest_its_shard(processes):
    class Place(nn.Layer):
        samplewise = True

        def compute(self, x, context):
            return np.c_[x, [[len(x), os.getpid()]] * len(x)], None.__eq__

    model = nn.Sequential(Place(), nn.Concat(Place(), Place()), Place())
    with trainer_of(model, processes, strategy="mixed", placement={"1.0": 1, "1.1": 0}) as trainer:
        found, (a, b) = trainer.predict(np.zeros((2, 1))), (worker.pid for worker in trainer.explain().workers)
    assert found.tolist() == [[0, 1, pid, 2, b, 0, 1, pid, 2, a, 1, pid] for pid in (a, b)]
