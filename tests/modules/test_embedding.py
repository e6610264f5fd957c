import functools

import numpy as np
import pytest

import containers
from containers import (
    SGD,
    Adagrad,
    Adam,
    Concatenate,
    Embedding,
    Identity,
    LabelError,
    MSELoss,
    SparseGradient,
    Towers,
    Trainer,
)
from tests.against_torch import check, every_dtype
from tests.modules.support import (
    TOLERANCE,
    assert_close,
    assert_same,
    assert_states_close,
    labels,
    local_engines,
    normal,
    raises,
    unchanged,
)
from tests.modules.test_optimizers import Race, by_trainer, every_loop

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

every_kind = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])

# For a table of 30 by 19. Ids repeat within a step, each step skips some rows, and none reads those from 20 on.
BATCHES = [(labels(20, 12, seed=step), normal(12, 19, seed=step)) for step in range(8)]


@every_dtype
@every_kind
@pytest.mark.parametrize("padding", [None, 0, -2])
@pytest.mark.parametrize(("rows", "width", "count"), [(5, 1, 40), (7, 19, 40), (900, 67, 3000)])
def test_repeated_ids_over_two_passes(rows, width, count, padding, sparse, dtype, threads):
    ids = labels(rows, count)
    ids[:4] = 0, 0, rows - 2, rows - 1
    check(lambda nn: nn.Embedding(rows, width, padding, sparse=sparse), ids, dtype, False, threads, passes=2)


@every_kind
@pytest.mark.parametrize("shape", [(), (1,), (3, 4), (2, 3, 4), (2, 1, 3, 2), (0,), (3, 0)], ids=str)
def test_ids_of_any_shape(shape, sparse):
    check(lambda nn: nn.Embedding(7, 3, sparse=sparse), labels(7, *shape), training=False)


@pytest.mark.parametrize("dtype", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)])
def test_ids_of_any_integer_dtype(dtype):
    ids = np.array([[0, 5], [min(np.iinfo(dtype).max, 299), 5]], dtype)
    check(lambda nn: nn.Embedding(300, 3), ids)


def test_only_the_padding_row_starts_at_zero():
    assert Embedding(4, 3, padding_idx=-2).weight.data.any(axis=1).tolist() == [True, True, False, True]


def test_an_id_that_float32_cannot_hold_beside_floats():
    odd = 2**24 + 1
    table = Embedding(odd + 1, 1, sparse=True)
    table.weight.data[-2:] = [[3], [7]]
    model = Towers(table, Identity(), merge=Concatenate())
    y, backward = model.forward((np.array([odd, odd - 1]), np.array([[0.5], [0.25]], "float32")))
    assert_same(y, [[7, 0.5], [3, 0.25]])
    backward(np.array([[1, 0], [2, 0]], "float32"))
    SGD(lr=1).step(model)
    assert_same(table.weight.data[-2:], [[1], [6]])


@pytest.mark.parametrize("dtype", ["float32", "float64", "bool"])
def test_ids_that_are_not_integers_are_refused(dtype):
    with raises(TypeError, "integers", dtype):
        Embedding(4, 3)(np.ones(2, dtype))


def test_an_id_out_of_range_changes_nothing(engine):
    def train(interrupted):
        containers.manual_seed(0)
        model = Towers(Embedding(10, 2), Embedding(10, 2, sparse=True), merge=Concatenate())
        if interrupted:
            for call in (model, model.forward):
                with unchanged(model), raises(LabelError, *parts):
                    call(bad, engine=engine)
        with Trainer(model, MSELoss(), Adam(lr=0.1), engine=engine, strategy="branch") as trainer:
            trainer.step(good, target)
            if interrupted:
                with unchanged(model), raises(LabelError, *parts):
                    trainer.step(bad, target)
            trainer.step(good, target)
        return model.state_dict()

    ids, target, parts = np.array([1, 2, 3]), normal(3, 4), ["id 10 ", "Embedding at '1'", "10 rows"]
    good, bad = (ids, ids), (ids, np.array([1, 10, 3]))
    assert_states_close(train(interrupted=True), train(interrupted=False), 0)


@pytest.mark.parametrize(("wrong", "dtype"), [(4, "uint8"), (-1, "int8"), (2**32 + 1, "int64"), (2**64 - 1, "uint64")])
def test_an_id_out_of_range_is_named(wrong, dtype):
    with raises(LabelError, f"id {wrong} ", "4 rows"):
        Embedding(4, 3)(np.array([0, wrong], dtype))


def test_a_sparse_gradient_adds_up_and_stays_sparse(engine):
    model = Towers(Embedding(1000, 2, padding_idx=0, sparse=True), Embedding(1000, 2), merge=Concatenate())
    expected = np.zeros((1000, 2))
    expected[[3, 5, 999]] = [[3], [1], [1]]
    for ids in (np.array([3, 0, 3, 999]), np.array([5, 3])):
        model.forward((ids, ids), engine=engine)[1](np.ones((len(ids), 4), "float32"))
    gradient = model[0].weight.grad
    assert isinstance(gradient, SparseGradient)
    assert len(gradient.values) <= 6
    assert_same(gradient, expected)
    expected[0] = 1
    assert isinstance(model[1].weight.grad, np.ndarray)
    assert_same(model[1].weight.grad, expected)


