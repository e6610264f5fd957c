import itertools
import os
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from containers import Sequential, ShapeError
from containers.training.data import checked_weights, feed, is_batched, source_of
from tests.modules.support import Function, assert_states_close, raises, unchanged
from tests.training.support import X, Y, fresh, trainer_of

W = np.linspace(0, 2, 23)
BATCHES = [(X[start : start + 10], Y[start : start + 10]) for start in (0, 10, 20)]


def source(data, size=None, labelled=True):
    return source_of(data, "data", size, 10, None, labelled=labelled)


def one_pass(source, **settings):
    with feed(source, **settings) as batches:
        return list(batches)


def is_reading():
    return any(thread.name == "branchwise-data" for thread in threading.enumerate())


def fitted(data, before=()):
    with trainer_of(Sequential(*before, model := fresh())) as trainer:
        return trainer.fit(data, epochs=2, batch_size=10) | model.state_dict()


def test_lists():
    assert_states_close(fitted([X.tolist(), Y.tolist()]), fitted((X, Y)), 0)


def test_memory_mapped_arrays(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    assert_states_close(fitted((np.load(tmp_path / "x.npy", mmap_mode="r"), Y)), fitted((X, Y)), 0)


def test_structured_inputs_are_shuffled_together():
    join = Function(lambda x, _: np.hstack([x["left"], *x["right"]]))
    parts = {"left": X[:, :1], "right": (X[:, 1:3], X[:, 3:])}
    assert_states_close(fitted((parts, Y), [join]), fitted((X, Y)))


@pytest.mark.parametrize(
    ("settings", "kind", "parts"),
    [
        ({"data": X}, TypeError, ["data", "pair", "ndarray"]),
        ({"data": (X, Y[:20])}, ShapeError, ["(23, 6)", "(20,)"]),
        ({"data": (X, None)}, ShapeError, ["(23, 6)", "()"]),
        ({"data": (X[:0], Y[:0])}, ValueError, ["data", "no rows"]),
        ({"data": (X.astype(str), Y)}, TypeError, ["the input", "real numbers"]),
        ({"validation": X}, TypeError, ["validation", "pair"]),
        ({"validation": (X, Y[:20])}, ShapeError, ["(23, 6)", "(20,)"]),
        ({"batch_size": 0}, ValueError, ["batch_size", "0"]),
        ({"batch_size": 2.5}, ValueError, ["batch_size", "2.5"]),
        ({"epochs": -1}, ValueError, ["epochs", "-1"]),
    ],
)
def test_bad_data_is_refused_before_any_step(settings, kind, parts):
    with unchanged(model := fresh()), trainer_of(model) as trainer, raises(kind, *parts):
        trainer.fit(**{"data": (X, Y), "epochs": 1} | settings)


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"validation": (X[:, :5], Y)}, ["Linear at '0.0.0'", "6 features"]),
        ({"batch_size": 11}, ["BatchNorm1d at '0.0.1'", "(1, 5)"]),
    ],
    ids=["narrow validation", "last batch of one row"],
)
def test_a_shape_that_cannot_work_is_refused_before_any_step(settings, parts):
    with trainer_of(fresh()) as trainer:
        with raises(ShapeError, *parts):
            trainer.fit((X, Y), epochs=1, **settings)
        assert trainer.steps == 0


def test_arrays_are_shuffled_by_seed_and_epoch():
    arrays = source(({"a": X}, (Y, None), W))
    batches = one_pass(arrays, seed=3, epoch=2, shuffle=True)
    order = np.random.default_rng([3, 2]).permutation(23)
    expected = [({"a": X[rows]}, (Y[rows], None), W[rows], len(rows)) for rows in np.split(order, [10, 20])]
    np.testing.assert_equal(batches, expected)
    assert (arrays.rows, arrays.batches, [batch.rows for batch in arrays.samples()]) == (23, 3, [10, 3])


@pytest.mark.parametrize("order", "CF")
def test_a_memory_map_is_read_ahead_and_never_whole(tmp_path, order):
    np.save(tmp_path / "x.npy", np.zeros((2000, 500), order=order))
    tracemalloc.start()
    with feed(source((np.load(tmp_path / "x.npy", mmap_mode="r"), np.zeros(2000))), shuffle=True) as batches:
        assert is_reading()
        assert sum(batch.rows for batch in batches) == 2000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6
    with feed(source((X, Y))):
        assert not is_reading()


def test_inputs_alone():
    assert [batch.x.shape for batch in one_pass(source(X[:0], labelled=False))] == [(0, 6)]
    np.testing.assert_equal(one_pass(source([(X, X), (X, X)], 30, labelled=False))[0].x, [(X, X), (X, X)])
    loader = DataLoader(TensorDataset(torch.tensor(X)), batch_size=10)
    np.testing.assert_equal([batch.x for batch in one_pass(source(loader, labelled=False))], [x for x, _ in BATCHES])


def test_what_counts_as_batched():
    assert all(map(is_batched, [BATCHES, BATCHES[:2], [[{"a": X}, (Y, None)]], iter(BATCHES)]))
    assert not any(map(is_batched, [(X, Y), [X, Y], [(X, X), Y], [list(X), list(Y)], X, torch.ones(2), {"a": X}]))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader(workers):
    loader = source(DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), batch_size=10, num_workers=workers))
    assert (loader.rows, loader.batches, loader.is_one_shot) == (None, 3, False)
    for _ in range(2):
        np.testing.assert_equal([batch[:2] for batch in one_pass(loader, shuffle=True)], BATCHES)