@every_kind
def test_a_table_shared_by_two_branches(sparse, engine):
    def build(nn):
        table = nn.Embedding(20, 4, sparse=sparse)
        return nn.Towers(table, nn.Sequential(table, nn.Tanh()), merge=nn.Concatenate())

    batches = [((labels(20, 9, seed=step), labels(20, 9, seed=9 + step)), normal(9, 8)) for step in range(4)]
    check(build, batches[0][0], engine=engine)
    train = functools.partial(by_trainer, engine=engine, placement={"0": 0, "1": min(1, engine.workers - 1)})
    Race("Adagrad", {"lr": 0.1}, build=build).check(train, batches)


@every_loop
@every_dtype
@pytest.mark.parametrize(
    ("kind", "settings", "sparse"),
    [
        ("SGD", {"lr": 2}, True),
        ("Adagrad", {"lr": 0.1}, True),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.01}, True),
        ("SGD", {"lr": 2, "momentum": 0.9, "weight_decay": 0.01}, False),
        ("Adam", {"lr": 0.1}, False),
    ],
    ids=str,
)
def test_updates(kind, settings, sparse, dtype, train):
    Race(kind, settings, dtype, lambda nn: nn.Embedding(30, 19, 3, sparse=sparse)).check(train, BATCHES)


@every_loop
@every_dtype
@pytest.mark.parametrize("decay", [0, 0.1])
def test_sparse_adam_is_lazy(decay, dtype, train):
    """A row's averages move only when it is read, while the bias correction counts every step."""
    table = Embedding(30, 19, sparse=True).astype(dtype)
    weights, mean, square = table.weight.data.astype("float64"), np.zeros((30, 19)), np.zeros((30, 19))
    for step, (ids, target) in enumerate(BATCHES, 1):
        gradient, rows = decay * weights, np.unique(ids)
        np.add.at(gradient, ids, 2 * (weights[ids] - target) / target.size)
        mean[rows] += 0.2 * (gradient - mean)[rows]
        square[rows] += 0.1 * (gradient**2 - square)[rows]
        weights[rows] -= 0.05 * mean[rows] / (1 - 0.8**step) / (np.sqrt(square[rows] / (1 - 0.9**step)) + 1e-4)
    train(table, Adam(lr=0.05, betas=(0.8, 0.9), eps=1e-4, weight_decay=decay), BATCHES)
    assert_close(table.weight.data, weights, TOLERANCE[dtype])


@every_loop
@pytest.mark.parametrize("kind", [functools.partial(SGD, momentum=0.9), Adam, Adagrad], ids=["SGD", "Adam", "Adagrad"])
def test_a_sparse_step_touches_only_its_rows(kind, train):
    table, optimizer = Embedding(30, 19, padding_idx=3, sparse=True), kind(lr=0.1, weight_decay=0.1)
    table.weight.data[3] = 1
    for ids, target in BATCHES[:4]:
        before = table.weight.data.copy()
        train(table, optimizer, [(ids, target)])
        assert set(np.flatnonzero((table.weight.data != before).any(axis=1))) == set(ids) - {3}


def text_cnn(nn, sparse):
    branches = [nn.Sequential(nn.Conv1d(24, 20, size), nn.ReLU(), nn.AdaptiveMaxPool1d(1)) for size in (3, 4, 5)]
    table = nn.Embedding(50, 24, padding_idx=0, sparse=sparse)
    return nn.Sequential(table, nn.Permute(0, 2, 1), nn.Concat(*branches), nn.Flatten(), nn.Linear(60, 2))


def sentences(step):
    return labels(50, 6, 25, seed=step) * (np.arange(25) < 10 + 3 * np.arange(6)[:, None])


def recommender(nn, sparse):
    features = {
        "user": nn.Embedding(40, 8, sparse=sparse),
        "history": nn.Sequential(nn.Embedding(15, 5, padding_idx=0, sparse=sparse), nn.Flatten()),
        "numbers": nn.Sequential(nn.Linear(4, 7), nn.ReLU()),
    }
    return nn.Sequential(nn.Towers(features, merge=nn.Concatenate()), nn.Linear(30, 9), nn.ReLU(), nn.Linear(9, 2))


def visits(step):
    return {
        "numbers": normal(6, 4, seed=step),
        "user": labels(40, 6, seed=step),
        "history": labels(15, 6, 3, seed=step),
    }


@every_kind
@pytest.mark.parametrize(("network", "inputs"), [(text_cnn, sentences), (recommender, visits)])
class TestNetworks:
    @pytest.fixture
    def batches(self, inputs):
        return [(inputs(step), normal(6, 2, seed=step)) for step in range(6)]

    @every_loop
    def test_in_float32(self, network, batches, sparse, train):
        Race("SGD", {"lr": 0.05}, "float32", lambda nn: network(nn, sparse)).check(train, batches)

    @local_engines
    def test_spread_over_workers(self, network, batches, sparse, engine):
        train = functools.partial(by_trainer, engine=engine, strategy="branch")
        Race("Adagrad", {"lr": 0.05, "eps": 1e-4}, build=lambda nn: network(nn, sparse)).check(train, batches)