def test_a_reused_buffer_and_empty_batches():
    def refill(x=np.empty(2)):  # noqa: B008
        for value in range(6):
            x[:] = value
            yield from [(x, x), (x[:0], x[:0])]

    assert [batch.x.tolist() for batch in one_pass(source(refill()))] == [[value] * 2 for value in range(6)]


def test_flat_ids_take_their_rows_from_the_target():
    bags = [((np.arange(count), np.zeros(2, int)), Y[:2]) for count in (7, 0)]
    assert [batch.rows for batch in one_pass(source(bags))] == [2, 2]


def test_a_second_pass_over_a_generator():
    once = source(batch for batch in BATCHES)
    assert once.is_one_shot and len(one_pass(once)) == 3
    with raises(ValueError, "data is exhausted"):
        one_pass(once)


@pytest.mark.parametrize(
    ("data", "kind", "parts"),
    [
        ((X, Y, W[:5]), ShapeError, ["(23, 6)", "weights have (5,)"]),
        ((X, Y, W, W), TypeError, ["pair", "tuple of 4"]),
        ({"x": X, "y": Y}, TypeError, ["Columns(data)"]),
        ((X, Y, -W), ValueError, ["weights of data", "row 1"]),
        (({"a": np.ma.masked_equal(np.arange(23), 4)}, Y), ValueError, ["input['a']", "missing", "row 4"]),
        ((X[:3], np.array([1, 2, None])), ValueError, ["the target", "missing", "row 2"]),
        ((X, Y.astype(str)), TypeError, ["the target", "strings"]),
        (([[1, 2], [3]], Y[:2]), ShapeError, ["the input", "differ in shape"]),
        ([], ValueError, ["data has no rows"]),
        ([(X[:0], Y[:0])], ValueError, ["data has no rows"]),
        ([(X, Y), (X, Y[:4])], ShapeError, ["batch 1 of data", "(23, 6)", "(4,)"]),
        ([((X, X[:2]), Y, W[:4])], ShapeError, ["batch 0 of data", "(4,)"]),
        (iter([X]), TypeError, ["batch 0 of data", "pair"]),
    ],
)
def test_bad_data_names_its_cause(data, kind, parts):
    with raises(kind, *parts):
        one_pass(source(data))


def test_finished_batches_take_no_batch_size():
    with raises(ValueError, "batch_size", "finished batches"):
        source(BATCHES, 10)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_weights_are_finite_and_not_negative(bad):
    assert checked_weights(W) is W
    with raises(ValueError, "weights", "row 2"):
        checked_weights([0, 1, bad])
    with raises(ShapeError, "one number per row", "(23, 1)"):
        checked_weights(W[:, None])


@pytest.mark.parametrize("batched", [False, True])
def test_a_transform_may_work_in_place(batched):
    def double(x, y, weights):
        x *= 2
        weights *= 2
        return x, y, weights

    data = X.copy(), Y, W.copy()
    [batch] = one_pass(source([data]) if batched else source(data, 23), transform=double)
    np.testing.assert_equal([batch, data], [(2 * X, Y, 2 * W, 23), (X, Y, W)])


def test_a_transforms_generator_depends_on_seed_epoch_and_batch():
    def draws(**key):
        batches = one_pass(source((X, Y)), transform=lambda x, y, rng: (rng.random(len(y)), y), **key)
        return [batch.x[0] for batch in batches]

    assert draws(seed=1) == draws(seed=1)
    assert len({*draws(), *draws(seed=1), *draws(epoch=1)}) == 9


@pytest.mark.parametrize(
    ("transform", "kind", "part"),
    [
        (lambda x, y: x, TypeError, "pair"),
        (lambda x, y: (x, y, y), TypeError, "2 parts"),
        (lambda x, y: (x[1:], y), ShapeError, "(9, 6)"),
        (lambda x, y: (x[:0], y[:0]), ValueError, "no rows"),
        ("flip", TypeError, "function"),
    ],
)
def test_a_bad_transform(transform, kind, part):
    with raises(kind, "transform", part):
        one_pass(source((X, Y)), transform=transform)


def test_an_error_arrives_as_itself_at_its_batch():
    def failing():
        yield from BATCHES
        raise error

    error, seen = KeyError("no such file"), []
    with pytest.raises(KeyError) as caught, feed(source(failing())) as batches:
        seen.extend(batches)
    assert caught.value is error and len(seen) == 3 and not is_reading()


def test_leaving_early_closes_the_iterator_that_was_read_a_little_ahead():
    made = itertools.count()
    endless = (BATCHES[0] for _ in made)
    with feed(source(endless)) as batches:
        next(batches)
        time.sleep(0.2)
    assert next(made) == 3 and endless.gi_frame is None and not is_reading()


def test_ctrl_c_while_the_iterator_is_stuck():
    def stuck():
        try:
            os.kill(os.getpid(), signal.SIGINT)
            release.wait()
            yield from BATCHES
        finally:
            closed.set()

    release, closed = threading.Event(), threading.Event()
    with pytest.raises(KeyboardInterrupt), feed(source(stuck())) as batches:
        next(batches)
    release.set()
    assert closed.wait(10)
